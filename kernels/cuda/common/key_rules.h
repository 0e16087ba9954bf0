// Which keys a row sees, and which rows see a key, in the form that the fused kernels use.
//
// The host restates causality and both kinds of window as two distances from the diagonal. A kernel
// reads them from its arguments, so that only a batch entry's two lengths take registers.
#pragma once

#include <algorithm>

#include "kernels/common/problem.h"
#include "kernels/cuda/common/divisor.h"

namespace sdpa::kernels::cuda {

// Of one batch entry.
struct Lengths {
  int seq_q = 0, seq_kv = 0;

  SDPA_HOST_DEVICE static Lengths of(const Band& band) { return {band.seq_q, band.seq_kv}; }
};

// Of consecutive rows whose ranges move right with the row: what some row sees, and what all see.
// They also see the first `prefix` keys. Compared as unsigned, a constant prefix of 0 costs
// nothing.
struct Reach {
  KeyRange some, all;

  SDPA_HOST_DEVICE static Reach of(const KeyRange& first, const KeyRange& last) {
    return {{first.begin, last.end}, {last.begin, first.end}};
  }
  SDPA_HOST_DEVICE bool touches(int first, int count, unsigned prefix = 0) const {
    return first < some.end &&
           (first + count > some.begin || static_cast<unsigned>(first) < prefix);
  }
  SDPA_HOST_DEVICE bool covers(int first, int count, unsigned prefix = 0) const {
    return (first >= all.begin || static_cast<unsigned>(first + count - 1) < prefix) &&
           first + count <= all.end;
  }
};

class KeyRules {
 public:
  KeyRules() = default;
  // For any lengths, not only the band's own.
  explicit KeyRules(const Band& band)
      : bottom_right_(band.causal != SDPA_CAUSAL_TOP_LEFT),
        chunked_(band.chunk > 0),
        chunk_(std::max(band.chunk, 1)),
        prefix_(band.prefix) {
    const bool causal = band.causal != SDPA_CAUSAL_NONE;
    const int left = causal ? band.window - 1 : band.window_left;
    const int right = causal ? 0 : band.window_right;
    if (left >= 0) left_ = std::min(left, left_);
    if (right >= 0) right_ = std::min(right, right_);
  }
  explicit KeyRules(const Problem& p) : KeyRules(p.host_band(0)) {}

  // Whether any rule is in force, and whether one hides keys before the diagonal.
  SDPA_HOST_DEVICE bool hides() const { return hides_earlier() || right_ != kNoBound; }
  SDPA_HOST_DEVICE bool hides_earlier() const { return chunked_ || left_ != kNoBound; }
  // Whether hidden keys can lie between the prefix and a row's range. If not, `keys` says it all.
  SDPA_HOST_DEVICE bool has_gap() const { return prefix_ > 0 && hides_earlier(); }
  // It may pass an entry's length.
  SDPA_HOST_DEVICE int prefix() const { return prefix_; }

  SDPA_HOST_DEVICE int diagonal(Lengths lengths, int row) const {
    return bottom_right_ ? row + lengths.seq_kv - lengths.seq_q : row;
  }

  // A row sees these and the prefix. The range takes in a prefix that it meets, so it begins at 0
  // or past the prefix, and never ends before it. Both ends grow with the row.
  SDPA_HOST_DEVICE KeyRange keys(Lengths lengths, int row) const {
    const int d = diagonal(lengths, row);
    int begin = d - left_;
    int end = d + 1 + right_;
    if (chunked_) {
      const int first = d < 0 ? -chunk_.value() : chunk_start(d);
      begin = std::max(begin, first);
      end = std::min(end, first + chunk_.value());
    }
    begin = std::min(begin, lengths.seq_kv);
    return {begin > prefix_ ? begin : 0, std::min(std::max(end, prefix_), lengths.seq_kv)};
  }

  // The rows that see a key within the length.
  SDPA_HOST_DEVICE KeyRange rows(Lengths lengths, int key) const {
    if (key < prefix_) return {0, lengths.seq_q};
    const int row = key - diagonal(lengths, 0);
    int begin = row - right_;
    int end = row + 1 + left_;
    if (chunked_) {
      const int first = row - (key - chunk_start(key));
      begin = std::max(begin, first);
      end = std::min(end, first + chunk_.value());
    }
    return {std::min(std::max(begin, 0), lengths.seq_q), std::min(std::max(end, 0), lengths.seq_q)};
  }

  // The rows that see some, and all, of keys `first` to `last`, which are within the length.
  SDPA_HOST_DEVICE Reach rows_reach(Lengths lengths, int first, int last) const {
    Reach reach =
        Reach::of(rows(lengths, std::min(std::max(first, prefix_), last)), rows(lengths, last));
    if (first < prefix_) reach.some = {0, lengths.seq_q};
    return reach;
  }

  // From the first key that any of rows `first` to `last` sees, to the last.
  SDPA_HOST_DEVICE KeyRange hull(Lengths lengths, int first, int last) const {
    return {prefix_ > 0 ? 0 : keys(lengths, first).begin, keys(lengths, last).end};
  }

 private:
  // No key is farther from a diagonal, and the two still add up within an int.
  static constexpr int kNoBound = (1 << 30) - 1;

  SDPA_HOST_DEVICE int chunk_start(int key) const { return chunk_.quotient(key) * chunk_.value(); }

  bool bottom_right_ = true;
  bool chunked_ = false;
  int left_ = kNoBound, right_ = kNoBound;
  Divisor chunk_;
  int prefix_ = 0;
};

}  // namespace sdpa::kernels::cuda
