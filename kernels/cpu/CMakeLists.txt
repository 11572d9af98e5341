find_package(hwy CONFIG REQUIRED GLOBAL)

add_library(kernelserve_cpu_kernels STATIC
  append_kv.cc attention.cc attention_backward.cc gemm.cc grouped_gemm.cc merge_attention.cc
  sample.cc step_ops.cc
  head_rows.cc logit_row.cc query_tile.cc row_scores.cc thread_pool.cc tiling.cc
  simd/convert.cc simd/multiply.cc simd/softmax.cc simd/target.cc)
target_link_libraries(kernelserve_cpu_kernels PUBLIC Threads::Threads PRIVATE hwy::hwy)

# That leaves AVX-512, AVX2, NEON and scalar code. The kernels keep vectors in arrays, which needs
# a width that is known when compiling.
target_compile_definitions(kernelserve_cpu_kernels PRIVATE
  HWY_BROKEN_EMU128=1
  "HWY_DISABLED_TARGETS=(HWY_SSSE3|HWY_SSE4|HWY_SVE|HWY_SVE2|HWY_SVE_256|HWY_SVE2_128|HWY_RVV)")
