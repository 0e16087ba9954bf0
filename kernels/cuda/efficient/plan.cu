#include <optional>
#include <string>

#include "kernels/cuda/common/launch.h"
#include "kernels/cuda/common/scores.cuh"
#include "kernels/cuda/efficient/backward.h"
#include "kernels/cuda/efficient/forward.h"
#include "kernels/cuda/efficient/plan.h"

namespace sdpa::kernels::cuda::efficient {
namespace {

static_assert(kReadableMasks.includes(kMaskDTypes));

constexpr int kMaxKeyDim = 1024;
constexpr std::int64_t kMaxPackedRows = std::int64_t{1} << 30;

// Refuses what the index arithmetic or the registers cannot hold.
Geometry checked_geometry(const Problem& p) {
  refuse_if(p.head_dim > kMaxKeyDim, "head_dim is over " + std::to_string(kMaxKeyDim));
  refuse_if(p.head_dim_v > kMaxValueDim, "head_dim_v is over " + std::to_string(kMaxValueDim));
  refuse_if(std::int64_t{p.seq_q} * p.group() > kMaxPackedRows,
            "a key head has more than 2^30 queries");
  refuse_if(p.is_quantised() && (p.pass != SDPA_PASS_FORWARD || p.dropout != 0),
            "a quantised case has no backward pass and no dropout");
  return Geometry(p);
}

ForwardKernel kernel_for(const Problem& p, const Variant& variant) {
  if (p.is_quantised()) return forward_kernel<Codes>(variant);
  return with_element_type(p.dtype(), [&]<class T>(T) { return forward_kernel<T>(variant); });
}

// A launch of the tiled kernel, with the memory that it needs.
class TiledLaunch {
 public:
  TiledLaunch(const Geometry& geometry, const DeviceProperties& device, const ForwardLaunch& launch,
              const MaskRanges& mask_ranges)
      : blocks_(launch.blocks),
        merge_(launch.merge),
        list_(launch.list),
        totals_(slot_rows(launch) * sizeof(RowTotal)),
        values_(slot_rows(launch) * geometry.value_shape.padded_dim * sizeof(float)),
        arrivals_(DeviceBuffer::zeroed(merge_ == Merge::last_block ? launch.slots * sizeof(unsigned)
                                                                   : 0)),
        kernel_(kernel_for(geometry.p, launch.tiling.variant)),
        call_{.tiling = launch.tiling,
              .schedule = launch.schedule,
              .partials = {totals_.as<RowTotal>(), values_.as<float>(), arrivals_.as<unsigned>(),
                           launch.slot_rows},
              .mask_ranges = mask_ranges,
              .geometry = geometry,
              .cache = CacheLayout(geometry.p)} {
    call_.schedule.list = list_.as<Work>();
    allow_shared_memory(kernel_, device.shared_per_block);
  }

  void run(const RowFinisher& finisher, const Dropout& dropout, cudaStream_t stream) {
    call_.finisher = finisher;
    call_.dropout = dropout;
    launch(kernel_,
           {.blocks = blocks_,
            .threads = call_.tiling.warps() * kWarpSize,
            .shared_bytes = call_.tiling.shared_bytes},
           stream, call_);
    if (merge_ == Merge::second_kernel) merge_splits(call_, blocks_, stream);
  }

 private:
  static std::size_t slot_rows(const ForwardLaunch& launch) {
    return static_cast<std::size_t>(launch.slots) * launch.slot_rows;
  }

  int blocks_;
  Merge merge_;
  DeviceBuffer list_, totals_, values_, arrivals_;
  ForwardKernel kernel_;
  ForwardCall call_;
};

// Scanning the mask is one more launch, which only long rows, and many of them, can repay.
bool scans_mask(const Problem& p) {
  return p.mask && p.mask.shape[3] >= 1024 &&
         (p.seq_q >= 64 || std::int64_t{p.batch} * p.kv_heads >= 128);
}

bool runs_small(const Geometry& geometry, const Tuning& tuning) {
  return tuning == Tuning{} && !geometry.p.is_quantised() && is_small(geometry);
}

class EfficientPlan : public Plan {
 public:
  EfficientPlan(const Problem& p, const DeviceProperties& device, const Tuning& tuning)
      : geometry_(checked_geometry(p)), small_(runs_small(geometry_, tuning)) {
    if (p.pass != SDPA_PASS_FORWARD) {
      lse_residue_ = DeviceBuffer(sizeof(float) * p.batch * p.heads * p.seq_q);
      backward_.emplace(geometry_, device, lse_residue_.as<float>());
    }
    if (small_) return;
    const MaskRanges mask_ranges = scans_mask(p) ? make_mask_ranges(p.mask) : MaskRanges{};
    for (const ForwardLaunch& launch : plan_forward(geometry_, device, tuning)) {
      launches_.emplace_back(geometry_, device, launch, mask_ranges);
    }
  }

  void forward(const SdpaCall& call) override {
    const Problem& p = geometry_.p;
    const Dropout dropout(p.dropout, call.seed);
    const RowFinisher finisher{.sinks = static_cast<const float*>(p.sinks.data),
                               .lse = static_cast<float*>(p.lse.data),
                               .lse_residue = lse_residue_.as<float>(),
                               .heads = p.heads,
                               .seq_q = p.seq_q,
                               .dropout_scale = dropout.scale()};
    if (small_) return run_small(geometry_, finisher, dropout, stream_of(call));
    if (scans_mask(p)) find_mask_ranges(p, mask_ranges_.as<KeyRange>(), stream_of(call));
    for (TiledLaunch& launch : launches_) launch.run(finisher, dropout, stream_of(call));
  }

  void backward(const SdpaCall& call) override { backward_.value().run(call); }

 private:
  MaskRanges make_mask_ranges(const Tensor& mask) {
    MaskRanges ranges;
    std::int64_t rows = 1;
    for (int axis = 2; axis >= 0; --axis) {
      ranges.stride[axis] = mask.shape[axis] > 1 ? rows : 0;
      rows *= mask.shape[axis];
    }
    mask_ranges_ = DeviceBuffer(rows * sizeof(KeyRange));
    ranges.ranges = mask_ranges_.as<KeyRange>();
    return ranges;
  }

  Geometry geometry_;
  bool small_;
  DeviceBuffer lse_residue_, mask_ranges_;
  std::vector<TiledLaunch> launches_;
  std::optional<Backward> backward_;
};

class BackwardPlan : public Plan {
 public:
  BackwardPlan(const Problem& p, const DeviceProperties& device, const float* lse_residue)
      : backward_(checked_geometry(p), device, lse_residue) {}

  void forward(const SdpaCall& /*call*/) override { throw Refusal("no forward pass"); }
  void backward(const SdpaCall& call) override { backward_.run(call); }

 private:
  Backward backward_;
};

}  // namespace

void accept(const Problem& problem, const Tuning& tuning) {
  const DeviceProperties device = device_properties();
  const Geometry geometry = checked_geometry(problem);
  plan_forward(geometry, device, tuning);
  if (problem.pass == SDPA_PASS_FORWARD) return;
  for (const bool by_key : {true, false}) plan_gradients(geometry, device, by_key);
}

std::unique_ptr<Plan> make_plan(const Problem& problem, const Tuning& tuning) {
  return std::make_unique<EfficientPlan>(problem, device_properties(), tuning);
}

std::string describe(const Problem& problem, const Tuning& tuning) {
  const Geometry geometry(problem);
  if (runs_small(geometry, tuning)) return "small";
  std::string text = scans_mask(problem) ? "mask scan" : "";
  for (const ForwardLaunch& launch : plan_forward(geometry, device_properties(), tuning)) {
    text += (text.empty() ? "" : "; ") + text_of(launch);
  }
  return text;
}

std::unique_ptr<Plan> make_backward(const Problem& problem, const float* lse_residue) {
  return std::make_unique<BackwardPlan>(problem, device_properties(), lse_residue);
}

}  // namespace sdpa::kernels::cuda::efficient
