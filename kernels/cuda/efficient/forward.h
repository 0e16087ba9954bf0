// The forward kernels, as their plan sees them.
#pragma once

#include "kernels/cuda/common/dropout.cuh"
#include "kernels/cuda/efficient/output.cuh"
#include "kernels/cuda/efficient/schedule.h"

namespace sdpa::kernels::cuda::efficient {

// The unnormalised results of splits, as [slot][row] and [slot][row][padded head_dim_v].
struct Partials {
  RowTotal* totals = nullptr;
  float* values = nullptr;
  unsigned* arrivals = nullptr;  // by first slot, 0 between calls; null unless Merge::last_block
  int slot_rows = 0;
};

// For each row of a mask, from its first visible key to its last. Strides are 0 where it
// broadcasts.
struct MaskRanges {
  KeyRange* ranges = nullptr;
  std::int64_t stride[3] = {};
};

struct ForwardCall {
  Tiling tiling;
  Schedule schedule;
  Partials partials;
  RowFinisher finisher;
  Dropout dropout;
  MaskRanges mask_ranges;
  Geometry geometry;
  CacheLayout cache;
};

using ForwardKernel = void (*)(ForwardCall);

// In place of an element type: the case is quantised, and the kernel reads its types as it runs.
struct Codes {};

template <class T>
ForwardKernel forward_kernel(const Variant& variant);

// For Merge::second_kernel, after the forward kernel and with as many blocks.
void merge_splits(const ForwardCall& call, int blocks, cudaStream_t stream);

void find_mask_ranges(const Problem& p, KeyRange* ranges, cudaStream_t stream);

// Whether run_small takes the problem.
bool is_small(const Geometry& geometry);
void run_small(const Geometry& geometry, const RowFinisher& finisher, const Dropout& dropout,
               cudaStream_t stream);

}  // namespace sdpa::kernels::cuda::efficient
