# Apart, since the tests need them where there is no cuDNN.
add_library(sdpa_cudnn_kernels STATIC EXCLUDE_FROM_ALL bias.cu widen.cu)
target_link_libraries(sdpa_cudnn_kernels PUBLIC sdpa_cuda_common)
sdpa_batch(sdpa_cudnn_kernels bias.cu widen.cu)
sdpa_kernels_from(sdpa_cudnn_kernels 80)

# cmake/Cuda.cmake has looked for a cuDNN that suits the toolkit.
set(frontend "${SDPA_DEPS}/cuda/include")
file(GLOB found CONFIGURE_DEPENDS "${frontend}/cudnn_frontend.h")
if(NOT (TOOLKIT_cudnn_library AND found AND TARGET CUDA::nvrtc))
  sdpa_missing_backend(cuda cudnn "built without NVRTC and cuDNN 9.14 or later for CUDA \
${CUDAToolkit_VERSION_MAJOR}: run tools/build on this host, or name cuDNN's folder in CUDNN_PATH")
  return()
endif()

# Apart, so that the tests of its plans do not compile the frontend again.
add_library(sdpa_cudnn_graph STATIC form.cpp graph.cpp)
# cuDNN opens NVRTC and cuBLASLt by name, and may not lie beside them, so they are loaded with it.
set(CMAKE_LINK_LIBRARY_USING_needed "LINKER:--push-state,--no-as-needed" "<LINK_ITEM>" "LINKER:--pop-state"
  CACHE INTERNAL "")
set(CMAKE_LINK_LIBRARY_USING_needed_SUPPORTED ON CACHE INTERNAL "")
target_link_libraries(sdpa_cudnn_graph PUBLIC sdpa_plugin "${TOOLKIT_cudnn_library}" CUDA::cudart
  "$<LINK_LIBRARY:needed,CUDA::nvrtc,CUDA::cublasLt>")
target_include_directories(sdpa_cudnn_graph SYSTEM PUBLIC "${TOOLKIT_cudnn_include}" PRIVATE "${frontend}")
set_source_files_properties(graph.cpp PROPERTIES
  COMPILE_OPTIONS -O0 COMPILE_DEFINITIONS CUDNN_FRONTEND_SKIP_JSON_LIB)

sdpa_backend(cuda cudnn SOURCES cudnn.cpp library.cpp LIBRARIES sdpa_cudnn_graph sdpa_cudnn_kernels)
