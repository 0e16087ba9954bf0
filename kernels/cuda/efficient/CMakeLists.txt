# `flash` links the kernels too.
file(GLOB sources CONFIGURE_DEPENDS *.cu *.cpp)
list(FILTER sources EXCLUDE REGEX "/backend\\.cpp$")
add_library(sdpa_cuda_efficient STATIC ${sources})
target_link_libraries(sdpa_cuda_efficient PUBLIC sdpa_cuda_common PRIVATE fmt::fmt)
sdpa_batch(sdpa_cuda_efficient forward_quantised.cu mask_ranges.cu merge.cu plan.cu)
sdpa_kernels_from(sdpa_cuda_efficient 80)
sdpa_forbid_spills(sdpa_cuda_efficient)

sdpa_backend(cuda efficient SOURCES backend.cpp LIBRARIES sdpa_cuda_efficient)
