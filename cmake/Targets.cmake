# The kinds of target that the project has.

# Adds those of the folders that have a CMakeLists.txt.
function(sdpa_add_subdirectories)
  list(TRANSFORM ARGN APPEND /CMakeLists.txt OUTPUT_VARIABLE patterns)
  file(GLOB lists CONFIGURE_DEPENDS ${patterns})
  foreach(list IN LISTS lists)
    cmake_path(GET list PARENT_PATH folder)
    add_subdirectory("${folder}")
  endforeach()
endfunction()

# A static library of the .cpp files in this folder, and any further SOURCES.
function(sdpa_library target)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;PUBLIC;PRIVATE")
  file(GLOB sources CONFIGURE_DEPENDS *.cpp)
  add_library(${target} STATIC ${sources} ${arg_SOURCES})
  target_link_libraries(${target} PUBLIC sdpa_abi ${arg_PUBLIC} PRIVATE ${arg_PRIVATE})
endfunction()

# A binary that is installed, where it lies in the build. It looks for libraries in
# lib/sdpa-bench/runtime first, then where they were at build time.
function(sdpa_install target folder)
  set(runtime lib/sdpa-bench/runtime)
  cmake_path(RELATIVE_PATH runtime BASE_DIRECTORY "${folder}")
  set_target_properties(${target} PROPERTIES
    INSTALL_RPATH "$ORIGIN/${runtime}" INSTALL_RPATH_USE_LINK_PATH ON BUILD_WITH_INSTALL_RPATH ON)
  # An RPATH serves the libraries' own dependencies too. A RUNPATH lets LD_LIBRARY_PATH choose CUDA's.
  if(NOT target MATCHES cuda)
    target_link_options(${target} PRIVATE LINKER:--disable-new-dtags)
  endif()
  get_target_property(type ${target} TYPE)
  if(type STREQUAL MODULE_LIBRARY)
    sdpa_isolate(${target})
  endif()
  install(TARGETS ${target} RUNTIME_DEPENDENCY_SET libraries DESTINATION "${folder}" COMPONENT program)
endfunction()

# A library that is loaded at run time, as lib/sdpa-bench/<path>.so.
function(sdpa_module target path)
  cmake_parse_arguments(PARSE_ARGV 2 arg "" "" "SOURCES;LIBRARIES")
  cmake_path(GET path PARENT_PATH folder)
  cmake_path(GET path FILENAME name)
  add_library(${target} MODULE ${arg_SOURCES})
  target_link_libraries(${target} PRIVATE sdpa_abi ${arg_LIBRARIES})
  target_link_options(${target} PRIVATE LINKER:--as-needed)
  if(NOT SDPA_SANITIZE)  # the sanitizers' runtime is in the executable
    target_link_options(${target} PRIVATE LINKER:--no-undefined)
  endif()
  set_target_properties(${target} PROPERTIES
    PREFIX "" OUTPUT_NAME ${name} LIBRARY_OUTPUT_DIRECTORY "${SDPA_LIB_DIR}/${folder}")
  if(path MATCHES "^(backends/|devices/|libsdpa_)")
    sdpa_install(${target} "lib/sdpa-bench/${folder}")
  endif()
endfunction()

# The backend `name` of `device`: the target <device>_<name>, and a part of the target `backends`.
add_custom_target(backends)
function(sdpa_backend device name)
  cmake_parse_arguments(PARSE_ARGV 2 arg "" "" "SOURCES;LIBRARIES")
  sdpa_module(${device}_${name} backends/${device}/${name}
    SOURCES ${arg_SOURCES} LIBRARIES sdpa_plugin ${arg_LIBRARIES})
  add_dependencies(backends ${device}_${name})
endfunction()

# A backend that is unavailable, and says why.
function(sdpa_missing_backend device name reason)
  sdpa_module(${device}_${name} backends/${device}/${name}
    SOURCES "${PROJECT_SOURCE_DIR}/cmake/missing_backend.c")
  target_compile_definitions(${device}_${name} PRIVATE "SDPA_REASON=\"${reason}\"")
endfunction()

# Libraries that the system lacks or has too old. They are linked into lib/sdpa-bench/runtime, and
# installed there.
function(sdpa_private_libraries)
  file(MAKE_DIRECTORY "${SDPA_LIB_DIR}/runtime")
  foreach(library IN LISTS ARGN)
    cmake_path(GET library FILENAME name)
    file(REAL_PATH "${library}" real)
    file(CREATE_LINK "${library}" "${SDPA_LIB_DIR}/runtime/${name}" SYMBOLIC)
    install(FILES "${real}" DESTINATION lib/sdpa-bench/runtime RENAME "${name}" COMPONENT program)
  endforeach()
endfunction()

# A GoogleTest program of the .cpp files in this folder, and any further SOURCES. tools/test expects
# the name <folder>_test.
function(sdpa_unit_test target)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;LIBRARIES")
  file(GLOB sources CONFIGURE_DEPENDS *.cpp)
  add_executable(${target} EXCLUDE_FROM_ALL ${sources} ${arg_SOURCES})
  target_link_libraries(${target} PRIVATE sdpa_abi GTest::gmock GTest::gtest_main ${arg_LIBRARIES})
  target_compile_options(${target} PRIVATE $<$<COMPILE_LANGUAGE:CXX>:-O0>)  # they build faster
  set_target_properties(${target} PROPERTIES RUNTIME_OUTPUT_DIRECTORY "${SDPA_BIN_DIR}")
  add_dependencies(unit_tests ${target})
  gtest_discover_tests(${target} WORKING_DIRECTORY "${PROJECT_SOURCE_DIR}" DISCOVERY_MODE PRE_TEST)
endfunction()

# Defines `std::string_view sdpa::embedded::<name>()`, which returns the file's bytes.
function(sdpa_embed target name file)
  cmake_path(ABSOLUTE_PATH file)
  set(source "${CMAKE_CURRENT_BINARY_DIR}/embedded_${name}.cpp")
  # A relative path, so that the source is the same in every checkout.
  set(copy "${CMAKE_CURRENT_BINARY_DIR}/embedded_${name}.bin")
  cmake_path(RELATIVE_PATH copy BASE_DIRECTORY "${CMAKE_BINARY_DIR}" OUTPUT_VARIABLE path)
  add_custom_command(OUTPUT "${copy}" DEPENDS "${file}" VERBATIM
    COMMAND "${CMAKE_COMMAND}" -E copy "${file}" "${copy}")
  configure_file("${PROJECT_SOURCE_DIR}/cmake/embedded.cpp.in" "${source}" @ONLY)
  set_source_files_properties("${source}" PROPERTIES OBJECT_DEPENDS "${copy}" SKIP_UNITY_BUILD_INCLUSION ON)
  target_sources(${target} PRIVATE "${source}")
endfunction()
