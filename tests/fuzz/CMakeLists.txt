# Every build compiles the targets, so that the linters see them. tools/fuzz runs them.
add_library(sdpa_fuzz_targets OBJECT EXCLUDE_FROM_ALL targets.cpp)
target_link_libraries(sdpa_fuzz_targets PUBLIC sdpa_run sdpa_report)

if(SDPA_SANITIZE)
  foreach(library base tensor problem results config protocol run analysis gate report)
    target_compile_options(sdpa_${library} PRIVATE -fsanitize=fuzzer-no-link)
  endforeach()
  add_executable(sdpa-fuzz EXCLUDE_FROM_ALL)
  target_link_libraries(sdpa-fuzz PRIVATE sdpa_fuzz_targets)
  target_link_options(sdpa-fuzz PRIVATE -fsanitize=fuzzer)
  set_target_properties(sdpa-fuzz PROPERTIES RUNTIME_OUTPUT_DIRECTORY "${SDPA_BIN_DIR}")
endif()
