// Turns the e4m3 output of a form that has one into the case's.
#pragma once

#include <cuda_runtime.h>

#include "kernels/cuda/cudnn/form.h"

namespace sdpa::kernels::cuda::cudnn {

void widen_output(const Problem& p, const Form& form, cudaStream_t stream);

}  // namespace sdpa::kernels::cuda::cudnn
