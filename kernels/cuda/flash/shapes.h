// The compile-time parameters of the Hopper kernels, and what follows from them.
#pragma once

#include "kernels/common/problem.h"

namespace sdpa::kernels::cuda::hopper {

inline constexpr int kGroupThreads = 128;  // a warpgroup
inline constexpr int kGroupWarps = 4;
inline constexpr int kGroupRows = 64;  // of a wgmma
inline constexpr int kWarpRows = 16;

inline constexpr int kSharedLimit = 227 * 1024;
inline constexpr int kTileAlignment = 1024;  // the period of the swizzle
// Room to align the tiles, and for the barriers and messages behind them.
inline constexpr int kSharedOverhead = kTileAlignment + 512;

struct ForwardShape {
  int dim, dim_v;        // multiples of 64; a case's smaller dims are padded with zeros by TMA
  int groups;            // consumer warpgroups, each with 64 rows of a tile
  int keys;              // in a step
  int stages = 2;        // buffers for K, and as many for V
  bool general = false;  // takes masks, dropout, softcap, ALiBi, a gap and any scale
  bool lazy = true;      // keeps a row's old maximum until the new one is 2^8 times as heavy
  bool holds_q = false;  // in registers, which spares Q K' a third of its reads of shared memory

  constexpr int rows() const { return groups * kGroupRows; }
  constexpr int threads() const { return (groups + 1) * kGroupThreads; }
  // Three consumers leave it more only where their steps are short.
  constexpr int producer_registers() const {
    if (groups < 3) return 40;
    return general ? 56 : 32;
  }
  // Three consumers leave the producer too few registers to look up pages or cut a block short.
  constexpr bool takes_lengths_and_pages() const { return groups < 3; }
  constexpr int input_bytes() const { return 2 * (rows() * dim + stages * keys * (dim + dim_v)); }
  // The output leaves by TMA where there is room for it, and otherwise from registers.
  constexpr int output_bytes() const {
    const int bytes = 2 * rows() * dim_v;
    return input_bytes() + bytes + kSharedOverhead <= kSharedLimit ? bytes : 0;
  }
  constexpr int shared_bytes() const { return input_bytes() + output_bytes() + kSharedOverhead; }
};

struct BackwardShape {
  int dim;               // 64 or 128
  int stages;            // buffers for Q, dO and the rows' statistics
  bool general = false;  // takes bool masks, dropout, softcap and ALiBi

  static constexpr int kGroups = 2;
  static constexpr int kKeys = kGroups * kGroupRows;
  static constexpr int kConsumers = kGroups * kGroupThreads;
  static constexpr int kThreads = kConsumers + kGroupThreads;
  // A step's part of dQ is 64 by 64 for each warpgroup.
  static constexpr int kGradQFloats = kGroups * kGroupRows * kGroupRows;

  constexpr int rows() const { return kGradQFloats / dim; }
  // Whose scores are in registers at once.
  constexpr int part_rows() const { return general ? kGroupRows : rows(); }
  constexpr int statistics_bytes() const { return (general ? 16 : 8) * rows(); }
  constexpr int shared_bytes() const {
    const int keys_and_values = 2 * 2 * kKeys * dim;
    const int stage = 2 * 2 * rows() * dim + statistics_bytes();
    const int grad_scores = 2 * 2 * kKeys * rows();
    return keys_and_values + stages * stage + grad_scores + 4 * kGradQFloats + kSharedOverhead;
  }
};

}  // namespace sdpa::kernels::cuda::hopper
