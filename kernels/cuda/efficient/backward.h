// The backward pass.
#pragma once

#include "kernels/cuda/common/runtime.h"
#include "kernels/cuda/efficient/geometry.h"

namespace sdpa::kernels::cuda::efficient {

// What a warp holds of the gradients: 256 columns of 16 rows, or in a `tall` tile 128 of 32 rows,
// which halves the shared-memory reads for each product. By key, dK and dV each have half of them.
// Tall tiles leave no registers for fp32, masks, dropout, a softcap, ALiBi or dQ's jump over the
// gap after a prefix.
SDPA_HOST_DEVICE constexpr int gradient_columns(bool by_key, bool tall) {
  return 256 / (by_key ? 2 : 1) / (tall ? 2 : 1);
}
// The rows of the other side in a step.
SDPA_HOST_DEVICE constexpr int gradient_step(int element_bytes) { return 64 / element_bytes; }
inline constexpr int kGradientStages = 2;

// A launch for dK and dV, whose blocks own keys, or for dQ, whose blocks own packed rows.
struct GradientTiling {
  bool tall = false;
  int warps = 0;
  int tiles = 0;   // of a key head's rows
  int slices = 0;  // of the columns
  int shared_bytes = 0;
  std::int64_t blocks = 0;
};

// Throws a Refusal for what the kernels cannot do.
GradientTiling plan_gradients(const Geometry& geometry, const DeviceProperties& device,
                              bool by_key);

class Backward {
 public:
  // `lse_residue` is null, or what RowFinisher wrote.
  Backward(const Geometry& geometry, const DeviceProperties& device, const float* lse_residue);

  void run(const SdpaCall& call) const;

 private:
  Geometry geometry_;
  GradientTiling by_key_, by_query_;
  const float* lse_residue_;
  DeviceBuffer facts_;
};

}  // namespace sdpa::kernels::cuda::efficient
