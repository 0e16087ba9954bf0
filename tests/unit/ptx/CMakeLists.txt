if(TARGET sdpa_ptx)
  sdpa_unit_test(ptx_test LIBRARIES sdpa_ptx)
endif()
