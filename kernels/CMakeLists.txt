cmake_minimum_required(VERSION 3.25)

# This folder also builds alone, on a GPU host that has only the CUDA Toolkit.
if(CMAKE_SOURCE_DIR STREQUAL CMAKE_CURRENT_SOURCE_DIR)
  project(kernelserve_kernels LANGUAGES CXX)
  set(KERNELSERVE_CUDA ON)
  include(../scripts/cmake/BuildSettings.cmake)
  include(../scripts/cmake/Cuda.cmake)
else()
  add_subdirectory(cpu)
endif()

if(KERNELSERVE_HAS_CUDA)
  add_subdirectory(cuda)
endif()
