find_package(Eigen3 REQUIRED NO_MODULE)
sdpa_library(sdpa_verify PUBLIC sdpa_results PRIVATE Eigen3::Eigen)
if(NOT SDPA_SANITIZE)  # at -O2, GCC 12 leaves the loops over elements scalar
  target_compile_options(sdpa_verify PRIVATE -O3)
endif()
