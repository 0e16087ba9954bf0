#include "kernels/cpu/flash/schedule.h"

#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "kernels/cpu/flash/choosers.h"

namespace sdpa::kernels::cpu {
namespace {

// In multiply-adds: a few microseconds. Less is not worth handing to another thread.
constexpr double kLeastShare = 4e5;
constexpr double kLeastPart = 8e6;
constexpr int kLeastSplitKeys = 256;
constexpr int kMostHeadsTogether = 8;
constexpr int kUsualTasks = 16;

bool takes_queries_in_turn(const Problem& problem) { return problem.topk > 0 && problem.seq_q > 1; }

// The work on one key head of a batch entry.
class Head {
 public:
  Head(const Problem& problem, int b, const Tiling& tiling)
      : band_(problem.host_band(b)),
        group_(problem.group()),
        topk_(problem.topk),
        unit_(takes_queries_in_turn(problem) ? group_ : tiling.panel_rows),
        dims_(problem.head_dim + problem.head_dim_v),
        tiling_(tiling) {}

  std::int64_t rows() const { return std::int64_t{band_.seq_q} * group_; }

  KeyRange keys(std::int64_t first, std::int64_t end) const {
    if (topk_ > 0) return {0, std::min(topk_, band_.seq_kv)};
    return hull_of(band_, query_of(first), query_of(end - 1));
  }

  // The whole tiles between the prefix and the band that no row from `first` on sees. It may end
  // before it begins.
  KeyRange gap(std::int64_t first) const {
    if (topk_ > 0 || band_.prefix == 0) return {};
    return {round_up(band_.prefix_end(), kDecodeKeys),
            band_.keys(query_of(first)).begin / kDecodeKeys * kDecodeKeys};
  }

  // The rows that are added to a task at a time.
  int unit() const { return unit_; }

  // In multiply-adds. Reading a key costs about as much as `few_rows` rows do.
  double cost(std::int64_t first, std::int64_t end) const {
    double sum = 0;
    for (; first < end; first += unit()) {
      const std::int64_t count = std::min<std::int64_t>(unit(), end - first);
      const int seen = count_seen(band_, query_of(first), query_of(first + count - 1));
      sum += static_cast<double>(std::max<std::int64_t>(count, tiling_.few_rows)) *
             ((topk_ > 0 ? std::min(topk_, seen) : seen) + 1) * dims_;
    }
    return sum;
  }

 private:
  int query_of(std::int64_t row) const { return static_cast<int>(row / group_); }

  Band band_;
  int group_;
  int topk_;
  int unit_;
  int dims_;
  Tiling tiling_;
};

// Packing K and V pays from fewer rows on where it is done anyway, or where keys are few.
int few_rows_of(const Problem& problem, const Pass& pass) {
  constexpr int kLeastKeys = 64;
  const std::int64_t rows = rows_together(problem);
  const bool streams_all = rows <= pass.most_streamed_rows && problem.seq_kv >= kLeastKeys;
  return std::max({pass.lanes / 2, 4, streams_all ? static_cast<int>(rows) : 0});
}

// A tile of scores takes two thirds of L1, and a block's packed rows a third of L2.
Tiling choose_tiling(const Problem& problem, const Pass& pass, const Machine& machine,
                     std::int64_t floats_per_row) {
  const int panel = pass.panel_rows;
  const auto keys = static_cast<int>(machine.l1_bytes * 2 / 3 / 4 / panel / kPadding * kPadding);
  const std::int64_t fitting = machine.l2_bytes / 3 / 4 / floats_per_row / panel;
  const std::int64_t needed = divide_up(rows_together(problem), panel);
  const std::int64_t blocks = divide_up(needed, std::max<std::int64_t>(fitting, 1));
  return {.panel_rows = panel,
          .block_rows = static_cast<int>(divide_up(needed, blocks)) * panel,
          .tile_keys = std::clamp(std::min(keys, round_up(problem.seq_kv, kPadding)), kPadding,
                                  pass.most_tile_keys),
          .few_rows = few_rows_of(problem, pass),
          .streams = machine.streams.value_or(problem.is_quantised() ? 4 : 8)};
}

// Whoever reads one of several interleaved heads has memory fetch the others too. So they are read
// side by side, unless they are all in L2 anyway. Their rows lie far apart, and take more streams.
// Keys that are chosen from pages far apart each cost a walk of the processor's page table, in
// which the heads of a page are neighbours.
void join_heads(const Problem& p, const Machine& machine, Tiling& tiling) {
  const bool is_scattered =
      p.topk > 0 && p.topk_block < p.page_size && p.seq_kv / p.page_size > p.topk;
  if (!has_interleaved_heads(p) && !is_scattered) return;
  const double bytes = 1.0 * p.batch * p.kv_heads * p.seq_kv * (p.head_dim + p.head_dim_v) *
                       size_of(p.k.dtype) / values_per_element(p.k.dtype);
  if (bytes <= 1.0 * machine.threads * machine.l2_bytes) return;
  tiling.heads_together = divide_up(p.kv_heads, divide_up(p.kv_heads, kMostHeadsTogether));
  if (p.page_size != 1) tiling.streams = std::min(2 * tiling.streams, kDecodeKeys);
}

// Cuts the work into shares that shrink as it runs out, so that the threads finish together.
class Dealer {
 public:
  Dealer(const Problem& problem, const Tiling& tiling, int threads, bool equal_shares = false)
      : schedule_{.tiling = tiling, .has_equal_shares = equal_shares}, threads_(threads) {
    schedule_.tasks.reserve(kUsualTasks);
    schedule_.shares.reserve(kUsualTasks);
    schedule_.merges.reserve(kUsualTasks);
    std::vector<double> costs;
    for (int b = 0; b < problem.batch; ++b) {
      const Head head(problem, b, tiling);
      costs.push_back(head.cost(0, head.rows()));
      longest_first_.push_back(b);
    }
    if (problem.host_lengths != nullptr)
      std::ranges::stable_sort(longest_first_, [&](int a, int b) { return costs[a] > costs[b]; });
    total_ = left_ = std::reduce(costs.begin(), costs.end()) * problem.kv_heads;
  }

  const std::vector<int>& longest_first() const { return longest_first_; }
  double next_share() const {
    return schedule_.has_equal_shares ? part_of_total(16) : part_of(left_, 3);
  }
  double part_of_total(int parts_per_thread) const { return part_of(total_, parts_per_thread); }

  void add(const Task& task, double cost) {
    if (held_ == 0 || held_ + cost > limit_) {
      schedule_.shares.push_back({.first = schedule_.tasks.size()});
      held_ = 0;
      limit_ = next_share();
    }
    schedule_.tasks.push_back(task);
    ++schedule_.shares.back().count;
    held_ += cost;
    left_ -= cost;
  }

  // Adds tasks that each compute a part of one result.
  void add_parts(const std::vector<Task>& parts, double cost, std::int64_t partial_size) {
    if (parts.size() == 1) return add(parts[0], cost);
    schedule_.merges.push_back({schedule_.tasks.size(), parts.size()});
    for (Task part : parts) {
      part.partial = schedule_.partials_size;
      schedule_.partials_size += partial_size;
      add(part, cost / static_cast<double>(parts.size()));
    }
  }

  Schedule finish() { return std::move(schedule_); }

 private:
  double part_of(double work, int parts_per_thread) const {
    return threads_ == 1 ? HUGE_VAL : std::max(work / threads_ / parts_per_thread, kLeastShare);
  }

  Schedule schedule_;
  int threads_;
  std::vector<int> longest_first_;
  double total_ = 0, left_ = 0, held_ = 0, limit_ = 0;
};

std::vector<Task> split_keys(Task task, double wanted) {
  const KeyRange all = task.keys;
  const int count = all.end - all.begin;
  const int parts = std::max(
      1, static_cast<int>(std::min(wanted, 1.0 * count * task.kv_heads / kLeastSplitKeys)));
  const int step = round_up(divide_up(count, parts), 2 * kPadding);
  std::vector<Task> tasks;
  do {
    task.keys.end = task.keys.begin + std::min(step, all.end - task.keys.begin);
    tasks.push_back(task);
    task.keys.begin = task.keys.end;
  } while (task.keys.end < all.end);
  return tasks;
}

// No part has the keys of `gap`, which lies within the task's.
std::vector<Task> split_keys_around(KeyRange gap, const Task& task, double wanted) {
  if (gap.begin >= gap.end) return split_keys(task, wanted);
  const double count = task.keys.end - task.keys.begin - (gap.end - gap.begin);
  std::vector<Task> tasks;
  for (const KeyRange keys : {KeyRange{task.keys.begin, gap.begin}, {gap.end, task.keys.end}}) {
    Task side = task;
    side.keys = keys;
    for (const Task& part :
         split_keys(side, std::round(wanted * (keys.end - keys.begin) / count))) {
      tasks.push_back(part);
    }
  }
  return tasks;
}

std::vector<Task> split_rows(Task task, const Head& head, int parts, int panel_rows) {
  const double total = head.cost(0, head.rows());
  std::vector<Task> tasks;
  double done = 0;
  for (std::int64_t row = 0; row < head.rows(); row += panel_rows) {
    const std::int64_t end = std::min(row + panel_rows, head.rows());
    done += head.cost(row, end);
    if (end < head.rows() && done * parts < total * static_cast<double>(tasks.size() + 1)) continue;
    task.rows = end - task.first_row;
    tasks.push_back(task);
    task.first_row = end;
  }
  if (tasks.empty()) tasks.push_back(task);  // no queries: dK and dV are still to be zeroed
  return tasks;
}

// The fewest parts of each key head that the threads can share evenly.
double even_parts_of(const Problem& problem, const Machine& machine, int heads_together = 1) {
  const std::int64_t tasks =
      std::int64_t{problem.batch} * divide_up(problem.kv_heads, heads_together);
  return 1.0 * machine.threads / std::gcd(tasks, machine.threads);
}

// A copy pays where a few tasks read each part of it. Its size is capped, to keep memory linear.
Schedule with_mask_copy(Schedule schedule, const Problem& problem) {
  constexpr double kMostBytes = 40 << 20;
  constexpr int kLeastReaders = 3;
  const std::int64_t rows = std::int64_t{problem.seq_q} * problem.group();
  if (!mask_is_per_row(problem) || problem.host_lengths != nullptr || problem.topk > 0)
    return schedule;
  const MaskCopy copy(problem, schedule.tiling.panel_rows);
  const double heads = 1.0 * copy.entries * copy.kv_heads;
  const double floats = heads * copy.panels * copy.panel_size;
  if (rows <= schedule.tiling.few_rows || floats * sizeof(float) > kMostBytes ||
      1.0 * problem.batch * problem.kv_heads < kLeastReaders * heads) {
    return schedule;
  }
  schedule.mask_copy_size = static_cast<std::int64_t>(floats);
  for (int b = 0; b < copy.entries; ++b) {
    for (int kv_head = 0; kv_head < copy.kv_heads; ++kv_head) {
      for (std::int64_t row = 0; row < rows; row += copy.panel_rows) {
        schedule.mask_copies.push_back({schedule.tasks.size(), 1});
        schedule.tasks.push_back(
            {b, kv_head, row, std::min<std::int64_t>(copy.panel_rows, rows - row)});
      }
    }
  }
  return schedule;
}

// Short rows have no hidden patches worth a pass of their own.
Schedule with_mask_steps(Schedule schedule, const Problem& problem) {
  constexpr int kLeastKeys = 256;
  schedule.surveys_mask = problem.mask.stride[2] != 0 && problem.mask.stride[3] == 1 &&
                          problem.topk == 0 && problem.seq_kv >= kLeastKeys &&
                          rows_together(problem) > schedule.tiling.few_rows;
  return with_mask_copy(std::move(schedule), problem);
}

Schedule schedule_stretches(const Problem& problem, const Tiling& tiling, int threads) {
  Dealer dealer(problem, tiling, threads);
  const std::int64_t rows = std::int64_t{tiling.stretch} * problem.group();
  for (const int b : dealer.longest_first()) {
    const Head head(problem, b, tiling);
    for (std::int64_t end = head.rows(), first = 0; end > 0; end = first) {
      first = (end - 1) / rows * rows;
      const double cost = head.cost(first, end);
      for (int kv_head = 0; kv_head < problem.kv_heads; ++kv_head) {
        dealer.add({b, kv_head, first, end - first, head.keys(first, end)}, cost);
      }
    }
  }
  return dealer.finish();
}

}  // namespace

Machine this_machine(int threads) {
  const auto cache = [](int name, std::int64_t usual) {
    const std::int64_t bytes = sysconf(name);
    return bytes > 0 ? bytes : usual;
  };
  Machine machine{threads, cache(_SC_LEVEL1_DCACHE_SIZE, 32 << 10),
                  cache(_SC_LEVEL2_CACHE_SIZE, 512 << 10)};
#ifdef __x86_64__
  machine.extensions = {.vnni = __builtin_cpu_supports("avx512vnni") != 0,
                        .vbmi = __builtin_cpu_supports("avx512vbmi") != 0};
#endif
  return machine;
}

Schedule schedule_forward(const Problem& problem, const Pass& pass, const Machine& machine) {
  Tiling tiling =
      choose_tiling(problem, pass, machine, padded(problem.head_dim + problem.head_dim_v));
  if (problem.topk > 0) {
    tiling = with_cells(tiling, problem, pass, machine.threads, machine.l2_bytes);
    if (tiling.cell_keys > 0) return schedule_stretches(problem, tiling, machine.threads);
  }
  const bool in_turn = takes_queries_in_turn(problem);
  const bool is_decode = !in_turn && rows_together(problem) <= tiling.few_rows;
  if (is_decode) join_heads(problem, machine, tiling);
  const bool is_plain_decode = is_decode && problem.host_lengths == nullptr;
  Dealer dealer(problem, tiling, machine.threads, is_plain_decode);
  const double even_parts = even_parts_of(problem, machine, tiling.heads_together);
  for (const int b : dealer.longest_first()) {
    const Head head(problem, b, tiling);
    const int unit = head.unit();
    for (int kv_head = 0; kv_head < problem.kv_heads; kv_head += tiling.heads_together) {
      const int kv_heads = std::min(tiling.heads_together, problem.kv_heads - kv_head);
      // From the last rows to the first: under causality the cheap ones then come last.
      for (std::int64_t end = head.rows(), first = 0; end > 0; end = first) {
        first = (end - 1) / unit * unit;
        double cost = head.cost(first, end) * kv_heads;
        // A few rows beyond whole panels would take a vector's time: they go to the other kernel.
        const bool few = end - first <= tiling.few_rows;
        while (first > 0 && (in_turn || (!few && end - first + unit <= tiling.block_rows))) {
          const double more = head.cost(first - unit, first);
          if (cost + more > dealer.next_share()) break;
          cost += more;
          first -= unit;
        }
        Task task{b, kv_head, first, end - first, head.keys(first, end)};
        task.kv_heads = kv_heads;
        if (few) task.keys.begin -= task.keys.begin % kDecodeKeys;
        // A part costs microseconds: its streams start cold, and its sums move to another thread.
        const double most = dealer.part_of_total(2);
        double parts =
            std::ceil(cost / (few ? std::clamp(kLeastPart, dealer.part_of_total(16), most) : most));
        if (is_plain_decode && machine.threads > 1)
          parts = even_parts *
                  std::max(1.0, std::floor(std::min(parts, cost / kLeastPart) / even_parts));
        if (in_turn && task.rows > std::min(unit, tiling.block_rows)) parts = 1;
        // Only the kernel for many rows steps over the gap by itself.
        const KeyRange gap = few || parts > 1 ? head.gap(first) : KeyRange{};
        dealer.add_parts(split_keys_around(gap, task, parts), cost,
                         kv_heads * forward_partial_size(problem, task.rows));
      }
    }
  }
  return with_mask_steps(dealer.finish(), problem);
}

Schedule schedule_backward(const Problem& problem, const Pass& pass, const Machine& machine) {
  const Tiling tiling = choose_tiling(
      problem, pass, machine, 3 * padded(problem.head_dim) + 2 * padded(problem.head_dim_v));
  // Each part keeps sums of its own, so there are no more than it takes to deal them out evenly.
  const double even_parts =
      problem.host_lengths != nullptr ? HUGE_VAL : even_parts_of(problem, machine);
  Dealer dealer(problem, tiling, machine.threads);
  for (const int b : dealer.longest_first()) {
    const Head head(problem, b, tiling);
    const double cost = head.cost(0, head.rows());
    const double parts = std::min(even_parts, std::ceil(cost / dealer.part_of_total(3)));
    std::vector<Task> tasks =
        split_rows({.b = b}, head, static_cast<int>(parts), tiling.panel_rows);
    for (int kv_head = 0; kv_head < problem.kv_heads; ++kv_head) {
      for (Task& task : tasks) task.kv_head = kv_head;
      dealer.add_parts(tasks, cost, backward_partial_size(problem));
    }
  }
  Schedule schedule = dealer.finish();
  schedule.tiling.whole_heads =
      std::ranges::any_of(schedule.tasks, [](const Task& task) { return task.partial < 0; });
  return with_mask_steps(std::move(schedule), problem);
}

}  // namespace sdpa::kernels::cpu
