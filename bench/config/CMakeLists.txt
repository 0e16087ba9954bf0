find_package(yaml-cpp REQUIRED)
pkg_check_modules(re2 REQUIRED IMPORTED_TARGET re2)
file(GLOB readers CONFIGURE_DEPENDS models/*.cpp)
# yaml-cpp 0.8 put its target in a namespace.
sdpa_library(sdpa_config SOURCES ${readers}
  PUBLIC sdpa_results
  PRIVATE $<IF:$<TARGET_EXISTS:yaml-cpp::yaml-cpp>,yaml-cpp::yaml-cpp,yaml-cpp> PkgConfig::re2)
sdpa_embed(sdpa_config model_presets models.yaml)
sdpa_embed(sdpa_config model_types models/types.yaml)
sdpa_embed(sdpa_config hard_cases hard_cases.yaml)
sdpa_embed(sdpa_config backend_catalog "${PROJECT_SOURCE_DIR}/python/sdpa_bench/backends/catalog.json")
