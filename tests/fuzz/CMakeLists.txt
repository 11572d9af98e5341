kernelserve_test(fuzz_test
  SOURCES file_fuzz_test.cc message_mutator.cc request_fuzz_test.cc
  LIBRARIES kernelctl_files kernelserve_client kernelserve_test_server)
