// The `math` plan in cuDNN's place. It tests how a case is restated for cuDNN, and not cuDNN.
#include "kernels/cuda/cudnn/form.h"
#include "kernels/cuda/cudnn/library.h"
#include "kernels/cuda/math/plan.h"

namespace sdpa::kernels::cuda::cudnn {

void open_library() {}

// As cuDNN would, it knows the band only by diagonal_band.
std::unique_ptr<Plan> library_plan(const Problem& problem) {
  Problem p = problem;
  const DiagonalBand band = diagonal_band(p);
  const bool causal = band.right == 0;
  if (p.mask.dtype == DType::boolean || p.chunk != 0 || p.prefix != 0 ||
      (band.bottom_right && (p.mask || p.dropout != 0 || p.alibi_slopes)) ||
      (p.alibi_slopes && !causal) || (p.pass != SDPA_PASS_FORWARD && !p.lse)) {
    throw std::logic_error("cuDNN would refuse this form");
  }
  p.causal = SDPA_CAUSAL_NONE;
  p.window = static_cast<int>(band.left.value_or(0));
  p.window_left = p.window - 1;
  p.window_right = static_cast<int>(band.right.value_or(-1));
  if (band && !band.bottom_right && (p.seq_q != p.seq_kv || p.lengths)) {
    if (!causal) throw std::logic_error("`math` has no top-left window without causality");
    p.causal = SDPA_CAUSAL_TOP_LEFT;
  }
  return math::make_plan(p);
}

}  // namespace sdpa::kernels::cuda::cudnn
