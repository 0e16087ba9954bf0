// The scores of a block of rows, a tile at a time, as both passes need them.
#pragma once

#include "tests/mutants/variants.h"

namespace sdpa::kernels::mutants {

class Scores {
 public:
  enum Pass { kForward, kBackward };

  Scores(const Problem& problem, Pass pass);

  void select(const Block& block);
  // The keys that the block has to visit. They begin where a tile does.
  KeyRange span() const { return span_; }
  // Fills the tile that begins at `first_key`, with -infinity for hidden keys.
  void compute(const Cache& keys, int first_key);
  // Multiplies row i of a tile by the dropout mask, and the survivors by `gain`.
  void drop(std::uint64_t seed, int i, int first_key, float gain, float* values) const;

  float* operator[](int i) { return tile_[i]; }
  const Matrix& queries() const { return q_; }
  // The derivatives of row i by its uncapped scores. Only in the backward pass, with a softcap.
  const float* slopes(int i) const { return slopes_[i]; }
  float scale() const { return scale_; }
  float dropout_gain() const;

 private:
  bool planted_backward(FaultName name) const { return pass_ == kBackward && planted(name); }
  KeyRange causal_keys(int row) const;
  KeyRange visible(int row) const;
  KeyRange find_span() const;
  void cap(float* scores) const;
  void find_slopes(int i);
  void move_mask_edges(int i, int first_key, int count, float* bias) const;
  bool add_mask(int i, int first_key);
  void hide(int i, int first_key);

  const Problem& p_;
  Pass pass_;
  float scale_;
  Variants variants_;
  Block block_;
  Band band_;
  KeyRange span_;
  Matrix q_, tile_, slopes_;
};

}  // namespace sdpa::kernels::mutants
