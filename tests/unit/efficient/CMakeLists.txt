if(NOT SDPA_HAVE_CUDA)
  return()
endif()

sdpa_unit_test(efficient_test LIBRARIES sdpa_cuda_efficient)
# These include headers with device code.
set_source_files_properties(geometry_test.cpp offsets_test.cpp schedule_test.cpp PROPERTIES LANGUAGE CUDA)
# It runs on the mock GPU, whatever LD_LIBRARY_PATH says.
set_target_properties(efficient_test PROPERTIES BUILD_RPATH "${SDPA_LIB_DIR}/tests/mock_gpu")
target_link_options(efficient_test PRIVATE LINKER:--disable-new-dtags)
add_dependencies(efficient_test mock_cudart)
