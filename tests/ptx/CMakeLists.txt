# The interpreter of PTX. See kernel.h.
if(NOT SDPA_HAVE_CUDA)
  return()
endif()

add_library(sdpa_cute INTERFACE)
list(TRANSFORM CUDAToolkit_INCLUDE_DIRS APPEND /cccl OUTPUT_VARIABLE cccl)
target_include_directories(sdpa_cute SYSTEM INTERFACE
  "${SDPA_DEPS}/cutlass/cutlass_library/source/include" ${CUDAToolkit_INCLUDE_DIRS} ${cccl})

file(GLOB instructions CONFIGURE_DEPENDS instructions/*.cpp)
sdpa_library(sdpa_ptx SOURCES ${instructions} PRIVATE sdpa_cute fmt::fmt)
set_target_properties(sdpa_ptx PROPERTIES EXCLUDE_FROM_ALL ON)
# Lanes become vector instructions, and each operation is rounded as the PTX says.
target_compile_options(sdpa_ptx PRIVATE -O3 -ffp-contract=off -fno-trapping-math -fno-math-errno)
if(CMAKE_SYSTEM_PROCESSOR STREQUAL "x86_64")
  target_compile_options(sdpa_ptx PRIVATE -march=x86-64-v3)
endif()
