#include <algorithm>

#include "kernels/cuda/common/launch.h"
#include "kernels/cuda/efficient/backward.h"
#include "kernels/cuda/efficient/schedule.h"

namespace sdpa::kernels::cuda::efficient {
namespace {

// Four warps where two such blocks fit on a multiprocessor, and otherwise as many as fit, if any.
GradientTiling tiling_of(const Geometry& g, const DeviceProperties& device, bool by_key,
                         bool tall) {
  const Problem& p = g.p;
  const int warp_rows = (tall ? 2 : 1) * kTileRows;
  const auto bytes = [&](int warps) {
    return (warps * warp_rows + kGradientStages * gradient_step(size_of(p.dtype()))) *
           g.pair_pitch();
  };
  const int rows = by_key ? p.seq_kv : p.seq_q * p.group();
  int warps =
      std::min(resident_blocks(device, bytes(4), 4) > 1 ? 4 : kMaxWarps, ceil_div(rows, warp_rows));
  while (warps > 0 && bytes(warps) > device.shared_per_block) --warps;
  if (warps == 0) return {};
  const int tiles = ceil_div(rows, warps * warp_rows);
  const int slices =
      ceil_div(std::max(p.head_dim, by_key ? p.head_dim_v : 0), gradient_columns(by_key, tall));
  return {.tall = tall,
          .warps = warps,
          .tiles = tiles,
          .slices = slices,
          .shared_bytes = bytes(warps),
          .blocks = std::int64_t{p.batch} * p.kv_heads * tiles * slices};
}

// Tall tiles need all of the columns at once, most of a multiprocessor's warps, and enough blocks.
bool repays_tall(const GradientTiling& tall, const DeviceProperties& device) {
  if (tall.slices != 1 || tall.warps < 4) return false;
  const int resident = resident_blocks(device, tall.shared_bytes, tall.warps);
  return resident * tall.warps >= 6 &&
         tall.blocks >= std::int64_t{resident} * device.multiprocessors;
}

}  // namespace

GradientTiling plan_gradients(const Geometry& geometry, const DeviceProperties& device,
                              bool by_key) {
  refuse_if(geometry.p.page_size > 0, "a paged cache has no backward pass");
  const Problem& p = geometry.p;
  const bool plain = size_of(p.dtype()) == 2 && !p.mask && p.dropout == 0 && p.softcap == 0 &&
                     !p.alibi_slopes && (by_key || !geometry.rules.has_gap());
  GradientTiling tiling = tiling_of(geometry, device, by_key, true);
  if (!plain || !repays_tall(tiling, device)) {
    tiling = tiling_of(geometry, device, by_key, false);
  }
  refuse_if(tiling.warps == 0,
            "no backward tile of these head dimensions fits in this GPU's shared memory");
  checked_blocks(tiling.blocks);
  return tiling;
}

}  // namespace sdpa::kernels::cuda::efficient
