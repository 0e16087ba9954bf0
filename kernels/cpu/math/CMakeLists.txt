pkg_check_modules(OPENBLAS REQUIRED IMPORTED_TARGET openblas)
set(blas PkgConfig::OPENBLAS)
if(SDPA_ISOLATED)
  find_library(OPENBLAS_ARCHIVE libopenblas.a HINTS ${OPENBLAS_LIBRARY_DIRS} REQUIRED)
  set(blas "${OPENBLAS_ARCHIVE}")
endif()

sdpa_backend(cpu math SOURCES columns.cpp math.cpp rows.cpp slice.cpp
             LIBRARIES sdpa_cpu_common ${blas})
target_include_directories(cpu_math SYSTEM PRIVATE ${OPENBLAS_INCLUDE_DIRS})
set_source_files_properties(rows.cpp PROPERTIES
  COMPILE_OPTIONS "-fopenmp-simd;-fno-math-errno;-fno-trapping-math")
