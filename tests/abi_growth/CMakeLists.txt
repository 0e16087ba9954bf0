# Plugins built against a later header: today's, with a field `grown` at the end of every struct.
set(header "${PROJECT_SOURCE_DIR}/kernels/include/sdpa_bench/backend.h")
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS "${header}")
file(READ "${header}" text)
string(REGEX REPLACE "\n} (Sdpa[A-Za-z]+);" "\n  uint64_t grown[512];\n} \\1;" text "${text}")
file(CONFIGURE OUTPUT sdpa_bench/backend.h CONTENT "@text@" @ONLY)

set(example "${PROJECT_SOURCE_DIR}/examples/c/attention.c")
set_source_files_properties("${example}" PROPERTIES COMPILE_DEFINITIONS sdpa_backend=example_backend)
sdpa_module(newer_plugin tests/newer_plugin SOURCES newer_plugin.c "${example}" LIBRARIES m)
sdpa_module(newer_host tests/newer_host SOURCES newer_host.cpp LIBRARIES ${CMAKE_DL_LIBS})

foreach(target newer_plugin newer_host)
  target_include_directories(${target} BEFORE PRIVATE "${CMAKE_CURRENT_BINARY_DIR}")
  set_target_properties(${target} PROPERTIES EXCLUDE_FROM_ALL ON)
  add_dependencies(tests ${target})
endforeach()
