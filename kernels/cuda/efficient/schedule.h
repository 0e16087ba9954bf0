// How the forward pass is cut into launches, blocks and warps. It follows from the shape and the
// device's properties alone.
#pragma once

#include <algorithm>
#include <array>
#include <string>
#include <vector>

#include "kernels/cuda/common/runtime.h"
#include "kernels/cuda/efficient/geometry.h"
#include "kernels/cuda/efficient/tuning.h"

namespace sdpa::kernels::cuda::efficient {

// What a kernel is compiled for: the part of the work that one warp holds in registers.
struct Variant {
  int columns;    // of the output, at most
  int keys;       // in a step
  int row_tiles;  // of 16 packed rows
  // For short queries: a block's warps also divide each step's keys, and merge at the end.
  bool divides_keys;
  // Both head dimensions are exactly `columns`, and there is no mask, softcap, ALiBi, dropout
  // or gap after a prefix.
  bool unrolled = false;

  bool operator==(const Variant&) const = default;
};

// Of each kind but the unrolled, the first with enough columns is used. The widest also serves up
// to twice its columns, with two warps side by side.
template <int ElementBytes>
inline constexpr auto kVariants = std::to_array<Variant>({{64, 64, 2, false},
                                                          {128, 32, 2, false},
                                                          {256, 32, 1, false},
                                                          {64, 32, 1, true},
                                                          {128, 16, 1, true},
                                                          {256, 16, 1, true},
                                                          {64, 64, 2, false, true},
                                                          {128, 64, 2, false, true}});
template <>
inline constexpr auto kVariants<4> = std::to_array<Variant>(
    {{64, 32, 2, false}, {128, 32, 1, false}, {128, 16, 1, true}, {256, 16, 1, true}});
// For every format of a quantised cache and every type of Q. Long queries take them too.
inline constexpr auto kQuantisedVariants =
    std::to_array<Variant>({{128, 32, 1, true}, {256, 16, 1, true}});

inline constexpr int kMaxWarps = 8;
inline constexpr int kFewestUnrolledWarps = 4;
inline constexpr int kUnrolledStages = 2;
inline constexpr int kMaxValueDim = 512;
inline constexpr int kMaxStages = 3;

// Blocks on a multiprocessor. The registers hold 8 warps of any kernel.
inline int resident_blocks(const DeviceProperties& device, int shared_bytes, int warps) {
  constexpr int kReserved = 1024;  // by the driver, for each block
  return std::min(device.shared_per_multiprocessor / (shared_bytes + kReserved), kMaxWarps / warps);
}

// A block. Shared memory holds its queries, then a ring of `stages` steps of keys and values, then
// the scores that warps side by side exchange.
struct Tiling {
  Variant variant{};
  int row_warps = 1, key_warps = 1, value_warps = 1;
  int stages = 2;
  int exchange_offset = 0;
  int shared_bytes = 0;
  bool alone = false;  // keys are split for one block on a multiprocessor, though more would fit

  SDPA_HOST_DEVICE int rows() const { return row_warps * variant.row_tiles * kTileRows; }
  SDPA_HOST_DEVICE int keys() const { return key_warps * variant.keys; }
  SDPA_HOST_DEVICE int warps() const { return row_warps * key_warps * value_warps; }
};

// A row of a warp's unnormalised output in shared memory: floats, then its RowTotal.
SDPA_HOST_DEVICE inline int partial_pitch(const RowShape& value_shape) {
  return 4 * value_shape.padded_dim + 32;
}

// The size of a tile of the unrolled kernel in shared memory.
SDPA_HOST_DEVICE constexpr int staggered_bytes(int rows, int row_bytes) {
  return rows * row_bytes + 8 * kRowSpare;
}

// What one block does, for one key head: a tile of packed rows over one of `splits` shares of the
// keys that they see.
struct alignas(16) Work {
  int batch = 0, kv_head = 0, first_row = 0;
  int seq_q = 0, seq_kv = 0;
  int split = 0, splits = 1;
  int first_slot = 0;  // the tile's partial results are in `splits` slots from this one

  SDPA_HOST_DEVICE Lengths lengths() const { return {seq_q, seq_kv}; }

  // This block's whole steps of `keys`, the first of which starts at a multiple of 16.
  SDPA_HOST_DEVICE KeyRange share_of(const KeyRange& keys, int step) const {
    if (keys.end <= keys.begin) return {};
    const int begin = keys.begin / 16 * 16;
    if (splits == 1) return {begin, keys.end};
    const int steps = ceil_div(keys.end - begin, step);
    const int each = steps / splits;
    const int longer = steps % splits;
    const auto border = [&](int index) {
      const int key = begin + (index * each + (index < longer ? index : longer)) * step;
      return key < keys.end ? key : keys.end;
    };
    return {border(split), border(split + 1)};
  }
};

// From a block's index to its Work.
struct Schedule {
  const Work* list = nullptr;  // of a ragged batch; otherwise the rest of the fields count
  Divisor splits, kv_heads;
  int tiles = 1;    // of rows, in a head
  int heads = 1;    // key heads, over the batch
  int section = 1;  // heads whose keys fit in L2 together
  Divisor section_tiles;

  // A section's last rows come first, since causal ones have the most keys.
  SDPA_HOST_DEVICE Work work(int block, const Problem& p, int tile_rows) const {
    if (list != nullptr) return list[block];
    const int unsplit = splits.quotient(block);
    const int first_head = section_tiles.quotient(unsplit) * section;
    const int within = section_tiles.remainder(unsplit);
    const int width = heads - first_head < section ? heads - first_head : section;
    const int head = first_head + within % width;
    return {.batch = kv_heads.quotient(head),
            .kv_head = kv_heads.remainder(head),
            .first_row = (tiles - 1 - within / width) * tile_rows,
            .seq_q = p.seq_q,
            .seq_kv = p.seq_kv,
            .split = splits.remainder(block),
            .splits = splits.value(),
            .first_slot = unsplit * splits.value()};
  }
};

// Who adds up the splits of a tile.
enum class Merge : std::uint8_t { nobody, last_block, second_kernel };

struct ForwardLaunch {
  Tiling tiling;
  Schedule schedule;
  std::vector<Work> list;  // for schedule.list, once it is on the device
  int blocks = 0;
  int splits = 1;  // the most of any tile
  Merge merge = Merge::nobody;
  int slots = 0;
  int slot_rows = 0;
};

// One launch; for a ragged batch, one for its long queries and one for its short ones. Throws a
// Refusal where no tile fits in shared memory.
std::vector<ForwardLaunch> plan_forward(const Geometry& geometry, const DeviceProperties& device,
                                        const Tuning& tuning = {});

// Such as "short 16x128, 8 warps, 3 stages, 16 splits merged by the last block".
std::string text_of(const ForwardLaunch& launch);

}  // namespace sdpa::kernels::cuda::efficient
