set(compression -Xfatbin=-compress-all --compress-mode=size)

# One shared library, so that the worker, the benchmark and the tests hold one copy of the kernels.
kernelserve_sources(sources cu
  . attention attention/flash attention/generic elementwise gemm image indexing library reduction
  sample sequence tensor)
add_library(kernelserve_cuda_kernels SHARED ${sources})
target_compile_options(kernelserve_cuda_kernels PRIVATE ${compression})
target_link_libraries(kernelserve_cuda_kernels PUBLIC CUDA::cudart)

# Only these may spill a few registers.
list(REMOVE_ITEM sources attention/flash/backward.cu attention/flash/forward.cu
  attention/flash/bias_gradient.cu attention/flash/float32_backward.cu attention/flash/tf32x3.cu
  elementwise/generic.cu elementwise/rope.cu elementwise/rows.cu
  gemm/generic.cu gemm/packed_streaming.cu gemm/streaming.cu image/pooling.cu reduction/generic.cu
  sample/fused.cu sequence/chunked_backward.cu sequence/recurrent.cu sequence/recurrent_backward.cu)
list(FILTER sources EXCLUDE REGEX "^tensor/")
set_source_files_properties(${sources} PROPERTIES COMPILE_OPTIONS -Xptxas=-warn-spills)

# Hopper gets sm_90a code, for a cache hint that must not reach newer cards through the PTX.
set(architectures ${CMAKE_CUDA_ARCHITECTURES})
list(TRANSFORM architectures REPLACE "^90-real$" "90a-real")
list(TRANSFORM architectures REPLACE "^90$" "90a-real;90-virtual")
add_library(kernelserve_decode_kernels OBJECT
  attention/decode/launch.cu attention/decode/with_options.cu)
set_target_properties(kernelserve_decode_kernels PROPERTIES
  CUDA_ARCHITECTURES "${architectures}" POSITION_INDEPENDENT_CODE ON)
target_compile_options(kernelserve_decode_kernels PRIVATE ${compression})

# These use instructions that only sm_90a has, whatever the other kernels are built for.
kernelserve_sources(sources cu attention/sm90 attention/sm90/backward attention/sm90/mla
  gemm/sm90 gemm/sm90/dense primitives/sm90)
add_library(kernelserve_sm90_kernels OBJECT ${sources})
set_target_properties(kernelserve_sm90_kernels PROPERTIES
  CUDA_ARCHITECTURES OFF POSITION_INDEPENDENT_CODE ON)
target_compile_options(kernelserve_sm90_kernels PRIVATE
  -gencode=arch=compute_90a,code=sm_90a ${compression})

target_link_libraries(kernelserve_cuda_kernels PRIVATE
  kernelserve_decode_kernels kernelserve_sm90_kernels)
