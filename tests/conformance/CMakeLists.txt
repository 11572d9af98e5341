kernelserve_test(conformance_test
  TOGETHER ElementwiseTest
  SOURCES
    append_cases.cc attention_answers.cc attention_cases.cc attention_draws.cc attention_options.cc
    attention_refusals.cc attention_spec.cc backend_test.cc backward_cases.cc case.cc conformance.cc
    crowded_test.cc determinism_test.cc device_test.cc generation_test.cc latent_test.cc
    extreme_norms_test.cc extreme_scores_test.cc page_table_test.cc
    gemm_cases.cc gradient_test.cc huge_test.cc merge_cases.cc paging.cc
    placed_case.cc sample_cases.cc sample_distribution_test.cc sample_options.cc sample_spec.cc
    checkpoints.cc moe_test.cc quantized_test.cc elementwise_test.cc float64_gemm_test.cc small_ops_test.cc
    hopper_gemm_test.cc
    copy_pages_test.cc sample_rows.cc subject.cc test_device.cc
  LIBRARIES kernelserve_cpu kernelserve_cpu_kernels absl::cleanup hwy::hwy)

# Compiled either way, so that it stays right.
add_library(kernelserve_without_cuda OBJECT without_cuda.cc)
target_link_libraries(kernelserve_without_cuda PRIVATE kernelserve_cpu)

if(KERNELSERVE_HAS_CUDA)
  target_link_libraries(conformance_test PRIVATE kernelserve_cuda)
else()
  target_link_libraries(conformance_test PRIVATE kernelserve_without_cuda)
endif()

add_library(kernelserve_without_xla OBJECT without_xla.cc)
target_link_libraries(kernelserve_without_xla PRIVATE kernelserve_cpu)

target_sources(conformance_test PRIVATE xla_subjects.cc)
set_source_files_properties(test_device.cc PROPERTIES COMPILE_DEFINITIONS
  "KERNELSERVE_CPU_PLUGIN=\"${KERNELSERVE_PJRT_DIR}/cpu.so\";KERNELSERVE_JAX_PYTHON=\"${KERNELSERVE_ROOT}/build/jax/bin/python\"")
if(TARGET kernelserve_xla)
  target_sources(conformance_test PRIVATE xla_test.cc)
  target_link_libraries(conformance_test PRIVATE kernelserve_xla)
else()
  target_link_libraries(conformance_test PRIVATE kernelserve_without_xla)
endif()
