// Window sides, chunks, the prefix, ALiBi and top-k, as either pass sees them.
#pragma once

#include <vector>

#include "tests/mutants/faults.h"
#include "tests/mutants/tensors.h"

namespace sdpa::kernels::mutants {

class Variants {
 public:
  Variants(const Problem& problem, bool is_backward) : p_(problem), is_backward_(is_backward) {}

  void select(const Block& block, const Band& band);

  // What the window's sides and the chunk leave of a row's keys. It may be outside the keys.
  KeyRange narrow(int row, KeyRange keys) const;
  int prefix_end(int row) const;
  // These change row i of the tile that begins at `first_key`.
  void add_alibi(int i, int first_key, float* scores) const;
  void hide_unlisted(int i, int first_key, float* scores) const;

 private:
  bool planted_backward(FaultName name) const { return is_backward_ && planted(name); }
  float slope() const;
  void mark_listed(int row, char* is_listed) const;

  const Problem& p_;
  bool is_backward_;
  Block block_;
  Band band_;
  std::vector<char> is_listed_;  // [rows of the block, keys rounded up to tiles]
};

}  // namespace sdpa::kernels::mutants
