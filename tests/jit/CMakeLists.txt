kernelserve_test(jit_test SOURCES drawn_program.cc fusion_test.cc
  LIBRARIES kernelserve_cpu kernelserve_cpu_kernels)
if(KERNELSERVE_HAS_CUDA)
  target_sources(jit_test PRIVATE kernels_test.cc)
  target_link_libraries(jit_test PRIVATE kernelserve_cuda)
endif()
