set(version "${CMAKE_CURRENT_BINARY_DIR}/version.cpp")
add_custom_target(sdpa_version BYPRODUCTS "${version}" VERBATIM
  COMMAND "${CMAKE_COMMAND}" -DVERSION=${PROJECT_VERSION} "-DSOURCE=${PROJECT_SOURCE_DIR}"
          "-DOUTPUT=${version}" -P "${PROJECT_SOURCE_DIR}/cmake/WriteVersion.cmake")

sdpa_library(sdpa_run SOURCES "${version}"
  PUBLIC sdpa_config sdpa_protocol PRIVATE sdpa_verify Boost::headers)
set_source_files_properties("${version}" PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
add_dependencies(sdpa_run sdpa_version)
