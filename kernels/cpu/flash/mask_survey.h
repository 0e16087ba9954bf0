// Where a mask of many rows hides everything, and where it changes nothing. Each call finds that
// out once for all who share the mask. The kernels then read it only where it does some of both.
#pragma once

#include <vector>

#include "kernels/cpu/flash/job.h"

namespace sdpa::kernels::cpu {

class MaskSurvey {
 public:
  // The mask is surveyed in patches of so many queries and keys.
  static constexpr int kQueries = 16, kKeys = 64;

  struct Area {
    KeyRange keys;          // as asked for, less the hidden patches at either end
    bool is_clear = false;  // the mask adds nothing to them
  };

  // Of a problem with at least kKeys keys, which lie side by side in its mask.
  explicit MaskSurvey(const Problem& problem);

  // Each part is taken before any look, on any thread.
  std::int64_t parts() const { return std::int64_t{entries_} * kv_heads_ * strips_; }
  void take(std::int64_t part);

  // For the task's key head and the queries from `first` to `last`. `keys` are not empty.
  Area look(const Task& task, int first, int last, KeyRange keys) const;

  // Whether transposing all of the mask once is less work than each reader's own share.
  bool copy_pays() const;

 private:
  Problem problem_;
  int entries_, kv_heads_, strips_, patches_;
  std::vector<std::uint8_t> marks_;  // [entry][key head][strip][patch]; 0 outside the band
};

}  // namespace sdpa::kernels::cpu
