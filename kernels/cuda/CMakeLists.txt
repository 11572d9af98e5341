# One shared library, so that the worker, the benchmark and the tests hold one copy of the kernels.
add_library(kernelserve_cuda_kernels SHARED
  flash_attention.cu generic_attention.cu generic_gemm.cu generic_sample.cu strided_copy.cu trap.cu)
target_link_libraries(kernelserve_cuda_kernels PUBLIC CUDA::cudart)
