# Options, the language, and where the build puts its files.
set(SDPA_CUDA ON CACHE STRING
  "ON: as the variable SDPA_CUDA says; a toolkit's version; none: the CUDA device alone; OFF: not even that")
if(SDPA_CUDA MATCHES "^(OFF|off|NO|FALSE|0)$" OR (SDPA_CUDA STREQUAL ON AND "$ENV{SDPA_CUDA}" STREQUAL off))
  set(SDPA_CUDA_IS_OFF ON)
endif()
option(SDPA_TESTS "Define the tests; the targets `tests` and `unit_tests` build them" ON)
option(SDPA_WHEEL "Build for a wheel: no examples, and no line numbers in CUDA kernels" OFF)
option(SDPA_SANITIZE "Build with Clang's ASan and UBSan" OFF)

# Keep in step with tools/lib/paths.sh.
if(DEFINED ENV{SDPA_DEPS})
  set(default_deps "$ENV{SDPA_DEPS}")
elseif(DEFINED ENV{XDG_CACHE_HOME})
  set(default_deps "$ENV{XDG_CACHE_HOME}/sdpa-bench")
else()
  set(default_deps "$ENV{HOME}/.cache/sdpa-bench")
endif()
set(SDPA_DEPS "${default_deps}" CACHE PATH "Where tools/setup puts what Debian lacks")

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_CUDA_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_BUILD_RPATH_USE_ORIGIN ON)
add_compile_options("$<$<COMPILE_LANGUAGE:C,CXX>:-Wall;-Wextra;-Werror=switch;-Wno-missing-field-initializers>")
if(CMAKE_SYSTEM_PROCESSOR STREQUAL "aarch64")
  add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:-Wno-psabi>")  # notes on mixing with code from g++ 9
endif()

if(SDPA_SANITIZE)
  set(CMAKE_CXX_FLAGS_RELEASE "-O0 -gline-tables-only")  # optimising takes longer than the tests do
  add_compile_options(-fsanitize=address,undefined -fno-sanitize-recover=all
                      -Wno-deprecated-declarations)  # of libstdc++ 12's own stable_sort
  add_link_options(-fsanitize=address,undefined)
endif()

find_program(CCACHE ccache)
if(CCACHE)
  foreach(language C CXX CUDA)
    set(CMAKE_${language}_COMPILER_LAUNCHER env "CCACHE_BASEDIR=${PROJECT_SOURCE_DIR}" "${CCACHE}")
  endforeach()
endif()

# The program finds all else relative to itself, so the build can be moved.
set(SDPA_BIN_DIR "${PROJECT_BINARY_DIR}/bin")
set(SDPA_LIB_DIR "${PROJECT_BINARY_DIR}/lib/sdpa-bench")
