#include "kernels/cuda/efficient/forward.cuh"

namespace sdpa::kernels::cuda::efficient {

template ForwardKernel forward_kernel<Codes>(const Variant&);

}  // namespace sdpa::kernels::cuda::efficient
