find_package(OpenSSL REQUIRED COMPONENTS Crypto)
sdpa_library(sdpa_tensor
  PUBLIC fmt::fmt nlohmann_json::nlohmann_json Threads::Threads
  PRIVATE OpenSSL::Crypto Boost::headers ${CMAKE_DL_LIBS})
if(NOT SDPA_SANITIZE)  # at -O2, GCC 12 leaves the loops over elements scalar
  target_compile_options(sdpa_tensor PRIVATE -O3)
endif()
