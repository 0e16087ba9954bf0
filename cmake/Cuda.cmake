# Sets SDPA_HAVE_CUDA where tools/lib/toolkit.py finds a toolkit that fits, and else SDPA_NO_TOOLKIT
# to the reason. That script's other findings become TOOLKIT_<key>.
set(SDPA_HAVE_CUDA OFF)
if(SDPA_CUDA_IS_OFF)
  # The program would load what an earlier build in this folder has left.
  file(REMOVE_RECURSE "${SDPA_LIB_DIR}/backends/cuda" "${SDPA_LIB_DIR}/devices" "${SDPA_LIB_DIR}/examples/cuda.so"
    "${SDPA_LIB_DIR}/tests/mock_gpu")
  return()
endif()

set(asked "${SDPA_CUDA}")
if(NOT asked MATCHES "^none$|\\.")
  set(asked "$ENV{SDPA_CUDA}")
endif()
if(CMAKE_CUDA_COMPILER AND NOT DEFINED CACHE{SDPA_TOOLKIT_IN_USE})
  set(SDPA_NVCC "${CMAKE_CUDA_COMPILER}" CACHE FILEPATH "The nvcc to try first")
endif()
execute_process(
  COMMAND python3 -B "${PROJECT_SOURCE_DIR}/tools/lib/toolkit.py" "${SDPA_DEPS}" "${asked}" "${SDPA_NVCC}"
  OUTPUT_VARIABLE findings COMMAND_ERROR_IS_FATAL ANY)
string(REGEX REPLACE "[][;\"\\$#]" "" findings "${findings}")  # they pass through lists and a C string
string(REGEX MATCHALL "[^\n]+" findings "${findings}")
foreach(finding IN LISTS findings)
  string(REGEX MATCH "^([a-z_]+)=(.*)" finding "${finding}")
  list(APPEND TOOLKIT_${CMAKE_MATCH_1} "${CMAKE_MATCH_2}")
endforeach()
foreach(reason IN LISTS TOOLKIT_passed_over)
  message(STATUS "Passing over ${reason}")
endforeach()

# CMake keeps what it has learnt of a toolkit, and would start afresh, without the user's options,
# on seeing another compiler.
set(toolkit "${TOOLKIT_nvcc} ${TOOLKIT_version} ${TOOLKIT_host_compiler}")
if(NOT toolkit STREQUAL SDPA_TOOLKIT_IN_USE)
  get_cmake_property(learnt CACHE_VARIABLES)
  list(FILTER learnt INCLUDE REGEX "^(CMAKE_CUDA_(HOST_)?COMPILER|CUDA_|CUDAToolkit_)")
  if(DEFINED CACHE{SDPA_TOOLKIT_IN_USE})
    list(APPEND learnt SDPA_STRICT_PTXAS)
  endif()
  foreach(name IN LISTS learnt)
    unset(${name} CACHE)
  endforeach()
  file(REMOVE_RECURSE "${CMAKE_PLATFORM_INFO_DIR}/CMakeCUDACompiler.cmake"
    "${SDPA_LIB_DIR}/backends/cuda" "${SDPA_LIB_DIR}/examples/cuda.so")
  set(SDPA_TOOLKIT_IN_USE "${toolkit}" CACHE INTERNAL "")
endif()

if(NOT TOOLKIT_nvcc)
  if(asked STREQUAL none AND SKBUILD)
    set(SDPA_NO_TOOLKIT "pip saw no GPU, or SDPA_CUDA was none")
  elseif(asked STREQUAL none)
    set(SDPA_NO_TOOLKIT "SDPA_CUDA was none")
  elseif(asked)
    message(FATAL_ERROR "There is no working CUDA ${asked}. `SDPA_CUDA=${asked} tools/setup` installs it.")
  elseif(TOOLKIT_passed_over)
    list(GET TOOLKIT_passed_over 0 SDPA_NO_TOOLKIT)
  else()
    set(SDPA_NO_TOOLKIT "no nvcc was found")
  endif()
  message(STATUS "No CUDA toolkit: on a GPU, only Python backends and your own plugins will run")
  return()
endif()

set(CMAKE_CUDA_COMPILER "${TOOLKIT_nvcc}" CACHE FILEPATH "Chosen by tools/lib/toolkit.py")
set(CMAKE_CUDA_HOST_COMPILER "${TOOLKIT_host_compiler}")
set(ENV{CUDAHOSTCXX} "${TOOLKIT_host_compiler}")

set(CMAKE_CUDA_ARCHITECTURES 80-virtual)  # each target that ships chooses: see Kernels.cmake
set(CMAKE_CUDA_STANDARD 20)
enable_language(CUDA)
# CMake before 3.25.2 does not know nvcc's flag for C++20.
set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20)
set(CMAKE_CUDA20_EXTENSION_COMPILE_OPTION -std=c++20)
# CMake 3.25.0 and 3.25.1 fail on a toolkit without nvToolsExt, if the project requires 3.25.
set(required "${CMAKE_MINIMUM_REQUIRED_VERSION}")
set(CMAKE_MINIMUM_REQUIRED_VERSION 3.24)
find_package(CUDAToolkit REQUIRED)
set(CMAKE_MINIMUM_REQUIRED_VERSION "${required}")
add_compile_options("$<$<COMPILE_LANGUAGE:CUDA>:--expt-relaxed-constexpr>")
if(NOT SDPA_WHEEL)  # they are most of a kernel's size
  add_compile_options("$<$<COMPILE_LANGUAGE:CUDA>:-lineinfo>")
endif()
set(SDPA_HAVE_CUDA ON)
