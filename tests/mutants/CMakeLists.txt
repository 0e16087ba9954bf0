sdpa_module(mutants tests/mutants
  SOURCES backend.cpp backward.cpp codes.cpp forward.cpp scores.cpp tensors.cpp tiles.cpp
          variants.cpp
  LIBRARIES sdpa_plugin sdpa_cpu_common)
set_source_files_properties(tiles.cpp PROPERTIES
  COMPILE_OPTIONS "-O3;-fopenmp-simd;-fno-trapping-math")
set_target_properties(mutants PROPERTIES EXCLUDE_FROM_ALL ON)
add_dependencies(tests mutants)
