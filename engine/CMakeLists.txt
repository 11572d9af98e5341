# Tensors, ops and their float64 references. No CUDA.
file(GLOB_RECURSE sources CONFIGURE_DEPENDS core/*.cc ops/*.cc)
add_library(kernelserve_core STATIC ${sources})
kernelserve_share(kernelserve_core)
target_link_libraries(kernelserve_core PUBLIC
  absl::function_ref absl::inlined_vector absl::status absl::statusor absl::str_format
  absl::strings Threads::Threads)

# Chains, breakers, stats, programs and tuning. No CUDA.
kernelserve_sources(sources cc chain execution program tuning)
add_library(kernelserve_chain STATIC ${sources})
find_package(nlohmann_json CONFIG REQUIRED)
target_include_directories(kernelserve_chain SYSTEM PRIVATE
  $<TARGET_PROPERTY:nlohmann_json::nlohmann_json,INTERFACE_INCLUDE_DIRECTORIES>)
set_source_files_properties(tuning/choice_file.cc PROPERTIES COMPILE_OPTIONS -O1)
target_link_libraries(kernelserve_chain PUBLIC absl::flat_hash_map kernelserve_core PRIVATE absl::cleanup)

# Conversion between protos and the engine's types. Protobuf goes no further into the engine.
kernelserve_sources(sources cc wire)
add_library(kernelserve_wire STATIC ${sources})
target_link_libraries(kernelserve_wire PUBLIC kernelserve_chain kernelserve_proto)
add_dependencies(kernelserve_wire kernelserve_services)  # For the enums of admin.proto.

add_subdirectory(cpu)
if(KERNELSERVE_HAS_CUDA)
  add_subdirectory(cuda)
endif()

set(KERNELSERVE_PJRT_DIR "${KERNELSERVE_ROOT}/build/deps/pjrt" CACHE PATH
    "Where scripts/setup pjrt leaves PJRT's header and CPU plugin")
if(EXISTS "${KERNELSERVE_PJRT_DIR}/include/pjrt_c_api.h")
  add_subdirectory(xla)
else()
  message(STATUS "No PJRT header found: building without the XLA worker")
endif()
