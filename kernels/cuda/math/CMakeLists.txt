# Apart, since the tests put its plan in cuDNN's place. Level 80 converts bf16 in hardware.
add_library(sdpa_cuda_math STATIC blas.cpp copy.cu plan.cpp softmax.cu)
target_link_libraries(sdpa_cuda_math PUBLIC sdpa_cuda_common CUDA::cublas)
sdpa_batch(sdpa_cuda_math copy.cu softmax.cu)
sdpa_kernels_from(sdpa_cuda_math 75 80)

sdpa_backend(cuda math SOURCES math.cpp LIBRARIES sdpa_cuda_math)
