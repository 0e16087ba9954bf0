#include "kernels/cpu/math/rows.h"

#include <cmath>
#include <limits>

// Each loop is compiled for every instruction set, and chosen when the library loads. glibc's
// headers declare its vector functions only under -ffast-math, which would lose the infinities.
#if defined(__x86_64__) && !defined(__clang__)
#define SDPA_VECTORISED __attribute__((target_clones("avx512f", "avx2", "default")))
extern "C" __attribute__((simd("notinbranch"))) float expf(float) noexcept;
#if __GLIBC_PREREQ(2, 35)
extern "C" __attribute__((simd("notinbranch"))) float tanhf(float) noexcept;
#endif
#else
#define SDPA_VECTORISED
#endif

namespace sdpa::kernels::math {
namespace {

constexpr float kInfinity = std::numeric_limits<float>::infinity();
constexpr float kLeastExponent = -87;  // below it, exp is not a normal number and is slow

}  // namespace

SDPA_VECTORISED void scale_scores(std::span<float> scores, float scale, float softcap) {
  if (softcap == 0) return multiply(scores, scale);
  const float inner = scale / softcap;
#pragma omp simd
  for (std::size_t i = 0; i < scores.size(); ++i) scores[i] = softcap * tanhf(inner * scores[i]);
}

SDPA_VECTORISED void softcap_slopes(std::span<const float> capped, float scale, float softcap,
                                    float* slopes) {
#pragma omp simd
  for (std::size_t i = 0; i < capped.size(); ++i) {
    const float t = capped[i] / softcap;
    slopes[i] = scale * (1 - t * t);
  }
}

SDPA_VECTORISED void add_alibi(std::span<float> scores, float slope, int diagonal,
                               const std::int32_t* keys) {
#pragma omp simd
  for (std::size_t i = 0; i < scores.size(); ++i) {
    scores[i] -= slope * std::abs(static_cast<float>(diagonal - keys[i]));
  }
}

SDPA_VECTORISED Normaliser exponentiate(std::span<float> scores, float sink) {
  float largest = sink;
#pragma omp simd reduction(max : largest)
  for (std::size_t i = 0; i < scores.size(); ++i) {
    largest = scores[i] > largest ? scores[i] : largest;
  }
  const float shift = largest == -kInfinity ? 0 : largest;
  double sum = std::exp(sink - shift);
#pragma omp simd reduction(+ : sum)
  for (std::size_t i = 0; i < scores.size(); ++i) {
    const float exponent = scores[i] - shift;
    const float least = exponent < kLeastExponent ? kLeastExponent : exponent;
    scores[i] = expf(least) * (exponent < kLeastExponent ? 0.F : 1.F);
    sum += scores[i];
  }
  return {.inverse_sum = static_cast<float>(sum == 0 ? 0 : 1 / sum),
          .log_sum_exp = static_cast<float>(shift + std::log(sum))};
}

SDPA_VECTORISED void add(std::span<float> row, const float* terms) {
#pragma omp simd
  for (std::size_t i = 0; i < row.size(); ++i) row[i] += terms[i];
}

SDPA_VECTORISED void multiply(std::span<float> row, const float* factors) {
#pragma omp simd
  for (std::size_t i = 0; i < row.size(); ++i) row[i] *= factors[i];
}

SDPA_VECTORISED void multiply(std::span<float> row, float factor) {
#pragma omp simd
  for (std::size_t i = 0; i < row.size(); ++i) row[i] *= factor;
}

SDPA_VECTORISED void softmax_backward(std::span<float> gradients, const float* probabilities) {
  double sum = 0;
#pragma omp simd reduction(+ : sum)
  for (std::size_t i = 0; i < gradients.size(); ++i) sum += gradients[i] * probabilities[i];
  const auto mean = static_cast<float>(sum);
#pragma omp simd
  for (std::size_t i = 0; i < gradients.size(); ++i) {
    gradients[i] = probabilities[i] * (gradients[i] - mean);
  }
}

}  // namespace sdpa::kernels::math
