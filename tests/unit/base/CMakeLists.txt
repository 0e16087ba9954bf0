sdpa_unit_test(base_test LIBRARIES sdpa_base)
