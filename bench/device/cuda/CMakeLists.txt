set(own_cupti "${SDPA_DEPS}/cupti/nvidia/cuda_cupti/lib")
set(own_cupti_file "${own_cupti}/libcupti.so.12")
if(SDPA_WHEEL AND NOT SDPA_HAVE_CUDA)  # it may be for another machine
  set(own_cupti_file "")
endif()
set(toolkit_version 0)
set(library_folders "${own_cupti}")
if(SDPA_HAVE_CUDA)
  math(EXPR toolkit_version "1000 * ${CUDAToolkit_VERSION_MAJOR} + 10 * ${CUDAToolkit_VERSION_MINOR}")
  cmake_path(GET CUDA_cublas_LIBRARY PARENT_PATH cublas_folder)
  list(PREPEND library_folders "${CUDAToolkit_LIBRARY_DIR}" "${cublas_folder}"
    "${CUDAToolkit_BIN_DIR}/../extras/CUPTI/lib64")
endif()

# The parts that need no driver.
add_library(sdpa_cuda_logic STATIC attribution.cpp cupti.cpp library.cpp metrics.cpp monitor.cpp toolkit.cpp)
target_link_libraries(sdpa_cuda_logic PUBLIC sdpa_device sdpa_driver_headers)
set_property(SOURCE toolkit.cpp PROPERTY COMPILE_DEFINITIONS SDPA_TOOLKIT_VERSION=${toolkit_version}
  "SDPA_NO_TOOLKIT=\"${SDPA_NO_TOOLKIT}\"" "SDPA_OWN_CUPTI=\"${own_cupti_file}\""
  SDPA_WHEEL=$<BOOL:${SDPA_WHEEL}>)

sdpa_module(sdpa_cuda_device devices/cuda
  SOURCES activity.cpp clock_watch.cpp counters.cpp cuda_device.cpp gpu.cpp graph.cpp peaks.cpp stopwatch.cpp
  LIBRARIES sdpa_driver_stub sdpa_cuda_logic Boost::headers)
sdpa_embed(sdpa_cuda_device device_kernels kernels.ptx)

# Where CUPTI and cuBLAS are looked for, after LD_LIBRARY_PATH.
set_property(TARGET sdpa_cuda_device APPEND PROPERTY INSTALL_RPATH ${library_folders})
set_property(TARGET sdpa_cuda_logic PROPERTY SDPA_LIBRARY_FOLDERS ${library_folders})
