// Sets of keys, as runs of neighbours.
#pragma once

#include <cstdint>
#include <vector>

namespace sdpa {

// Keys [begin, end).
struct KeyRange {
  std::int64_t begin = 0;
  std::int64_t end = 0;
  std::int64_t size() const { return end - begin; }
  bool contains(std::int64_t key) const { return begin <= key && key < end; }
};

// Its size may be negative.
KeyRange common_part(KeyRange first, KeyRange second);

class KeySet {
 public:
  KeySet() = default;
  explicit KeySet(KeyRange range) { append(range); }
  // They may be in any order, and may overlap.
  explicit KeySet(std::vector<KeyRange> ranges);

  // The range may be empty, and must not begin before the last one does.
  void append(KeyRange range);

  // In order. None is empty, and no two touch.
  const std::vector<KeyRange>& ranges() const { return ranges_; }
  std::int64_t size() const { return size_; }
  bool contains(std::int64_t key) const;
  // From the first key to the last.
  KeyRange hull() const;
  // The key that has so many before it.
  std::int64_t at(std::int64_t place) const;
  std::vector<std::int64_t> list() const;

 private:
  std::vector<KeyRange> ranges_;
  std::int64_t size_ = 0;
};

KeySet union_of(const KeySet& first, const KeySet& second);
KeySet intersection_of(const KeySet& first, const KeySet& second);

}  // namespace sdpa
