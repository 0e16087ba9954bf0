sdpa_unit_test(run_test LIBRARIES sdpa_run)
add_dependencies(run_test sdpa-worker sdpa_worker cpu_math cpu_flash)
