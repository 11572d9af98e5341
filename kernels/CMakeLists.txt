add_subdirectory(cpu)
if(KERNELSERVE_HAS_CUDA)
  add_subdirectory(cuda)
endif()
