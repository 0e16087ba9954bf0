find_package(hwy REQUIRED)

# The backend's own objects, but for those that need the plugin's host. AMX is on its model.
set(objects "$<FILTER:$<TARGET_OBJECTS:sdpa_cpu_flash>,EXCLUDE,/(backend|paths)\\.cpp\\.o$>")
if(CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
  list(APPEND objects "$<TARGET_OBJECTS:amx_model>")
endif()
sdpa_unit_test(cpu_flash_test SOURCES ${objects} LIBRARIES sdpa_cpu_common hwy::hwy)
