// The two passes. Each keeps its buffers from call to call.
#pragma once

#include <array>
#include <cmath>

#include "tests/mutants/scores.h"

namespace sdpa::kernels::mutants {

// A row's weights are exp(score - shift()) / sum. A log-sum-exp in fp32 would lose the sum beside
// a huge maximum.
struct Softmax {
  float maximum = -kInfinity;
  float sum = 0;

  float shift() const { return maximum == -kInfinity ? 0 : maximum; }
  float inverse_sum() const { return sum == 0 ? 0 : 1 / sum; }
  float log_sum_exp() const { return shift() + std::log(sum); }
};

// The place of a block's row i in [batch, heads, seq_q].
inline std::int64_t row_index(const Problem& p, const Block& block, int i) {
  return (std::int64_t{block.b} * p.heads + block.head) * p.seq_q + block.first_row + i;
}

class Forward {
 public:
  explicit Forward(const Problem& problem);

  void run(std::uint64_t seed);
  // By row_index. Empty where no backward pass follows.
  const std::vector<Softmax>& saved() const { return saved_; }

 private:
  // A block's softmax and unnormalised output over some of its keys.
  struct Partial {
    std::array<Softmax, kTile> rows;
    Matrix out;
  };

  void run_head(int b, int head, int rows);
  void run_block();
  void run_split(KeyRange keys);
  void weigh_row(int i, int first_key);
  void add_values(int first_key);
  void merge_split();
  float add_sink(Softmax& row) const;
  void finish_row(int i);
  void store_lse(int i, float lse) const;

  const Problem& p_;
  Cache keys_, values_;
  Scores scores_;
  Partial split_, merged_;
  std::vector<Softmax> saved_;
  Block block_;
  std::uint64_t seed_ = 0;
  bool first_of_call_ = false;
};

class Backward {
 public:
  Backward(const Problem& problem, const std::vector<Softmax>& saved);

  void run(std::uint64_t seed);

 private:
  void run_key_head(int b, int kv_head);
  void run_block();
  void find_deltas();
  void weigh_row(int i);
  void differentiate_row(int i, int first_key);
  void add_gradients(int first_key);
  float scale() const;
  void store_queries();
  void store_keys(int b, int kv_head);

  const Problem& p_;
  const std::vector<Softmax>& saved_;
  Cache keys_, values_;
  Scores scores_;
  Matrix out_, grad_out_, grad_q_, grad_scores_;  // of a block
  Matrix grad_k_, grad_v_;                        // of a key head
  std::vector<float> deltas_;                     // dO.O, by row_index
  Block block_;
  Band band_;
  std::uint64_t seed_ = 0;
  bool first_call_ = true;
  bool first_of_call_ = false;
};

}  // namespace sdpa::kernels::mutants
