# The component `wheel`, which pip installs last. It makes the installed tree self-contained.
set(SDPA_CUDA_BACKENDS "" CACHE STRING "CUDA backends that are built already, as VERSION=FOLDER;...")
foreach(pair IN LISTS SDPA_CUDA_BACKENDS)
  string(REGEX MATCH "^([0-9.]+)=(.+)" pair "${pair}")
  if(pair)
    install(DIRECTORY "${CMAKE_MATCH_2}/" DESTINATION "lib/sdpa-bench/backends/cuda-${CMAKE_MATCH_1}"
      USE_SOURCE_PERMISSIONS COMPONENT wheel)
  endif()
endforeach()

find_program(PATCHELF patchelf REQUIRED)
execute_process(COMMAND "${CMAKE_CXX_COMPILER}" -print-file-name=libstdc++.a
  OUTPUT_VARIABLE standard_library OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
install(CODE "execute_process(COMMAND_ERROR_IS_FATAL ANY COMMAND
  [[${Python_EXECUTABLE}]] -B [[${PROJECT_SOURCE_DIR}/tools/release/bundle.py]] \"\${CMAKE_INSTALL_PREFIX}\"
  --patchelf [[${PATCHELF}]] --strip [[${CMAKE_STRIP}]] --deps [[${SDPA_DEPS}]] --headers [[${DLPACK_INCLUDE_DIR}]]
  --archives [[${OPENBLAS_ARCHIVE}]] [[${standard_library}]])" COMPONENT wheel)
