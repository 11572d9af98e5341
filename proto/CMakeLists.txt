include(Protos)

kernelserve_proto_library(kernelserve_proto
  ROOT "${CMAKE_CURRENT_SOURCE_DIR}"
  FILES kernelserve/v1/ops.proto kernelserve/v1/result.proto kernelserve/v1/tensor.proto)
kernelserve_share(kernelserve_proto)
target_sources(kernelserve_proto PRIVATE fields.cc ring.cc)
target_include_directories(kernelserve_proto PRIVATE "${PROJECT_SOURCE_DIR}")

# Kept apart so that workers, which speak no gRPC, do not load it.
kernelserve_proto_library(kernelserve_services GRPC
  ROOT "${CMAKE_CURRENT_SOURCE_DIR}"
  FILES kernelserve/v1/kernels.proto kernelserve/v1/memory.proto
  RARELY_CALLED kernelserve/v1/admin.proto)
target_link_libraries(kernelserve_services PUBLIC kernelserve_proto)
