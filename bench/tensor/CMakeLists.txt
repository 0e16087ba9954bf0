sdpa_library(sdpa_tensor PUBLIC sdpa_base PRIVATE Boost::headers)
if(NOT SDPA_SANITIZE)  # at -O2, GCC 12 leaves the loops over elements scalar
  target_compile_options(sdpa_tensor PRIVATE -O3)
endif()
