find_package(hwy REQUIRED)

# All but the AMX path, which the tests replace with a model.
add_library(sdpa_cpu_flash OBJECT backend.cpp choosers.cpp mask_survey.cpp paths.cpp schedule.cpp
            paths/portable.cpp)
target_link_libraries(sdpa_cpu_flash PUBLIC sdpa_cpu_common hwy::hwy)
if(CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
  target_sources(sdpa_cpu_flash PRIVATE paths/avx2.cpp paths/avx512.cpp paths/avx512_bf16.cpp)
  set(amx paths/amx.cpp paths/amx_backward.cpp tiles_usable.cpp)
endif()

sdpa_backend(cpu flash SOURCES ${amx} LIBRARIES sdpa_cpu_flash)
