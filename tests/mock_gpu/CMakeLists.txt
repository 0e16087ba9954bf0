# Stand-ins for the driver's libraries, in lib/sdpa-bench/tests/mock_gpu. See mock_gpu.h.
if(NOT SDPA_HAVE_CUDA)
  return()
endif()

function(mock_library target name version)
  add_library(${target} SHARED EXCLUDE_FROM_ALL ${ARGN})
  target_link_libraries(${target} PUBLIC sdpa_abi Threads::Threads)
  target_include_directories(${target} SYSTEM PUBLIC
    ${CUDAToolkit_INCLUDE_DIRS} "${CUPTI_INCLUDE_DIR}" "${NVML_INCLUDE_DIR}")
  target_compile_options(${target} PRIVATE -O0)
  set_target_properties(${target} PROPERTIES OUTPUT_NAME ${name} SOVERSION ${version}
    CXX_VISIBILITY_PRESET default LIBRARY_OUTPUT_DIRECTORY "${SDPA_LIB_DIR}/tests/mock_gpu")
  add_dependencies(tests ${target})
endfunction()

mock_library(mock_cuda cuda 1 chip.cpp cupti.cpp driver.cpp memory.cpp)
mock_library(mock_nvml nvidia-ml 1 nvml.cpp)
mock_library(mock_cublas cublas ${CUDAToolkit_VERSION_MAJOR} cublas.cpp)
target_link_libraries(mock_cuda PRIVATE CUDA::cupti)
target_link_libraries(mock_nvml PRIVATE mock_cuda)
target_link_libraries(mock_cublas PRIVATE mock_cuda)

sdpa_module(mock_backend tests/mock_gpu/backend SOURCES backend.cpp LIBRARIES mock_cuda ${CMAKE_DL_LIBS})
set_target_properties(mock_backend PROPERTIES EXCLUDE_FROM_ALL ON)
add_dependencies(tests mock_backend)
