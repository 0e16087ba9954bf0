# Most of a file's time goes into the templates of JSON, fmt and CLI11, so a target's files are compiled
# in batches, which are small enough for a quick rebuild. Names private to a file must therefore differ
# within its target.
set(CMAKE_UNITY_BUILD ON)
set(CMAKE_UNITY_BUILD_BATCH_SIZE 8)

# A folder uses only those before it.
foreach(folder base tensor problem results config device verify run analysis gate report cli)
  sdpa_add_subdirectories(${folder})
endforeach()
