# Which chips the CUDA kernels are built for. sm_89 runs sm_86's code, and ptxas gives it the same.
set(SDPA_CHIPS "75;80;86;90;100;120" CACHE STRING "Chips that get machine code, if nvcc knows them")
execute_process(COMMAND "${CMAKE_CUDA_COMPILER}" --list-gpu-code
  OUTPUT_VARIABLE SDPA_KNOWN_CHIPS COMMAND_ERROR_IS_FATAL ANY)

# sdpa_kernels_from(TARGET LEVEL...) compiles the kernels to PTX for each level, in rising order,
# and that to machine code for each chip up to the next level. A level such as 90a serves no other
# chip. The PTX ships too: newer chips compile it, and tests/ptx interprets it.
function(sdpa_kernels_from target)
  set_target_properties(${target} PROPERTIES CUDA_ARCHITECTURES OFF)
  set(chips ${SDPA_CHIPS})
  list(REVERSE ARGN)
  foreach(level IN LISTS ARGN)
    set(codes "compute_${level},sm_${level}")
    list(REMOVE_ITEM chips ${level})
    foreach(chip IN LISTS chips)
      if(NOT level MATCHES "a$" AND chip GREATER level AND SDPA_KNOWN_CHIPS MATCHES "sm_${chip}\n")
        string(APPEND codes ",sm_${chip}")
        list(REMOVE_ITEM chips ${chip})
      endif()
    endforeach()
    target_compile_options(${target} PRIVATE
      "$<$<COMPILE_LANGUAGE:CUDA>:--generate-code=arch=compute_${level},code=[${codes}]>")
  endforeach()
endfunction()

# sdpa_batch(TARGET FILE...) compiles those of the target's .cu files as one, since nvcc takes
# seconds over the headers of even the smallest. CMake's own batches take CUDA only from 3.31 on.
function(sdpa_batch target)
  set(includes "")
  foreach(file IN LISTS ARGN)
    cmake_path(ABSOLUTE_PATH file)
    set_source_files_properties("${file}" PROPERTIES HEADER_FILE_ONLY ON)
    cmake_path(RELATIVE_PATH file BASE_DIRECTORY "${PROJECT_SOURCE_DIR}")
    string(APPEND includes "#include \"${file}\"\n")
  endforeach()
  set(batch "${CMAKE_CURRENT_BINARY_DIR}/Unity/${target}.cu")
  file(CONFIGURE OUTPUT "${batch}" CONTENT "${includes}")
  target_sources(${target} PRIVATE "${batch}")
endfunction()

# Registers are tight, and another release's ptxas may spill a few. That should not stop its build.
set(checked_release OFF)
if(CMAKE_CUDA_COMPILER_VERSION MATCHES "^13\\.0\\.")
  set(checked_release ON)
endif()
option(SDPA_STRICT_PTXAS "Fail where a fused kernel spills or has a wgmma serialised" ${checked_release})

function(sdpa_forbid_spills target)
  if(SDPA_STRICT_PTXAS)
    set_property(TARGET ${target} PROPERTY CUDA_COMPILER_LAUNCHER
      "${PROJECT_SOURCE_DIR}/kernels/cuda/strict-ptxas" ${CMAKE_CUDA_COMPILER_LAUNCHER})
  endif()
endfunction()
