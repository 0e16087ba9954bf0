# The examples, as lib/sdpa-bench/examples/*.so. Each also builds alone: see its first lines.
sdpa_module(example_c examples/c SOURCES c/attention.c LIBRARIES m)

if(SDPA_HAVE_CUDA)
  sdpa_module(example_cuda examples/cuda SOURCES cuda/attention.cu)
  sdpa_kernels_from(example_cuda 75)
endif()

find_package(OpenCL QUIET)
if(OpenCL_FOUND)
  sdpa_module(example_opencl examples/opencl SOURCES opencl/attention.c LIBRARIES OpenCL::OpenCL)
endif()
