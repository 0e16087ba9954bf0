if(NOT SDPA_HAVE_CUDA)
  return()
endif()

# Once loaded, the mocks are what every later request for these libraries gets.
sdpa_unit_test(cuda_device_test LIBRARIES mock_cuda mock_nvml mock_cublas sdpa_cuda_logic)
target_link_options(cuda_device_test PRIVATE LINKER:--no-as-needed)
add_dependencies(cuda_device_test sdpa_cuda_device)
get_target_property(library_folders sdpa_cuda_logic SDPA_LIBRARY_FOLDERS)
set_target_properties(cuda_device_test PROPERTIES
  BUILD_RPATH "${SDPA_LIB_DIR}/tests/mock_gpu;${library_folders}")

# Apart, since it takes the toolkit's headers.
add_library(cublas_api_check OBJECT EXCLUDE_FROM_ALL toolkit/cublas_api.cpp)
target_link_libraries(cublas_api_check PRIVATE sdpa_abi CUDA::toolkit)
add_dependencies(cuda_device_test cublas_api_check)
