find_package(hwy REQUIRED)

# The backend's own objects, but for those that need the plugin's host or the AMX path.
sdpa_unit_test(cpu_flash_test
  SOURCES "$<FILTER:$<TARGET_OBJECTS:sdpa_cpu_flash>,EXCLUDE,/(backend|paths)\\.cpp\\.o$>"
  LIBRARIES sdpa_cpu_common hwy::hwy)
