# find_package(kernelserve) gives kernelserve::client, and kernelserve::cpu for the engine with its
# CPU backends.
include(CMakeFindDependencyMacro)
find_dependency(Threads)
find_dependency(absl CONFIG)
find_dependency(Protobuf)
find_dependency(gRPC CONFIG)
find_dependency(hwy CONFIG)

include("${CMAKE_CURRENT_LIST_DIR}/kernelserveTargets.cmake")
