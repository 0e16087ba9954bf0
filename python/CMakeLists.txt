# The Python backends need no building: they are copied beside the worker library.
file(GLOB_RECURSE sources CONFIGURE_DEPENDS RELATIVE "${CMAKE_CURRENT_SOURCE_DIR}" *.py)
list(FILTER sources EXCLUDE REGEX "^sdpa_bench/tools/")
set(copies)
foreach(source IN LISTS sources)
  set(copy "${SDPA_LIB_DIR}/python/${source}")
  add_custom_command(OUTPUT "${copy}" DEPENDS "${source}" VERBATIM
    COMMAND "${CMAKE_COMMAND}" -E copy "${CMAKE_CURRENT_SOURCE_DIR}/${source}" "${copy}")
  list(APPEND copies "${copy}")
endforeach()
add_custom_target(python_backends ALL DEPENDS ${copies})
