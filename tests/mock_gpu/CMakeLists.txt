# Stand-ins for the driver's libraries, in lib/sdpa-bench/tests/mock_gpu. See mock_gpu.h.
if(NOT SDPA_HAVE_CUDA_DEVICE)
  return()
endif()

add_custom_target(mock_gpu)
add_dependencies(tests mock_gpu)

function(mock_library target name version)
  add_library(${target} SHARED EXCLUDE_FROM_ALL ${ARGN})
  target_link_libraries(${target} PUBLIC sdpa_abi Threads::Threads)
  target_compile_options(${target} PRIVATE -O0)
  set_target_properties(${target} PROPERTIES OUTPUT_NAME ${name} SOVERSION ${version}
    CXX_VISIBILITY_PRESET default LIBRARY_OUTPUT_DIRECTORY "${SDPA_LIB_DIR}/tests/mock_gpu")
  add_dependencies(mock_gpu ${target})
endfunction()

# What every driver has. As the device is, it is compiled against the oldest one's headers.
add_library(mock_driver OBJECT EXCLUDE_FROM_ALL
  chip.cpp cupti.cpp driver.cpp memory.cpp settings.cpp tensor_map.cpp)
target_link_libraries(mock_driver PUBLIC sdpa_abi sdpa_driver_headers ${CMAKE_DL_LIBS})
target_compile_options(mock_driver PRIVATE -O0)
set_target_properties(mock_driver PROPERTIES CXX_VISIBILITY_PRESET default)

# Whatever links mock_cuda chooses its own headers, and runs on either driver.
mock_library(mock_cuda cuda 1 driver_580.cpp)
mock_library(mock_cuda_535 cuda 1 driver_535.cpp)
set_target_properties(mock_cuda_535 PROPERTIES
  LIBRARY_OUTPUT_DIRECTORY "${SDPA_LIB_DIR}/tests/mock_gpu/driver_535")
target_link_libraries(mock_cuda PRIVATE mock_driver)
target_link_libraries(mock_cuda_535 PRIVATE mock_driver)

mock_library(mock_nvml nvidia-ml 1 nvml.cpp)
target_link_libraries(mock_nvml PRIVATE mock_cuda sdpa_driver_headers)

if(SDPA_HAVE_CUDA)
  add_subdirectory(runtime)
endif()

sdpa_module(mock_backend tests/mock_gpu/backend SOURCES backend.cpp
  LIBRARIES mock_cuda sdpa_driver_headers ${CMAKE_DL_LIBS})
set_target_properties(mock_backend PROPERTIES EXCLUDE_FROM_ALL ON)
add_dependencies(mock_gpu mock_backend)
