find_package(GTest REQUIRED)
include(GoogleTest)

# A GoogleTest program in build/tests, with each test known to CTest by name.
function(kernelserve_test target)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;LIBRARIES")
  add_executable(${target} ${arg_SOURCES})
  set_target_properties(${target} PROPERTIES RUNTIME_OUTPUT_DIRECTORY "${CMAKE_BINARY_DIR}/tests")
  target_link_libraries(${target} PRIVATE ${arg_LIBRARIES} GTest::gmock GTest::gtest_main)
  # Optimising GoogleTest's macros costs more build time than it saves.
  target_compile_options(${target} PRIVATE -O1)
  if(KERNELSERVE_SANITIZE)
    target_compile_options(${target} PRIVATE -O0)
  endif()
  gtest_discover_tests(${target} DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60 NO_PRETTY_VALUES
                       PROPERTIES TIMEOUT 300)
endfunction()

add_subdirectory(support)
add_subdirectory(step_bench)
add_subdirectory(engine)
add_subdirectory(conformance)
add_subdirectory(server)
add_subdirectory(client)
add_subdirectory(end_to_end)
add_subdirectory(bench)
add_subdirectory(fuzz)
add_subdirectory(service_bench)
add_subdirectory(sanitizers)
