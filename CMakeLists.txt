cmake_minimum_required(VERSION 3.25)
project(kernelserve VERSION 0.1.0 LANGUAGES C CXX)

list(APPEND CMAKE_MODULE_PATH "${PROJECT_SOURCE_DIR}/scripts/cmake")
include(BuildSettings)
include(Cuda)
include(Sanitizers)

find_package(Threads REQUIRED)
find_package(absl CONFIG REQUIRED)
find_package(Protobuf REQUIRED)
find_package(gRPC CONFIG REQUIRED)

add_subdirectory(kernels)
add_subdirectory(engine)
add_subdirectory(proto)
add_subdirectory(server)
add_subdirectory(client)

option(KERNELSERVE_TESTS "Build the tests and kernelserve-bench" ON)
if(KERNELSERVE_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
