// The seeded blocks of keys that each row of a top-k case takes.
#pragma once

#include <vector>

#include "bench/problem/band.h"
#include "bench/problem/roles.h"
#include "bench/tensor/random.h"

namespace sdpa {

// False without topk, and where it has room for every block.
bool topk_hides_keys(const Case& c);

// One row's choice. How many keys it holds is known without drawing more than two numbers.
class RowChoice {
 public:
  RowChoice(const Case& c, std::uint64_t seed, std::int64_t b, std::int64_t row);

  std::int64_t key_count() const;
  std::int64_t block_count() const;

  // Block by block, in a seeded order. `scratch` only saves time, and may serve row after row.
  std::vector<KeyRange> draw(std::vector<std::int32_t>& scratch) const;

 private:
  void take_partial_ends(std::int64_t& candidates);
  KeyRange in_band(std::int64_t block) const;

  std::int64_t block_size_;
  KeyRange prefix_;
  KeyRange band_;
  Draws draws_;
  std::int64_t prefix_blocks_;
  std::vector<std::int64_t> taken_;  // beside those: the diagonal's, and any partial ones
  KeyRange whole_;                   // the blocks from which the rest are drawn
  std::int64_t diagonal_block_ = -1;
  std::int64_t wanted_ = 0;  // of those
};

void fill_indices(const Case& c, std::uint64_t seed, Tensor& indices);

// A row of the indices, in its own order and without the padding.
std::vector<std::int64_t> listed_keys(const Tensor& indices, std::int64_t b, std::int64_t row);

// What a row sees before the mask: `keys_of`, or of those the ones that its indices list.
KeySet seen_keys(const Case& c, const Tensors& inputs, std::int64_t b, std::int64_t row);

}  // namespace sdpa
