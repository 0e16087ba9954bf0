// The CUDA `math` backend.
#include <charconv>
#include <string>

#include "kernels/cuda/common/quantised.h"
#include "kernels/cuda/math/blas.h"
#include "kernels/cuda/math/plan.h"

namespace sdpa::kernels::cuda::math {
namespace {

std::int64_t slab_elements = kSlabElements;

void read_slab_elements(const std::string& text) {
  const char* end = text.data() + text.size();
  const auto [stop, error] = std::from_chars(text.data(), end, slab_elements);
  refuse_if(error != std::errc() || stop != end || slab_elements < 1 || slab_elements > 1 << 30,
            "slab_elements is a whole number from 1 to 2^30, not '" + text + "'");
}

Definition define() {
  if (const char* text = host().option("slab_elements")) read_slab_elements(text);
  require_chip(75);
  host().note("cublas", blas_version().c_str());
  return {.description = "cuBLAS products and a materialised softmax",
          .features = SDPA_FEATURE_CAUSAL | SDPA_FEATURE_BOTTOM_RIGHT | SDPA_FEATURE_GQA |
                      SDPA_FEATURE_MASK | SDPA_FEATURE_DROPOUT | SDPA_FEATURE_WINDOW |
                      SDPA_FEATURE_SOFTCAP | SDPA_FEATURE_BACKWARD | SDPA_FEATURE_SINKS |
                      SDPA_FEATURE_RAGGED | SDPA_FEATURE_PAGED | SDPA_FEATURE_WINDOW_SIDES |
                      SDPA_FEATURE_CHUNK | SDPA_FEATURE_PREFIX | SDPA_FEATURE_ALIBI |
                      SDPA_FEATURE_TOPK | kQuantisedFeatures,
          .dtypes = kDTypes,
          .kv_dtypes = kCodeDTypes,
          .mask_dtypes = kMaskDTypes,
          .prepare = [](const Problem& problem) {
            if (problem.lengths) host().note("padded", "true");
            if (problem.is_quantised()) host().note("dequantised", "to fp32, in every call");
            return make_plan(problem, slab_elements);
          }};
}

}  // namespace
}  // namespace sdpa::kernels::cuda::math

const SdpaBackend* sdpa_backend(const SdpaHost* host) {
  return sdpa::kernels::publish(host, sdpa::kernels::cuda::math::define);
}
