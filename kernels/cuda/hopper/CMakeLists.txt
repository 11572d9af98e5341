# These use instructions that only sm_90a has, whatever the other kernels are built for.
add_library(kernelserve_hopper_kernels OBJECT forward.cu gemm.cu skinny.cu tensor_map.cu turns.cu
  widen.cu)
set_target_properties(kernelserve_hopper_kernels PROPERTIES
  CUDA_ARCHITECTURES OFF POSITION_INDEPENDENT_CODE ON)
target_compile_options(kernelserve_hopper_kernels PRIVATE
  -gencode=arch=compute_90a,code=sm_90a -Xfatbin=-compress-all)
target_link_libraries(kernelserve_cuda_kernels PRIVATE kernelserve_hopper_kernels)
