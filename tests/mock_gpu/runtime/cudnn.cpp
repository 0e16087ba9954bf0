// The `math` plan in cuDNN's place. It tests how a case is restated for cuDNN, and not cuDNN.
#include "kernels/cuda/cudnn/library.h"
#include "kernels/cuda/math/plan.h"

namespace sdpa::kernels::cuda::cudnn {

void open_library() {}

std::unique_ptr<Plan> library_plan(const Problem& p) {
  const bool shifted = p.causal == SDPA_CAUSAL_BOTTOM_RIGHT;
  if (p.mask.dtype == DType::boolean || (shifted && (p.mask || p.dropout != 0)) ||
      (p.pass != SDPA_PASS_FORWARD && !p.lse)) {
    throw std::logic_error("cuDNN would refuse this form");
  }
  return math::make_plan(p);
}

}  // namespace sdpa::kernels::cuda::cudnn
