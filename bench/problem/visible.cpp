#include "bench/problem/visible.h"

#include <algorithm>
#include <optional>

#include "bench/problem/mask.h"
#include "bench/problem/topk.h"

namespace sdpa {
namespace {

// The sum of clamp(t, 0, limit) over all t below `end`.
Wide ramp_sum(Wide end, Wide limit) {
  const Wide rising = std::clamp<Wide>(end, 0, limit);
  return rising * (rising - 1) / 2 + std::max<Wide>(end - limit, 0) * limit;
}

// Of these keys with the rows that have these diagonals.
Wide pairs_within(Sides sides, KeyRange diagonals, KeyRange keys) {
  if (diagonals.size() <= 0 || keys.size() <= 0) return 0;
  const auto pairs_before = [&](std::int64_t offset) {
    return ramp_sum(diagonals.end + offset - keys.begin, keys.size()) -
           ramp_sum(diagonals.begin + offset - keys.begin, keys.size());
  };
  return pairs_before(sides.right + 1) - pairs_before(-sides.left);
}

// Of one head, by position alone.
Wide position_pairs(const Case& c, std::int64_t b) {
  const auto [seq_q, seq_kv] = lengths_of(c, b);
  const KeyRange diagonals{diagonal_of(c, b, 0), diagonal_of(c, b, seq_q)};
  const KeyRange keys{prefix_of(c, b).end, seq_kv};
  const Wide in_prefix = Wide{seq_q} * keys.begin;
  const std::int64_t chunk = c.attention_chunk;
  if (chunk == 0) return in_prefix + pairs_within(sides_of(c), diagonals, keys);

  const auto in_chunk = [&](std::int64_t n) {
    const KeyRange whole{n * chunk, (n + 1) * chunk};
    return pairs_within(sides_of(c), common_part(diagonals, whole), common_part(keys, whole));
  };
  // The chunks between these two are whole, and so alike.
  const std::int64_t first = std::max(diagonals.begin, keys.begin) / chunk;
  const std::int64_t last = (std::min(diagonals.end, keys.end) - 1) / chunk;
  if (last <= first) return in_prefix + in_chunk(first);
  return in_prefix + in_chunk(first) + (last - first - 1) * in_chunk(first + 1) + in_chunk(last);
}

// That some row sees, by position alone. The bands of neighbouring rows touch.
KeySet position_keys(const Case& c, std::int64_t b) {
  const std::int64_t rows = lengths_of(c, b).seq_q;
  if (rows == 0) return {};
  KeySet keys(prefix_of(c, b));
  keys.append({band_of(c, b, 0).begin, band_of(c, b, rows - 1).end});
  return keys;
}

Visible visible_by_position(const Case& c, std::int64_t b) {
  return {position_pairs(c, b) * c.heads, Wide{position_keys(c, b).size()} * c.kv_heads};
}

std::vector<KeyRange> parts_within(const std::vector<KeyRange>& ranges, const KeySet& keys) {
  std::vector<KeyRange> parts;
  for (const auto [begin, end] : ranges) {
    for (auto run = std::ranges::upper_bound(keys.ranges(), begin, {}, &KeyRange::end);
         run != keys.ranges().end() && run->begin < end; ++run)
      parts.push_back(common_part({begin, end}, *run));
  }
  return parts;
}

// How often each key was in the ranges that were added.
class Cover {
 public:
  explicit Cover(std::int64_t keys) : steps_(keys + 1) {}

  void add(const std::vector<KeyRange>& ranges) {
    for (const KeyRange range : ranges) {
      ++steps_[range.begin];
      --steps_[range.end];
    }
  }
  // The sum over these keys. Those that were ever added go into `used`.
  Wide sum_over(const KeySet& keys, KeySet& used) const {
    Wide sum = 0;
    std::int64_t count = 0;
    std::int64_t key = 0;
    for (const KeyRange range : keys.ranges()) {
      for (; key < range.end; ++key) {
        count += steps_[key];
        if (key < range.begin || count == 0) continue;
        sum += count;
        used.append({key, key + 1});
      }
    }
    return sum;
  }

 private:
  std::vector<std::int64_t> steps_;
};

// Keys that some row may take, and none has taken yet.
class UntakenKeys {
 public:
  explicit UntakenKeys(std::int64_t keys) : is_untaken_(keys) {}

  void add(KeyRange range) {
    for (std::int64_t key = range.begin; key < range.end; ++key) is_untaken_[key] = true;
    count_ += std::max<std::int64_t>(range.size(), 0);
  }
  void take(KeyRange range) {
    for (std::int64_t key = range.begin; key < range.end; ++key) {
      count_ -= is_untaken_[key] ? 1 : 0;
      is_untaken_[key] = false;
    }
  }
  // No range may begin before the one that was asked about last.
  bool has_some_of(KeyRange range) {
    first_ = std::max(first_, range.begin);
    while (first_ < range.end && !is_untaken_[first_]) ++first_;
    return first_ < range.end;
  }
  std::int64_t count() const { return count_; }

 private:
  std::vector<bool> is_untaken_;
  std::int64_t first_ = 0;
  std::int64_t count_ = 0;
};

class VisibleCounter {
 public:
  VisibleCounter(const Case& c, std::uint64_t seed, void (*at_each_row)())
      : c_(c), seed_(seed), at_each_row_(at_each_row), size_(mask_shape_of(c)) {
    const bool hides_nothing = c.mask == MaskKind::additive && c.mask_density.value_or(1) == 1 &&
                               c.mask_pattern == MaskPattern::none;
    if (c.mask != MaskKind::none && !hides_nothing) mask_.emplace(c, seed);
  }

  Visible entry(std::int64_t b) {
    Wide pairs_in_runs = 0;
    Visible visible =
        topk_hides_keys(c_) ? with_topk(b, pairs_in_runs) : visible_by_position(c_, b);
    if (c_.mask == MaskKind::none) return visible;
    visible.mask_elements =
        size_[1] * std::min(visible.pairs / c_.heads, Wide{size_[2]} * size_[3]);
    if (topk_hides_keys(c_) && mask_is_one_run(c_)) {
      visible.pairs = pairs_in_runs;
    } else if (mask_) {
      apply_mask(b, visible);
    }
    return visible;
  }

 private:
  template <class Visit>
  void for_each_row(std::int64_t b, Visit visit) const {
    for (std::int64_t row = 0; row < lengths_of(c_, b).seq_q; ++row) {
      if (at_each_row_) at_each_row_();
      visit(row);
    }
  }

  // Every row takes the prefix and its diagonal. So only a row that could take some other key,
  // which no row has taken yet, has to be drawn. The keys are those in the mask's runs.
  Visible with_topk(std::int64_t b, Wide& pairs_in_runs) {
    const KeyRange prefix = prefix_of(c_, b);
    const auto offered = [&](std::int64_t row, KeyRange run) {
      return common_part(common_part(band_of(c_, b, row), run), {prefix.end, c_.seq_kv});
    };
    KeySet in_prefix;
    KeySet in_bands;
    KeySet diagonals;
    for_each_row(b, [&](std::int64_t row) {
      const KeyRange run = run_of_mask(c_, seed_, b, row);
      const std::int64_t diagonal = diagonal_of(c_, b, row);
      in_prefix.append(common_part(prefix, run));
      in_bands.append(offered(row, run));
      diagonals.append(common_part(offered(row, run), {diagonal, diagonal + 1}));
    });
    UntakenKeys untaken(c_.seq_kv);
    for (const KeyRange range : in_bands.ranges()) untaken.add(range);
    for (const KeyRange range : diagonals.ranges()) untaken.take(range);
    Visible visible;
    for_each_row(b, [&](std::int64_t row) {
      const RowChoice choice(c_, seed_, b, row);
      visible.pairs += Wide{choice.key_count()} * c_.heads;
      pairs_in_runs += Wide{choice.key_count_in_run()} * c_.heads;
      visible.indices += choice.block_count();
      if (!untaken.has_some_of(offered(row, choice.run()))) return;
      for (const KeyRange range : choice.draw(scratch_))
        untaken.take(common_part(range, choice.run()));
    });
    visible.keys = Wide{in_prefix.size() + in_bands.size() - untaken.count()} * c_.kv_heads;
    return visible;
  }

  // In no order, since sorting would be most of the work.
  std::vector<KeyRange> before_mask(std::int64_t b, std::int64_t row) {
    if (!topk_hides_keys(c_)) return keys_of(c_, b, row).ranges();
    return RowChoice(c_, seed_, b, row).draw(scratch_);
  }

  void apply_mask(std::int64_t b, Visible& visible) {
    MaskSource& mask = mask_.value();
    const bool has_rows = size_[2] > 1;
    const std::int64_t group = std::min(size_[1], c_.heads / c_.kv_heads);
    Cover cover(c_.seq_kv);
    if (!has_rows) for_each_row(b, [&](std::int64_t row) { cover.add(before_mask(b, row)); });
    visible.pairs = visible.keys = 0;
    for (std::int64_t first = 0; first < size_[1]; first += group) {
      KeySet used_by_group;
      for (std::int64_t h = first; h < first + group; ++h) {
        if (has_rows) {
          cover = Cover(c_.seq_kv);
          for_each_row(b, [&](std::int64_t row) {
            cover.add(parts_within(before_mask(b, row), mask.shown(b % size_[0], h, row)));
          });
        }
        KeySet used;
        const KeySet keys =
            has_rows ? KeySet(KeyRange{0, c_.seq_kv}) : mask.shown(b % size_[0], h, 0);
        visible.pairs += cover.sum_over(keys, used) * (c_.heads / size_[1]);
        used_by_group = union_of(used_by_group, used);
      }
      visible.keys += Wide{used_by_group.size()} * (size_[1] > 1 ? 1 : c_.kv_heads);
    }
  }

  const Case& c_;
  std::uint64_t seed_;
  void (*at_each_row_)();
  Extents size_;  // of the mask
  std::optional<MaskSource> mask_;
  std::vector<std::int32_t> scratch_;
};

template <class Count>
Visible sum_over_batch(const Case& c, bool entries_differ, Count count) {
  const bool mask_per_entry = c.mask != MaskKind::none && mask_shape_of(c)[0] > 1;
  const std::int64_t distinct = entries_differ || !c.lengths.empty() ? c.batch : 1;
  Visible total;
  for (std::int64_t b = 0; b < distinct; ++b) {
    const Visible entry = count(b);
    total.pairs += entry.pairs * (c.batch / distinct);
    total.keys += entry.keys * (c.batch / distinct);
    total.indices += entry.indices * (c.batch / distinct);
    total.mask_elements = mask_per_entry ? total.mask_elements + entry.mask_elements
                                         : std::max(total.mask_elements, entry.mask_elements);
  }
  return total;
}

}  // namespace

Visible count_visible(const Case& c, std::uint64_t seed, void (*at_each_row)()) {
  VisibleCounter counter(c, seed, at_each_row);
  const bool differ = topk_hides_keys(c) || (c.mask != MaskKind::none && mask_shape_of(c)[0] > 1);
  return sum_over_batch(c, differ, [&](std::int64_t b) { return counter.entry(b); });
}

Visible bound_visible(const Case& c) {
  return sum_over_batch(c, false, [&](std::int64_t b) {
    Visible visible = visible_by_position(c, b);
    if (!topk_hides_keys(c)) return visible;
    const Wide listed = std::min(visible.pairs / c.heads, Wide{lengths_of(c, b).seq_q} * c.topk);
    return Visible{listed * c.heads, std::min(visible.keys, listed * c.kv_heads), 0,
                   listed / c.topk_block};
  });
}

}  // namespace sdpa
