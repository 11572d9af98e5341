find_package(CLI11 CONFIG REQUIRED)
find_package(nlohmann_json CONFIG REQUIRED)
find_package(yaml-cpp CONFIG REQUIRED)
find_package(ZLIB REQUIRED)

# .npy, .npz, .safetensors and .gguf, and a model's folder. No protobuf.
kernelserve_sources(sources cc files)
add_library(kernelctl_files STATIC ${sources})
target_link_libraries(kernelctl_files
  PUBLIC kernelserve_core PRIVATE nlohmann_json::nlohmann_json ZLIB::ZLIB)

# Models' steps as lists of ops, which the benchmarks use too.
kernelserve_sources(sources cc models)
add_library(kernelctl_models STATIC ${sources})
target_link_libraries(kernelctl_models PUBLIC kernelserve_client)

kernelserve_sources(sources cc commands load ops)
add_library(kernelctl_commands STATIC ${sources} json.cc text.cc)
target_link_libraries(kernelctl_commands
  PUBLIC kernelctl_files kernelctl_models kernelserve_client
  PRIVATE kernelserve_wire absl::hash absl::time nlohmann_json::nlohmann_json yaml-cpp)

add_executable(kernelctl main.cc)
target_compile_definitions(kernelctl PRIVATE KERNELSERVE_VERSION="${PROJECT_VERSION}")
target_link_libraries(kernelctl PRIVATE kernelctl_commands CLI11::CLI11)

# These only parse flags and print reports, and optimising their libraries' templates is slow.
set_source_files_properties(
  commands/admin.cc commands/command.cc commands/run.cc json.cc
  files/model_config.cc files/quantised_layer.cc ops/op_guide.cc
  load/built_in_workloads.cc load/html_report.cc load/json_report.cc load/options.cc load/plot.cc
  load/report.cc load/workload.cc
  PROPERTIES COMPILE_OPTIONS -O0)
# Unoptimised, CLI11 would take a megabyte more.
set_source_files_properties(main.cc PROPERTIES COMPILE_OPTIONS -Os)

# What scripts/generate writes the Python client's ops and the docs' reference from.
add_executable(kernelserve-op-table op_table_main.cc)
target_link_libraries(kernelserve-op-table PRIVATE kernelserve_core nlohmann_json::nlohmann_json)
target_compile_options(kernelserve-op-table PRIVATE -O0)
