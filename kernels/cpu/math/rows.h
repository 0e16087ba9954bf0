// The softmax of one materialised row of scores, and its derivative.
#pragma once

#include <cstdint>
#include <span>

namespace sdpa::kernels::math {

// scores = scale * scores, or with a softcap, softcap * tanh(scale * scores / softcap).
void scale_scores(std::span<float> scores, float scale, float softcap);

// The derivative of each capped score by its product q.k.
void softcap_slopes(std::span<const float> capped, float scale, float softcap, float* slopes);

// scores -= slope * |diagonal - keys|
void add_alibi(std::span<float> scores, float slope, int diagonal, const std::int32_t* keys);

struct Normaliser {
  float inverse_sum = 0;  // turns the row's weights into probabilities; 0 for an empty row
  float log_sum_exp = 0;
};

// scores = exp(scores - their maximum). `sink` is one more logit, or -infinity.
Normaliser exponentiate(std::span<float> scores, float sink);

void add(std::span<float> row, const float* terms);
void multiply(std::span<float> row, const float* factors);
void multiply(std::span<float> row, float factor);

// Turns the gradients of a row's probabilities into those of its scores.
void softmax_backward(std::span<float> gradients, const float* probabilities);

}  // namespace sdpa::kernels::math
