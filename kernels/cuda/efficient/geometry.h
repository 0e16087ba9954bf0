// Index arithmetic that the host and the kernels share.
//
// The queries of one key head are its *packed rows*: row r of the group's head h is packed row
// r * group + h. A tile of them reads each key once for the whole group, and in decode the group
// fills what would be padding.
#pragma once

#include "kernels/cuda/common/basics.cuh"
#include "kernels/cuda/common/key_rules.h"
#include "kernels/cuda/common/quantised.h"

namespace sdpa::kernels::cuda::efficient {

struct Query {
  int head, row;
};

SDPA_HOST_DEVICE inline Query unpack(const Divisor& group, int kv_head, int packed_row) {
  return {kv_head * group.value() + group.remainder(packed_row), group.quotient(packed_row)};
}

inline constexpr int kTileRows = 16;     // of one mma
inline constexpr int kColumnChunk = 32;  // rows are padded to a multiple of this many elements
inline constexpr int kRowSpare = 16;

// A row of head_dim or head_dim_v elements in shared memory. Its spare bytes make the pitch an odd
// number of 16-byte units, so that the 8 rows of an ldmatrix fall in different banks.
struct RowShape {
  int dim = 0;
  int padded_dim = 0;
  int padded_bytes = 0;
  bool aligned = false;  // in global memory, every such row is whole 16-byte units

  SDPA_HOST_DEVICE int pitch() const { return padded_bytes + kRowSpare; }
};

// A tile's way over its keys in steps, which jumps the gap after a prefix. It counts in *places*,
// so that they can be cut into steps and splits as one range. Keys after the gap are their own
// places, and the prefix's steps are moved up against them.
struct KeyWalk {
  KeyRange places;
  int resume = 0;  // the first place after the gap
  int gap = 0;

  // Over the first `prefix` keys and `keys`, in steps that are a multiple of 16. Nothing counts
  // from `keys.end` on. Both runs of steps start at a multiple of 16.
  SDPA_HOST_DEVICE static KeyWalk over(const KeyRange& keys, int prefix, int step) {
    if (prefix == 0) return {keys};
    const int resume = std::min(keys.begin, keys.end) / 16 * 16;
    const int gap = std::max(resume - round_up(prefix, step), 0);
    return {{gap, keys.end}, resume, gap};
  }

  SDPA_HOST_DEVICE int key_at(int place) const { return place < resume ? place - gap : place; }
};

// A problem, with what the kernels derive from it.
struct Geometry {
  explicit Geometry(const Problem& problem);

  Divisor group, page;
  KeyRules rules;
  // In a quantised case these are of Q, as bf16, and of the output. CacheLayout has K's and V's.
  RowShape key_shape;    // of Q, K and their gradients
  RowShape value_shape;  // of V, the output and their gradients
  bool aligned = false;  // both shapes are
  int longest_run = 1;   // of keys that are loaded from one address and a stride
  Problem p;

  // Packed rows past the end stand for the last one.
  SDPA_HOST_DEVICE KeyRange keys_of(Lengths lengths, int packed_row) const {
    const int row = group.quotient(packed_row);
    return rules.keys(lengths, row < lengths.seq_q ? row : lengths.seq_q - 1);
  }
  SDPA_HOST_DEVICE Reach reach_of(Lengths lengths, int first_row, int rows) const {
    return Reach::of(keys_of(lengths, first_row), keys_of(lengths, first_row + rows - 1));
  }
  SDPA_HOST_DEVICE int pair_pitch() const { return key_shape.pitch() + value_shape.pitch(); }
  SDPA_HOST_DEVICE DType output_dtype() const { return p.q_scale ? DType::bf16 : p.dtype(); }
};

// A quantised cache in shared memory.
struct CacheLayout {
  CacheLayout() = default;
  explicit CacheLayout(const Problem& p);

  RowShape key_shape, value_shape;  // in bytes of codes; the next two are as in Geometry
  bool aligned = false;
  int longest_run = 1;
  int square = 0;  // see copy_square: its side, or 0 where the rows do not suit it
  int key_scales = 0, value_scales = 0;  // of one key
  int parts = 1;                         // bf16 numbers whose sum stands for a query or a weight
  DType dtype = DType::none;
  bool by_block = false;
  Fp8Format fp8;

  // Of a key's codes and scales, and its value's.
  SDPA_HOST_DEVICE int key_bytes() const {
    return key_shape.pitch() + value_shape.pitch() + 4 * (key_scales + value_scales);
  }
};

}  // namespace sdpa::kernels::cuda::efficient
