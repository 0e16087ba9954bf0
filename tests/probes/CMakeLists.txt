# What tools/gpu-check runs before any backend, in lib/sdpa-bench/probes. They need only the toolkit.
if(NOT SDPA_HAVE_CUDA)
  return()
endif()

sdpa_module(probe_timer probes/known_kernel SOURCES known_kernel.cu LIBRARIES sdpa_cuda_common)
sdpa_kernels_from(probe_timer 75)

add_library(probe_ampere OBJECT ampere.cu)
target_link_libraries(probe_ampere PUBLIC sdpa_cuda_common)
sdpa_kernels_from(probe_ampere 80)

add_library(probe_hopper OBJECT barriers.cu tma.cu wgmma.cu
  "${PROJECT_SOURCE_DIR}/kernels/cuda/flash/tensor_map.cpp")
target_link_libraries(probe_hopper PUBLIC sdpa_cuda_common Boost::headers ${CMAKE_DL_LIBS})
target_compile_options(probe_hopper PRIVATE -Wno-psabi)
sdpa_batch(probe_hopper barriers.cu tma.cu wgmma.cu)
sdpa_kernels_from(probe_hopper 90a)

add_executable(probe_wrappers main.cpp scalar.cu)
target_link_libraries(probe_wrappers PRIVATE probe_ampere probe_hopper)
set_target_properties(probe_wrappers PROPERTIES
  OUTPUT_NAME wrappers RUNTIME_OUTPUT_DIRECTORY "${SDPA_LIB_DIR}/probes")
sdpa_kernels_from(probe_wrappers 75 80)

set_target_properties(probe_timer probe_ampere probe_hopper probe_wrappers PROPERTIES EXCLUDE_FROM_ALL ON)
add_custom_target(probes DEPENDS probe_timer probe_wrappers)
add_dependencies(tests probes)
