#include "bench/problem/key_set.h"

#include <algorithm>
#include <iterator>
#include <stdexcept>

namespace sdpa {

KeyRange common_part(KeyRange first, KeyRange second) {
  return {std::max(first.begin, second.begin), std::min(first.end, second.end)};
}

KeySet::KeySet(std::vector<KeyRange> ranges) {
  std::ranges::sort(ranges, {}, &KeyRange::begin);
  for (const KeyRange range : ranges) append(range);
}

void KeySet::append(KeyRange range) {
  if (range.size() <= 0) return;
  if (ranges_.empty() || range.begin > ranges_.back().end)
    ranges_.push_back({range.begin, range.begin});
  const std::int64_t more = std::max<std::int64_t>(range.end - ranges_.back().end, 0);
  ranges_.back().end += more;
  size_ += more;
}

bool KeySet::contains(std::int64_t key) const {
  const auto range = std::ranges::upper_bound(ranges_, key, {}, &KeyRange::end);
  return range != ranges_.end() && range->contains(key);
}

KeyRange KeySet::hull() const {
  return ranges_.empty() ? KeyRange{} : KeyRange{ranges_.front().begin, ranges_.back().end};
}

std::int64_t KeySet::at(std::int64_t place) const {
  for (const KeyRange range : ranges_) {
    if (place < range.size()) return range.begin + place;
    place -= range.size();
  }
  throw std::logic_error("the set has fewer keys");
}

std::vector<std::int64_t> KeySet::list() const {
  std::vector<std::int64_t> keys;
  keys.reserve(size_);
  for (const auto [begin, end] : ranges_) {
    for (std::int64_t key = begin; key < end; ++key) keys.push_back(key);
  }
  return keys;
}

KeySet union_of(const KeySet& first, const KeySet& second) {
  std::vector<KeyRange> merged;
  std::ranges::merge(first.ranges(), second.ranges(), std::back_inserter(merged), {},
                     &KeyRange::begin, &KeyRange::begin);
  KeySet both;
  for (const KeyRange range : merged) both.append(range);
  return both;
}

KeySet intersection_of(const KeySet& first, const KeySet& second) {
  KeySet common;
  auto one = first.ranges().begin();
  auto other = second.ranges().begin();
  while (one != first.ranges().end() && other != second.ranges().end()) {
    common.append(common_part(*one, *other));
    ++(one->end < other->end ? one : other);
  }
  return common;
}

}  // namespace sdpa
