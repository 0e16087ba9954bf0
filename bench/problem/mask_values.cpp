// The rows follow each other, in 32-bit words. Each starts with a count, and then has so many keys:
// those at which a run of shown keys begins or ends. Or it starts with kAsBits, and has a bit for
// each key.
#include "bench/problem/mask_values.h"

#include <limits>
#include <stdexcept>

namespace sdpa {
namespace {

constexpr std::uint32_t kAsBits = 0xffffffff;

}  // namespace

MaskValues::MaskValues(const Case& c)
    : file_(c.mask_mod.file, std::ios::binary),
      offset_(c.mask_mod.offset),
      keys_(c.seq_kv),
      next_row_(std::numeric_limits<std::int64_t>::max()) {}

template <class Item>
std::vector<Item> MaskValues::read(std::int64_t count) {
  std::vector<Item> items(count);
  if (file_.read(reinterpret_cast<char*>(items.data()), count * std::int64_t{sizeof(Item)}))
    return items;
  throw std::runtime_error("the values of the mask_mod cannot be read");
}

std::uint32_t MaskValues::read_head() {
  ++next_row_;
  return read<std::uint32_t>(1)[0];
}

std::int64_t MaskValues::words_after(std::uint32_t head) const {
  return head == kAsBits ? (keys_ + 31) / 32 : head;
}

KeySet MaskValues::row(std::int64_t index) {
  if (index < next_row_) {
    file_.seekg(offset_);
    next_row_ = 0;
  }
  while (next_row_ < index) file_.ignore(4 * words_after(read_head()));
  const std::uint32_t head = read_head();
  const auto words = read<std::uint32_t>(words_after(head));
  KeySet shown;
  if (head == kAsBits) {
    for (std::int64_t key = 0; key < keys_; ++key)
      shown.append({key, key + (words[key / 32] >> key % 32 & 1)});
  } else {
    for (std::size_t i = 0; i + 1 < words.size(); i += 2) shown.append({words[i], words[i + 1]});
  }
  return shown;
}

}  // namespace sdpa
