// Prefetching of rows that are about to be packed. Products hardly touch memory and packing does
// little else, so the lines are asked for a few at a time, between the patches of the products.
#pragma once

#include "kernels/cpu/flash/simd/vectors.h"

SDPA_BEGIN_PATH

class Lookahead {
 public:
  // Starts a new list. It is paced to last as many steps as the one before was given.
  void restart() {
    expected_steps_ = std::max(steps_, 1);
    steps_ = count_ = next_ = lines_ = 0;
    now_ = {};
  }

  void add_keys(const Problem& p, const Tensor& cache, const Task& task, KeyRange keys) {
    for (int key = keys.begin, end = keys.end; key < keys.end; key = end) {
      if (p.page_size > 0) end = std::min(keys.end, round_up(key + 1, p.page_size));
      add(cache, p.key_offset(cache, task.b, task.kv_head, key), end - key, cache.shape[3]);
    }
  }

  // K and V, and the scales that their keys have.
  void add_cache(const Problem& p, const Task& task, KeyRange keys) {
    add_keys(p, p.k, task, keys);
    add_keys(p, p.v, task, keys);
    if (!has_key_scales(p)) return;
    add_keys(p, p.k_scale, task, keys);
    add_keys(p, p.v_scale, task, keys);
  }

  // K and V at these places in the list of the task's first query.
  HWY_NOINLINE void add_chosen(const Problem& p, const Task& task, KeyRange places) {
    const auto* keys = p.indices.row<const std::int32_t>(task.b, task.first_row / p.group(), 0);
    for (const Tensor* cache : {&p.k, &p.v}) {
      for (int place = places.begin; place < places.end; ++place) {
        add(*cache, p.key_offset(*cache, task.b, task.kv_head, keys[place]), 1, cache->shape[3]);
      }
    }
  }

  // Of a tensor shaped like Q or a mask: up to `rows` of the task's rows, from its row `first` on.
  void add_rows(const Tensor& tensor, const Task& task, int group, int first, int rows,
                KeyRange columns) {
    if (first >= task.rows || tensor.stride[3] != 1) return;
    std::int64_t begin = task.first_row + first;
    std::int64_t end = task.first_row + std::min<std::int64_t>(first + rows, task.rows);
    if (group > 1) {
      begin /= group;
      end = divide_up(end, group);
    }
    const int heads = tensor.stride[1] == 0 ? 1 : std::min(group, rows);
    for (int i = 0; i < heads; ++i) {
      add(tensor, tensor.offset(task.b, task.kv_head * group + i, begin) + columns.begin,
          end - begin, columns.end - columns.begin);
    }
  }

  // What does not fit the list is left to the hardware.
  void add_bytes(const void* first, std::size_t bytes) {
    if (count_ == kCapacity || bytes == 0) return;
    const std::size_t skew = reinterpret_cast<std::uintptr_t>(first) % kLine;
    const auto lines = static_cast<int>(std::min(divide_up(bytes + skew, kLine), kLongestRun));
    runs_[count_++] = {static_cast<const char*>(first), lines};
    lines_ += lines;
  }

  // Addresses to prefetch, one in each turn of a loop.
  struct Trickle {
    const char* address;
    std::ptrdiff_t stride;

    HWY_INLINE void turn() { prefetch_to_l2(std::exchange(address, address + stride)); }
  };

  HWY_INLINE void step() { prefetch(take_pace()); }

  // As step, but it leaves to a loop of `turns` what that can ask for. A long burst would hold up
  // the loop's own loads.
  HWY_INLINE Trickle step(int turns) {
    const int wanted = take_pace();
    prefetch(wanted - turns);
    if (!has_lines()) return {reinterpret_cast<const char*>(this), 0};
    const int lines = std::min({wanted, turns, now_.lines});
    const Trickle trickle{now_.first, divide_up(lines * static_cast<int>(kLine), turns)};
    now_ = {now_.first + lines * kLine, now_.lines - lines};
    prefetch(std::min(wanted, turns) - lines);
    return trickle;
  }

 private:
  static constexpr std::size_t kLine = 64;
  static constexpr std::size_t kLongestRun = 2048;
  static constexpr int kCapacity = 512;

  struct Run {
    const char* first;
    int lines;
  };

  HWY_INLINE int take_pace() {
    if (steps_++ == 0) pace_ = divide_up(lines_, expected_steps_);
    return pace_;
  }

  HWY_INLINE bool has_lines() {
    if (now_.lines == 0 && next_ < count_) now_ = runs_[next_++];
    return now_.lines > 0;
  }

  HWY_INLINE void prefetch(int wanted) {
    while (wanted > 0 && has_lines()) {
      const int lines = std::min(wanted, now_.lines);
      const char* line = now_.first;
      now_ = {line + lines * kLine, now_.lines - lines};
      for (wanted -= lines; line != now_.first; line += kLine) prefetch_to_l2(line);
    }
  }

  void add(const Tensor& tensor, std::int64_t offset, std::int64_t rows, std::int64_t columns) {
    if (tensor.stride[2] == columns) columns *= std::exchange(rows, 1);
    const std::ptrdiff_t size = size_of(tensor.dtype), step = tensor.stride[2] * size;
    for (const char* row = static_cast<const char*>(tensor.data) + offset * size; rows > 0;
         --rows, row += step) {
      add_bytes(row, columns * size);
    }
  }

  int count_ = 0, next_ = 0, lines_ = 0, steps_ = 0, expected_steps_ = 1, pace_ = 0;
  Run now_{};
  Run runs_[kCapacity];
};

SDPA_END_PATH
