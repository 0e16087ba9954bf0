add_library(sdpa_abi INTERFACE)
target_include_directories(sdpa_abi INTERFACE include "${PROJECT_SOURCE_DIR}")
target_include_directories(sdpa_abi SYSTEM INTERFACE "${DLPACK_INCLUDE_DIR}")

# All that a plugin's author needs, in one place.
configure_file(include/sdpa_bench/backend.h "${PROJECT_BINARY_DIR}/include/sdpa_bench/backend.h" COPYONLY)
configure_file("${DLPACK_INCLUDE_DIR}/dlpack/dlpack.h" "${PROJECT_BINARY_DIR}/include/dlpack/dlpack.h" COPYONLY)

add_subdirectory(common)
add_subdirectory(call)
sdpa_add_subdirectories(cpu/*)
if(SDPA_HAVE_CUDA)
  include("${PROJECT_SOURCE_DIR}/cmake/Kernels.cmake")
  sdpa_add_subdirectories(cuda/*)
endif()
