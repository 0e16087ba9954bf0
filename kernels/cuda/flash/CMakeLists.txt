file(GLOB sources CONFIGURE_DEPENDS *.cpp *.cu)

sdpa_backend(cuda flash SOURCES ${sources} LIBRARIES sdpa_cuda_efficient fmt::fmt Boost::headers)

# The same with more variants, for tools/hopper.
sdpa_module(cuda_flash_tuning tuning/flash
  SOURCES ${sources} LIBRARIES sdpa_plugin sdpa_cuda_efficient fmt::fmt Boost::headers)
target_compile_definitions(cuda_flash_tuning PRIVATE SDPA_FLASH_TUNING)
set_target_properties(cuda_flash_tuning PROPERTIES EXCLUDE_FROM_ALL ON)

foreach(target IN ITEMS cuda_flash cuda_flash_tuning)
  sdpa_batch(${target} dispatch.cu packed_mask.cu plans.cu)
  sdpa_kernels_from(${target} 90a)
  sdpa_forbid_spills(${target})
  target_compile_options(${target} PRIVATE -Wno-psabi)
  target_link_libraries(${target} PRIVATE ${CMAKE_DL_LIBS})
endforeach()
