# Stand-ins for the toolkit's libraries, under which the built CUDA backends run. See runtime.h.
pkg_check_modules(OPENBLAS REQUIRED IMPORTED_TARGET openblas)
pkg_check_modules(DECOMPRESSORS REQUIRED IMPORTED_TARGET liblz4 libzstd)

# NVIDIA's libraries give their symbols the version of their own name.
function(toolkit_library name)
  set(script "${CMAKE_CURRENT_BINARY_DIR}/${name}.map")
  file(CONFIGURE OUTPUT "${script}"
    CONTENT "lib${name}.so.${CUDAToolkit_VERSION_MAJOR} { global: cu*; __cuda*; local: *; };\n")
  mock_library(mock_${name} ${name} ${CUDAToolkit_VERSION_MAJOR} ${ARGN})
  target_link_libraries(mock_${name} PUBLIC mock_cuda PRIVATE CUDA::toolkit)
  target_link_options(mock_${name} PRIVATE "LINKER:--version-script=${script}")
endfunction()

toolkit_library(cudart fat_binary.cpp launch.cpp runtime.cpp)
target_link_libraries(mock_cudart PRIVATE sdpa_ptx PkgConfig::DECOMPRESSORS Boost::headers)
toolkit_library(cublas cublas.cpp)
target_link_libraries(mock_cublas PRIVATE PkgConfig::OPENBLAS)
target_compile_options(mock_cublas PRIVATE -O2)

# The `cudnn` backend but for the library, which needs a real driver.
set(cudnn "${PROJECT_SOURCE_DIR}/kernels/cuda/cudnn")
sdpa_module(cuda_cudnn_on_math tests/mock_gpu/cudnn_on_math
  SOURCES cudnn.cpp ${cudnn}/cudnn.cpp ${cudnn}/form.cpp LIBRARIES sdpa_cudnn_kernels sdpa_cuda_math)
set_target_properties(cuda_cudnn_on_math PROPERTIES EXCLUDE_FROM_ALL ON)
add_dependencies(mock_gpu cuda_cudnn_on_math)
