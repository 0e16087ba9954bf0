// Reads the values of a mask_mod, as python/sdpa_bench/mask_values.py stores them.
#pragma once

#include <fstream>
#include <vector>

#include "bench/problem/case.h"
#include "bench/problem/key_set.h"

namespace sdpa {

// Throws std::runtime_error where they cannot be read.
class MaskValues {
 public:
  explicit MaskValues(const Case& c);

  // The keys that a row shows, counting rows over the mask's first three axes. Reading them in
  // order is quickest.
  KeySet row(std::int64_t index);

 private:
  template <class Item>
  std::vector<Item> read(std::int64_t count);
  std::uint32_t read_head();
  std::int64_t words_after(std::uint32_t head) const;

  std::ifstream file_;
  std::int64_t offset_;
  std::int64_t keys_;
  std::int64_t next_row_;
};

}  // namespace sdpa
