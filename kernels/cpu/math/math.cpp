// The CPU `math` backend: OpenBLAS products around a materialised softmax.
//
// Our own threads each take whole slices of query rows and call OpenBLAS single-threaded, so the
// softmax is as parallel as the products, and no more threads run than the host allows.
#include <cblas.h>

#include <algorithm>

#include "kernels/common/plugin.h"
#include "kernels/cpu/common/rows.h"
#include "kernels/cpu/common/subnormals.h"
#include "kernels/cpu/common/threads.h"
#include "kernels/cpu/math/slice.h"

namespace sdpa::kernels::math {
namespace {

constexpr std::int64_t kSliceScores = std::int64_t{4} << 20;  // per thread, or else one row
constexpr std::int64_t kSliceRows = 192;

std::int64_t divide_up(std::int64_t a, std::int64_t b) { return (a + b - 1) / b; }

// A unit is one key head of one batch entry.
class MathPlan : public Plan {
 public:
  explicit MathPlan(const Problem& problem)
      : p_(problem),
        pool_(host().threads),
        units_(std::int64_t{p_.batch} * p_.kv_heads),
        parts_(divide_up(pool_.size(), units_)) {
    const std::int64_t rows = std::int64_t{p_.seq_q} * p_.group();
    const std::int64_t most = std::clamp<std::int64_t>(kSliceScores / p_.seq_kv, 1, kSliceRows);
    parts_ = std::min(parts_, rows);
    slices_ = std::max(divide_up(rows, most), parts_);
    slice_rows_ = divide_up(rows, slices_);
    workers_.assign(pool_.size(), SliceWorker(p_, static_cast<int>(slice_rows_)));
    if (p_.pass == SDPA_PASS_FORWARD) return;
    const std::size_t keys = p_.seq_kv;
    sums_.assign(
        parts_ == 1 ? pool_.size() : units_ * parts_,
        {std::vector<float>(keys * p_.head_dim), std::vector<float>(keys * p_.head_dim_v)});
  }

  void forward(const SdpaCall& call) override {
    pool_.run(units_ * slices_, [&](std::int64_t task, int thread) {
      const Slice slice = slice_of(task / slices_, slices_ - 1 - task % slices_);  // longest first
      if (slice.rows == 0) return;
      cpu::without_subnormals([&] { workers_[thread].forward(slice, call.seed); });
    });
  }

  // Where units are fewer than threads, each is shared out in parts, whose sums are then added in
  // a fixed order: the gradients repeat bit for bit.
  void backward(const SdpaCall& call) override {
    pool_.run(units_ * parts_, [&](std::int64_t task, int thread) {
      KeyGradients& sums = sums_[parts_ == 1 ? thread : task];
      std::ranges::fill(sums.k, 0.F);
      std::ranges::fill(sums.v, 0.F);
      for (std::int64_t index = task % parts_; index < slices_; index += parts_) {
        const Slice slice = slice_of(task / parts_, index);
        if (slice.rows == 0) continue;
        cpu::without_subnormals([&] { workers_[thread].backward(slice, call.seed, sums); });
      }
      if (parts_ == 1) store(task, sums);
    });
    if (parts_ == 1) return;
    pool_.run(units_, [&](std::int64_t unit, int /*thread*/) {
      KeyGradients& total = sums_[unit * parts_];
      for (std::int64_t part = 1; part < parts_; ++part) {
        add(total.k, sums_[unit * parts_ + part].k.data());
        add(total.v, sums_[unit * parts_ + part].v.data());
      }
      store(unit, total);
    });
  }

 private:
  Slice slice_of(std::int64_t unit, std::int64_t index) const {
    const auto b = static_cast<int>(unit / p_.kv_heads);
    const std::int64_t first = index * slice_rows_;
    const std::int64_t left = std::int64_t{p_.band(b).seq_q} * p_.group() - first;
    return {b, static_cast<int>(unit % p_.kv_heads), first,
            static_cast<int>(std::clamp<std::int64_t>(left, 0, slice_rows_))};
  }

  void store(std::int64_t unit, const KeyGradients& sums) const {
    const Slice slice = slice_of(unit, 0);
    const auto store_keys = [&](const Tensor& gradient, const std::vector<float>& rows, int dim) {
      for (int key = 0; key < p_.band(slice.b).seq_kv; ++key) {
        cpu::store_row(gradient, p_.key_offset(gradient, slice.b, slice.kv_head, key), dim,
                       &rows[std::int64_t{key} * dim]);
      }
    };
    store_keys(p_.grad_k, sums.k, p_.head_dim);
    store_keys(p_.grad_v, sums.v, p_.head_dim_v);
  }

  Problem p_;
  cpu::Threads pool_;
  std::int64_t units_;
  std::int64_t parts_;
  std::int64_t slices_ = 0;  // of one unit
  std::int64_t slice_rows_ = 0;
  std::vector<SliceWorker> workers_;
  std::vector<KeyGradients> sums_;
};

Definition define() {
  openblas_set_num_threads(1);
  host().note("blas", openblas_get_config());
  return {.description = "OpenBLAS products and a materialised softmax",
          .features = SDPA_FEATURE_CAUSAL | SDPA_FEATURE_BOTTOM_RIGHT | SDPA_FEATURE_GQA |
                      SDPA_FEATURE_MASK | SDPA_FEATURE_DROPOUT | SDPA_FEATURE_WINDOW |
                      SDPA_FEATURE_SOFTCAP | SDPA_FEATURE_BACKWARD | SDPA_FEATURE_SINKS |
                      SDPA_FEATURE_RAGGED | SDPA_FEATURE_PAGED | SDPA_FEATURE_WINDOW_SIDES |
                      SDPA_FEATURE_CHUNK | SDPA_FEATURE_PREFIX | SDPA_FEATURE_ALIBI |
                      SDPA_FEATURE_TOPK | SDPA_FEATURE_KV_INT8 | SDPA_FEATURE_KV_INT4 |
                      SDPA_FEATURE_KV_FP8_E4M3 | SDPA_FEATURE_KV_FP8_E5M2 | SDPA_FEATURE_FP8,
          .dtypes = {DType::fp32, DType::fp16, DType::bf16, DType::e4m3},
          .kv_dtypes = {DType::int8, DType::int4, DType::e4m3, DType::e5m2},
          .mask_dtypes = {DType::boolean, DType::fp32, DType::fp16, DType::bf16},
          .prepare = [](const Problem& problem) -> std::unique_ptr<Plan> {
            return std::make_unique<MathPlan>(problem);
          }};
}

}  // namespace
}  // namespace sdpa::kernels::math

const SdpaBackend* sdpa_backend(const SdpaHost* host) {
  return sdpa::kernels::publish(host, sdpa::kernels::math::define);
}
