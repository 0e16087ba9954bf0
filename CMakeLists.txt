cmake_minimum_required(VERSION 3.25...3.31)
project(sdpa-bench VERSION 0.1.0 LANGUAGES C CXX)

include(cmake/Options.cmake)
include(cmake/Cuda.cmake)
include(cmake/CudaDevice.cmake)
include(cmake/Dependencies.cmake)
include(cmake/Targets.cmake)

add_subdirectory(kernels)
add_subdirectory(python)
add_subdirectory(bench)
sdpa_add_subdirectories(examples)
include(cmake/Install.cmake)

if(SDPA_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
