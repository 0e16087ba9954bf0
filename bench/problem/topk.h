// The seeded blocks of keys that each row of a top-k case takes.
#pragma once

#include <array>
#include <vector>

#include "bench/problem/band.h"
#include "bench/problem/roles.h"
#include "bench/tensor/random.h"

namespace sdpa {

// False without topk, and where it has room for every block.
bool topk_hides_keys(const Case& c);

// Whether the mask leaves each row one run of keys, alike for all heads and known without drawing
// it.
bool mask_is_one_run(const Case& c);
// That run, or else all keys.
KeyRange run_of_mask(const Case& c, std::uint64_t seed, std::int64_t b, std::int64_t row);

// One row's choice. How many keys it holds, and how many of them lie in the mask's run, is known
// after a few draws. Every choice is as likely as without the mask.
class RowChoice {
 public:
  RowChoice(const Case& c, std::uint64_t seed, std::int64_t b, std::int64_t row);

  std::int64_t key_count() const;
  std::int64_t key_count_in_run() const;
  std::int64_t block_count() const;
  KeyRange run() const { return run_; }

  // Block by block, in a seeded order. `scratch` only saves time, and may serve row after row.
  std::vector<KeyRange> draw(std::vector<std::int32_t>& scratch) const;

 private:
  // Whole blocks, of which so many are drawn. The diagonal's is not, if it is among them.
  struct Part {
    KeyRange blocks;
    std::int64_t wanted = 0;
  };

  std::int64_t candidates_in(KeyRange blocks) const;
  void take_by_chance(std::int64_t block, std::int64_t& candidates);
  void divide(KeyRange whole, std::int64_t candidates);
  KeyRange in_band(std::int64_t block) const;
  std::int64_t fixed_keys_in(KeyRange keys) const;

  std::int64_t block_size_;
  KeyRange prefix_;
  KeyRange band_;
  KeyRange run_;
  Draws draws_;
  std::int64_t prefix_blocks_;
  std::vector<std::int64_t> taken_;  // beside those: the diagonal's, and any that an edge cuts
  std::int64_t diagonal_block_ = -1;
  std::int64_t wanted_ = 0;    // of the parts together
  std::array<Part, 3> parts_;  // before the run, in it and after it
};

void fill_indices(const Case& c, std::uint64_t seed, Tensor& indices);

// A row of the indices, in its own order and without the padding.
std::vector<std::int64_t> listed_keys(const Tensor& indices, std::int64_t b, std::int64_t row);

// What a row sees before the mask: `keys_of`, or of those the ones that its indices list.
KeySet seen_keys(const Case& c, const Tensors& inputs, std::int64_t b, std::int64_t row);

}  // namespace sdpa
