sdpa_module(onednn_faults tests/onednn_faults SOURCES faults.cpp LIBRARIES ${CMAKE_DL_LIBS})
set_target_properties(onednn_faults PROPERTIES EXCLUDE_FROM_ALL ON CXX_VISIBILITY_PRESET default)
add_dependencies(tests onednn_faults)
