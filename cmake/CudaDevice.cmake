# Sets SDPA_HAVE_CUDA_DEVICE. The device needs no toolkit: every build compiles it against the
# headers of the oldest driver that it supports, and of the first CUPTI with a range profiler.
#
#   sdpa_driver_headers   those headers, with NVML's and NVTX's
#   sdpa_driver_stub      a libcuda.so.1 to link against, with that driver's names and no others
set(SDPA_HAVE_CUDA_DEVICE OFF)
if(SDPA_CUDA_IS_OFF)
  return()
endif()
file(GLOB folders CONFIGURE_DEPENDS "${SDPA_DEPS}/device/nvidia/*/include")
if(NOT folders)
  message(STATUS "No CUDA device: run tools/setup, which installs its headers")
  return()
endif()
set(SDPA_HAVE_CUDA_DEVICE ON)

add_library(sdpa_driver_headers INTERFACE)
target_include_directories(sdpa_driver_headers SYSTEM INTERFACE ${folders})

file(STRINGS "${SDPA_DEPS}/device/nvidia/cuda_runtime/include/cuda.h" lines REGEX "CUDAAPI cu|#define cu")
string(REGEX MATCHALL "cu[A-Z][A-Za-z0-9_]+" names "${lines} cuProfilerStart cuProfilerStop")
list(REMOVE_DUPLICATES names)
list(TRANSFORM names REPLACE "(.+)" "void \\1(void) {}\n")
string(JOIN "" functions ${names})
file(CONFIGURE OUTPUT stubs/driver.c CONTENT "${functions}")
add_library(sdpa_driver_stub SHARED "${PROJECT_BINARY_DIR}/stubs/driver.c")
set_target_properties(sdpa_driver_stub PROPERTIES
  OUTPUT_NAME cuda SOVERSION 1 LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/stubs")
