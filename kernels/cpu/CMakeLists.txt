find_package(hwy CONFIG REQUIRED GLOBAL)

kernelserve_sources(sources cc . simd)
add_library(kernelserve_cpu_kernels STATIC ${sources})
target_link_libraries(kernelserve_cpu_kernels PUBLIC Threads::Threads PRIVATE hwy::hwy)

# That leaves AVX-512, AVX2, NEON and scalar code. The kernels keep vectors in arrays, which needs
# a width that is known when compiling.
target_compile_definitions(kernelserve_cpu_kernels PRIVATE
  HWY_BROKEN_EMU128=1
  "HWY_DISABLED_TARGETS=(HWY_SSSE3|HWY_SSE4|HWY_SVE|HWY_SVE2|HWY_SVE_256|HWY_SVE2_128|HWY_RVV)")

# Its loops vectorise only if floats set no flags. Products are rounded, as without FMA.
set_source_files_properties(simd/formulas.cc PROPERTIES
  COMPILE_OPTIONS "-O3;-fno-trapping-math;-fno-math-errno;-ffp-contract=off")
