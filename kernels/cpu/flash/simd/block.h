// A block of query rows: who they are, which keys they see, and the state of their softmax.
#pragma once

#include "kernels/cpu/common/chosen_keys.h"
#include "kernels/cpu/flash/simd/pack.h"
#include "kernels/cpu/flash/simd/softmax.h"

SDPA_BEGIN_PATH

// Each array has an entry per row, and is padded by repeating the last row.
struct Block {
  Block(const Job& whole, Arena& arena, int capacity)
      : job(whole),
        group(whole.problem.group()),
        position(arena.take<int>(capacity)),
        head(arena.take<int>(capacity)),
        begin(arena.take<int>(capacity)),
        end(arena.take<int>(capacity)),
        dropout_offset(arena.take<std::uint32_t>(capacity)),
        dropout_twist(arena.take<std::uint32_t>(capacity)),
        slope(arena.take(whole.problem.alibi_slopes ? capacity : 0)),
        peak(arena.take(capacity)),
        total(arena.take(capacity)),
        factor(arena.take(capacity)),
        addresses(arena.take<void*>(capacity)) {}

  void assign(const Task& rows) {
    const Problem& p = job.problem;
    task = rows;
    count = static_cast<int>(rows.rows);
    padded_count = round_up(count, kRowStep);
    band = p.host_band(rows.b);
    const auto first = static_cast<int>(rows.first_row / group);
    const auto first_member = static_cast<int>(rows.first_row % group);
    if (p.topk > 0) {
      chosen = chosen_keys(p, rows.b, first);
      bounds = {band.seq_q, static_cast<int>(chosen.size())};
    } else {
      bounds = p.host_band(rows.b);
    }
    prefix = bounds.prefix_end();
    for (int row = 0; row < padded_count; row += kLanes) {
      Ints step = Min(Iota(kInts, 0) + Set(kInts, row), Set(kInts, count - 1));
      Ints member = Zero(kInts);
      if (group > 1) {
        int steps[kLanes];
        member = step + Set(kInts, first_member);
        StoreU(member, kInts, steps);
        for (int& lane : steps) lane /= group;
        step = LoadU(kInts, steps);
        member -= step * Set(kInts, group);
      }
      StoreU(step + Set(kInts, first), kInts, position + row);
      StoreU(member + Set(kInts, rows.kv_head * group), kInts, head + row);
      set_ranges(row, step + Set(kInts, first + band.diagonal(0)));
      store(splat(kLowest), peak + row);
      store(Zero(kFloats), total + row);
    }
    for (int i = 0; bounds.chunk > 0 && i < padded_count; ++i) {
      const KeyRange range = bounds.keys(position[i]);
      begin[i] = range.begin;
      end[i] = range.end;
    }
    for (int i = 0; p.alibi_slopes && i < padded_count; ++i) {
      slope[i] = *p.alibi_slopes.row<const float>(head[i], 0, 0);
    }
    for (int i = 0; p.dropout > 0 && i < count; ++i) {
      const DropoutStream stream = dropout_stream(job.seed, rows.b, head[i], position[i]);
      dropout_offset[i] = stream.offset;
      dropout_twist[i] = stream.twist;
    }
  }

  KeyRange keys() const { return hull_of(bounds, position[0], position[count - 1]); }
  bool has_choice() const { return job.problem.topk > 0; }

  // The addresses of `keys` rows of K or V from `first` on, padded to `padded_keys`.
  RowList locate_cache(const Tensor& cache, int first, int keys, int padded_keys, void** to) const {
    if (has_choice()) {
      return locate_chosen(job.problem, cache, task, chosen.subspan(first, keys), padded_keys, to);
    }
    return locate_keys(job.problem, cache, task, first, keys, padded_keys, to);
  }

  // What the mask adds to a row's scores of `keys` keys from `first` on.
  void load_bias(int row, int first, int keys, float* bias) const {
    const Tensor& mask = job.problem.mask;
    if (!has_choice()) return load_mask(mask, task.b, head[row], position[row], first, keys, bias);
    gather_mask(mask, task.b, head[row], position[row], chosen.subspan(first, keys), bias);
  }

  // The addresses of the first `rows` rows in a tensor shaped like Q, the output or a mask.
  RowList locate(const Tensor& tensor, int rows, void** to) const {
    const std::ptrdiff_t bytes = size_of(tensor.dtype);
    const std::ptrdiff_t head_step = tensor.stride[1] * bytes, step = tensor.stride[2] * bytes;
    char* first = static_cast<char*>(tensor.data) + tensor.offset(task.b, 0, 0) * bytes;
    const int even = group == 1 ? std::min(rows, count) : 0;
    list_rows(first + head[0] * head_step + position[0] * step, step, even, to);
    for (int i = even; i < rows; ++i) to[i] = first + head[i] * head_step + position[i] * step;
    return {to, rows, static_cast<int>(tensor.shape[3]), tensor.dtype};
  }
  RowList locate(const Tensor& tensor, int rows) const { return locate(tensor, rows, addresses); }

  // A row's place in [batch, heads, seq_q].
  std::int64_t index(int row) const {
    const Problem& p = job.problem;
    return (std::int64_t{task.b} * p.heads + head[row]) * p.seq_q + position[row];
  }

  // For the vector of rows from `row` on, starting at `key`.
  Dropper dropper(int row, int key) const {
    return {job.problem.dropout, LoadU(kBits, dropout_offset + row),
            LoadU(kBits, dropout_twist + row), Set(kBits, key)};
  }

  // Zeroes the dropped ones among a row's weights, which are those of `keys` keys from `first` on.
  HWY_NOINLINE void drop(int row, int first, int keys, float* weights) const {
    Dropper dropper(job.problem.dropout, Set(kBits, dropout_offset[row]),
                    Set(kBits, dropout_twist[row]), Iota(kBits, 0) + Set(kBits, first));
    for (float* at = weights; at < weights + keys; at += kLanes) {
      store(IfThenZeroElse(dropper.next_dropped(kLanes), load(at)), at);
    }
  }

  // Once every key is in `peak` and `total`: sets `factor` to what the summed values are to be
  // multiplied by, and writes the log-sum-exp and the statistics.
  void finish(const Scoring& scoring) const {
    const Problem& p = job.problem;
    const auto* sinks = static_cast<const float*>(p.sinks.data);
    auto* lse = static_cast<float*>(p.lse.data);
    for (int row = 0; row < count; row += kLanes) {
      float lanes[kLanes];
      for (int i = 0; sinks != nullptr && i < kLanes; ++i) lanes[i] = sinks[head[row + i]];
      const Floats high = scoring.natural(load(peak + row)), sum = load(total + row);
      const Normalised done =
          sinks != nullptr ? normalise(high, sum, load(lanes)) : normalise(high, sum);
      const int used = std::min(kLanes, count - row);
      if (lse != nullptr && group == 1) {
        store_part(done.log_sum_exp, kFloats, lse + index(row), used);
      } else if (lse != nullptr) {
        store(done.log_sum_exp, lanes);
        for (int i = 0; i < used; ++i) lse[index(row + i)] = lanes[i];
      }
      store(done.factor, lanes);
      for (int i = 0; job.statistics != nullptr && i < used; ++i) {
        job.statistics[index(row + i)] = {peak[row + i], lanes[i]};
      }
      store(done.factor * splat(dropout_gain(p.dropout)), factor + row);
    }
  }

  const Job& job;
  const int group;
  Task task;
  Band band;
  // Under top-k the block is one query, and what the kernels call a key is a place in this list.
  std::span<const std::int32_t> chosen;
  Band bounds;     // the band, or one that lets all those places through
  int prefix = 0;  // its end
  int count = 0;
  int padded_count = 0;
  int *position, *head;
  int *begin, *end;  // of the keys in the band
  std::uint32_t *dropout_offset, *dropout_twist;
  float* slope;  // ALiBi's
  float *peak, *total, *factor;
  void** addresses;

 private:
  // Band::keys without a chunk, for the vector of rows from `row` on.
  HWY_INLINE void set_ranges(int row, Ints diagonal) const {
    const Ints none = Zero(kInts), all = Set(kInts, bounds.seq_kv);
    const bool is_causal = bounds.causal != SDPA_CAUSAL_NONE;
    const int left = is_causal ? bounds.window - 1 : bounds.window_left;
    const int right = is_causal ? 0 : bounds.window_right;
    const Ints past = Min(diagonal, all - Set(kInts, right + 1)) + Set(kInts, right + 1);
    StoreU(left < 0 ? none : Clamp(diagonal - Set(kInts, left), none, all), kInts, begin + row);
    StoreU(right < 0 ? all : Max(past, none), kInts, end + row);
  }
};

// What a task that saw only some of the keys leaves in Job::partials.
struct Partial {
  Partial(const Job& job, const Task& task)
      : peak(job.partials + task.partial),
        total(peak + padded(task.rows)),
        sums{total + padded(task.rows), padded(job.problem.head_dim_v)} {}

  void keep_state(const Block& block) const {
    std::copy_n(block.peak, block.padded_count, peak);
    std::copy_n(block.total, block.padded_count, total);
  }

  float *peak, *total;
  Matrix sums;  // [row][dim]
};

// Writes the output from sums[row][dim].
inline void write_output(const Block& block, const Scoring& scoring, Matrix sums) {
  block.finish(scoring);
  unpack_rows(sums, block.locate(block.job.problem.out, block.count),
              [&](int row) { return block.factor[row]; });
}

SDPA_END_PATH
