find_package(nlohmann_json CONFIG REQUIRED)

kernelserve_test(kernelctl_unit_test
  SOURCES files_test.cc kernelctl_parts_test.cc load_parts_test.cc
  LIBRARIES kernelctl_commands)

kernelserve_test(client_test
  SOURCES client_test.cc kernelctl_test.cc tampering_proxy.cc
  LIBRARIES kernelserve_client kernelserve_test_server nlohmann_json::nlohmann_json)
add_dependencies(client_test kernelctl kernelserve-example-gemm)
