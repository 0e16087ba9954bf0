# Under pip, before the compilers are chosen: installs what is missing, and takes up its variables.
execute_process(COMMAND "${CMAKE_CURRENT_SOURCE_DIR}/tools/lib/pip.sh" "${Python_EXECUTABLE}"
  OUTPUT_VARIABLE settings COMMAND_ERROR_IS_FATAL ANY)
string(REGEX MATCHALL "[^\n]+" settings "${settings}")
foreach(setting IN LISTS settings)
  string(REGEX MATCH "^([A-Z_]+)=(.*)" setting "${setting}")
  set(ENV{${CMAKE_MATCH_1}} "${CMAKE_MATCH_2}")
endforeach()
