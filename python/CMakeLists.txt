# The Python backends need no building: they are copied beside the worker library.
set(folder "${SDPA_LIB_DIR}/python")
file(GLOB_RECURSE sources CONFIGURE_DEPENDS RELATIVE "${CMAKE_CURRENT_SOURCE_DIR}" *.py *.json)
list(FILTER sources EXCLUDE REGEX "^sdpa_bench/tools/")
set(copies)
foreach(source IN LISTS sources)
  set(copy "${folder}/${source}")
  add_custom_command(OUTPUT "${copy}" DEPENDS "${source}" VERBATIM
    COMMAND "${CMAKE_COMMAND}" -E copy "${CMAKE_CURRENT_SOURCE_DIR}/${source}" "${copy}")
  list(APPEND copies "${copy}")
endforeach()
add_custom_target(python_backends ALL DEPENDS ${copies})

# The copy of a module that has moved could still be imported, and would count in the program's hash.
file(GLOB_RECURSE stale "${folder}/*.py" "${folder}/*.json")
list(REMOVE_ITEM stale ${copies})
if(stale)
  file(REMOVE ${stale})
endif()
