find_package(OpenSSL REQUIRED COMPONENTS Crypto)
pkg_check_modules(utf8proc REQUIRED IMPORTED_TARGET libutf8proc)
sdpa_library(sdpa_base
  PUBLIC fmt::fmt nlohmann_json::nlohmann_json Threads::Threads
  PRIVATE OpenSSL::Crypto PkgConfig::utf8proc Boost::headers ${CMAKE_DL_LIBS})
