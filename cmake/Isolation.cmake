# Our modules are loaded into Python processes, which hold a libstdc++, a fmt and a BLAS of their own.
# An isolated module has private copies of those three, and exports no C++ name. That is needed where
# ours may be newer than that process's: in a wheel, and with conda-forge's toolchain.
set(isolated OFF)
if(SDPA_WHEEL OR CMAKE_CXX_COMPILER MATCHES "/toolchain/bin/")
  set(isolated ON)
endif()
option(SDPA_ISOLATED "Give each installed module its own libstdc++, fmt and OpenBLAS" ${isolated})

if(SDPA_ISOLATED)
  target_compile_definitions(fmt::fmt INTERFACE FMT_HEADER_ONLY)
  file(CONFIGURE OUTPUT isolated.map CONTENT "{ local: _Z*; };\n")
endif()

function(sdpa_isolate target)
  if(SDPA_ISOLATED)
    target_link_options(${target} PRIVATE -static-libstdc++ LINKER:--exclude-libs,ALL LINKER:-Bsymbolic
      "LINKER:--version-script=${PROJECT_BINARY_DIR}/isolated.map")
  endif()
endfunction()
