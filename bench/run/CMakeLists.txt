add_library(sdpa_protocol STATIC protocol.cpp)
target_link_libraries(sdpa_protocol PUBLIC sdpa_device)

file(GLOB worker_sources CONFIGURE_DEPENDS worker/*.cpp)
sdpa_module(sdpa_worker libsdpa_worker SOURCES ${worker_sources} LIBRARIES sdpa_protocol sdpa_verify)
if(SDPA_HAVE_CUDA_DEVICE)
  add_dependencies(sdpa_worker sdpa_cuda_device)
endif()
add_executable(sdpa-worker worker/host.c)
target_link_libraries(sdpa-worker PRIVATE sdpa_abi ${CMAKE_DL_LIBS})
set_target_properties(sdpa-worker PROPERTIES RUNTIME_OUTPUT_DIRECTORY "${SDPA_LIB_DIR}")
if(SDPA_SANITIZE)  # it has to run the sanitizers' C++ runtime for the libraries that it loads
  set_target_properties(sdpa-worker PROPERTIES LINKER_LANGUAGE CXX)
endif()

set(version "${CMAKE_CURRENT_BINARY_DIR}/version.cpp")
add_custom_target(sdpa_version BYPRODUCTS "${version}" VERBATIM
  COMMAND "${CMAKE_COMMAND}" -DVERSION=${PROJECT_VERSION} "-DSOURCE=${PROJECT_SOURCE_DIR}"
          "-DOUTPUT=${version}" -P "${PROJECT_SOURCE_DIR}/cmake/WriteVersion.cmake")
set_source_files_properties("${version}" PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

file(GLOB coordinator_sources CONFIGURE_DEPENDS coordinator/*.cpp)
add_library(sdpa_run STATIC job.cpp output_folder.cpp ${coordinator_sources} "${version}")
target_link_libraries(sdpa_run PUBLIC sdpa_config sdpa_protocol PRIVATE sdpa_verify Boost::headers)
add_dependencies(sdpa_run sdpa_version)
