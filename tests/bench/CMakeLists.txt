find_package(nlohmann_json CONFIG REQUIRED)

add_executable(kernelserve-bench cases.cc contest.cc features.cc main.cc)
target_link_libraries(kernelserve-bench PRIVATE
  kernelserve_cpu absl::flags absl::flags_parse nlohmann_json::nlohmann_json)
if(KERNELSERVE_HAS_CUDA)
  target_link_libraries(kernelserve-bench PRIVATE kernelserve_cuda)
else()
  target_sources(kernelserve-bench PRIVATE ../conformance/without_cuda.cc)
endif()

# It exits with an error on a wrong answer; its times are not judged.
add_test(NAME Bench.RunsAndChecksEachOp
  COMMAND kernelserve-bench --device=cpu --rounds=1
          "--cases=attention s=64 h=2 causal=1,gemm m=8 n=64 k=64,sample b=2 v=1000 top_k=5")
