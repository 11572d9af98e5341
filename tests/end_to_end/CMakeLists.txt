kernelserve_test(end_to_end_test
  SOURCES device_test.cc memory_test.cc process_test.cc requests_test.cc served.cc
          admission_test.cc chaos_client.cc chaos_test.cc main.cc observability_test.cc
          outage_test.cc parsing_test.cc security_test.cc threads_test.cc
          audit_test.cc packed_weight_test.cc program_test.cc reflection_test.cc sharing_test.cc
          held_memory_test.cc leases_test.cc long_jobs_test.cc long_program_test.cc updates_test.cc
          outputs_test.cc published_test.cc ring_test.cc table_ops_test.cc views_test.cc
          held_runs_test.cc pipelining_test.cc varying_test.cc
  LIBRARIES kernelserve_client kernelserve_health_proto kernelserve_link kernelserve_test_server
            kernelserve_test_llama kernelserve_test_raw_call kernelserve_reflection_proto
            kernelserve_test_tampering_proxy)
if(TARGET kernelserve-worker-cuda)
  add_dependencies(end_to_end_test kernelserve-worker-cuda)
endif()
