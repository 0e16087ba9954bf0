# `cmake --install` and CPack. The tree has the layout of the build, and can be moved.
#
#   program     all of ours, and oneDNN
#   dlpack      the header that ours includes; the .deb depends on Debian's
#   libraries   the system's libraries that ours need; only in the archive, or when asked for
include(CMakePackageConfigHelpers)
set(CMAKE_INSTALL_DEFAULT_COMPONENT_NAME program)

foreach(pair "sdpa-bench;bin" "sdpa-worker;lib/sdpa-bench")
  list(GET pair 0 target)
  if(TARGET ${target})
    sdpa_install(${pair})
  endif()
endforeach()

install(DIRECTORY python/ DESTINATION lib/sdpa-bench/python FILES_MATCHING PATTERN *.py PATTERN *.json
  PATTERN __pycache__ EXCLUDE REGEX "/python/sdpa_bench/tools$" EXCLUDE)
install(DIRECTORY configs DESTINATION share/sdpa-bench)
install(DIRECTORY docs/ DESTINATION share/doc/sdpa-bench)
install(FILES tools/completion.sh DESTINATION share/bash-completion/completions RENAME sdpa-bench)

install(DIRECTORY kernels/include/ DESTINATION include)
install(FILES "${DLPACK_INCLUDE_DIR}/dlpack/dlpack.h" DESTINATION include/dlpack COMPONENT dlpack)
write_basic_package_version_file(sdpa-bench-config-version.cmake
  COMPATIBILITY AnyNewerVersion ARCH_INDEPENDENT)
install(FILES cmake/sdpa-bench-config.cmake "${PROJECT_BINARY_DIR}/sdpa-bench-config-version.cmake"
  DESTINATION lib/cmake/sdpa-bench)

# Left to the host: glibc, the compiler's runtime and NVIDIA's libraries. oneDNN's are there already.
if(NOT CMAKE_CROSSCOMPILING)
  install(RUNTIME_DEPENDENCY_SET libraries
    PRE_EXCLUDE_REGEXES "^ld-linux" "^lib(c|m|mvec|dl|rt|pthread|gcc_s|stdc..|gomp|dnnl)\\.so"
                        "^lib(cuda|cudart|cublas|cudnn|cupti|nv)"
    DESTINATION lib/sdpa-bench/runtime COMPONENT libraries EXCLUDE_FROM_ALL)
endif()

set(CPACK_GENERATOR TGZ DEB)
set(CPACK_PACKAGE_CONTACT "sdpa-bench maintainers")
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "Benchmarks, verifies and FLOP-profiles attention backends")
set(CPACK_PACKAGE_FILE_NAME "sdpa-bench-${PROJECT_VERSION}-${CMAKE_SYSTEM_PROCESSOR}")
set(CPACK_PACKAGE_DIRECTORY "${PROJECT_BINARY_DIR}/packages")
set(CPACK_PROJECT_CONFIG_FILE "${PROJECT_SOURCE_DIR}/cmake/Package.cmake")
if(SDPA_HAVE_CUDA_DEVICE)
  # dpkg-shlibdeps wants to find the driver, which the package must not depend on.
  set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS_PRIVATE_DIRS "${PROJECT_BINARY_DIR}/stubs")
endif()
set(CPACK_VERBATIM_VARIABLES ON)
include(CPack)
