// What the forward kernel is given.
#pragma once

#include "kernels/cuda/common/dropout.cuh"
#include "kernels/cuda/flash/packed_mask.h"
#include "kernels/cuda/flash/schedule.h"
#include "kernels/cuda/flash/softcap.cuh"
#include "kernels/cuda/flash/tensor_map.h"

namespace sdpa::kernels::cuda::hopper {

struct ForwardParams {
  CUtensorMap q, k, v, out;  // boxes of a warpgroup's rows, `box_keys` keys, a warp's rows
  Problem problem;
  KeyRules rules;
  int box_keys = 0;  // a step's, a block's half of them, or as many as always lie in one page

  // A tile of `order` is a cluster's: `cluster` consecutive row tiles that see the same keys.
  Order order;
  int cluster = 1;   // 1 or 2
  int clusters = 0;  // in the grid
  int last_row = 0;  // where a head's last tile starts
  // For a ragged batch: the row tiles of head 0, which stand for the ranks of `order`.
  const RowTile* ragged = nullptr;
  // Counts the tiles that blocks draw, and is 0 again when the kernel ends. Where it is null,
  // blocks stride over the tiles.
  unsigned* drawn = nullptr;

  Softcap softcap;
  bool gain_in_softmax = true;  // softcap.gain() is positive, and no additive mask follows it
  float slope_factor = 1;       // brings ALiBi to the unit of what the softmax is given
  PackedMask mask;
  Dropout dropout;

  // Block `rank` of a cluster's part of tile `index`, where tiles have `rows` rows.
  SDPA_HOST_DEVICE RowTile tile(int index, int rank, int rows) const {
    const Order::Place place = order.place(index);
    if (ragged != nullptr) {
      RowTile listed = ragged[place.rank];
      listed.head = place.head;
      return listed;
    }
    return {place.head / problem.heads,
            place.head % problem.heads,
            last_row - (place.rank * cluster + rank) * rows,
            {problem.seq_q, problem.seq_kv}};
  }
};

}  // namespace sdpa::kernels::cuda::hopper
