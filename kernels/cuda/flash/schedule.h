// Which tile comes when, and which blocks it visits. All of it runs on the host too.
#pragma once

#include "kernels/cuda/common/key_rules.h"
#include "kernels/cuda/flash/shapes.h"

namespace sdpa::kernels::cuda::hopper {

// An order for the `blocks` tiles of each of `heads` heads, counted over the batch. Heads go in
// sections that fit in L2; within a section, every head's longest tile comes first. The one narrow
// section is the first, so that the last can even out the multiprocessors' work.
struct Order {
  int heads = 0;
  int blocks = 0;
  int section = 1;

  struct Place {
    int head;
    int rank;  // 0 for the head's longest tile
  };

  SDPA_HOST_DEVICE int tiles() const { return heads * blocks; }
  SDPA_HOST_DEVICE Place place(int index) const {
    const int narrow = heads % section;
    const int passed = index / blocks;  // heads' worth of tiles before this one
    const int first = passed < narrow ? 0 : passed - (passed - narrow) % section;
    const int width = passed < narrow ? narrow : section;
    const int within = index - first * blocks;
    return {first + within % width, within / width};
  }
};

// Consecutive rows of one head.
struct alignas(16) RowTile {
  int batch = 0;
  int head = 0;
  int row = 0;  // negative where a causal head's short tile is its first
  Lengths lengths;

  // A warpgroup with no rows is given some past the end, which read as zeros and are not stored.
  SDPA_HOST_DEVICE int group_row(int group) const {
    const int first = row + group * kGroupRows;
    return first < 0 ? lengths.seq_q : first;
  }
};

// Blocks [begin, end) hold a visible pair; nothing is hidden in [clear_begin, clear_end). The first
// `prefix` keys are visible too. That is kept in keys, as a kernel's argument needs no register.
struct BlockSpan {
  int begin = 0, end = 0;
  int clear_begin = 0, clear_end = 0;
  int size = 1;  // of a block
  int prefix = 0;

  SDPA_HOST_DEVICE int count() const {
    return std::min((prefix + size - 1) / size, begin) + end - begin;
  }
  SDPA_HOST_DEVICE bool in_gap(int block) const { return block < begin && block * size >= prefix; }
  SDPA_HOST_DEVICE bool on_edge(int block) const {
    const bool in_prefix = prefix > 0 && (block + 1) * size <= prefix;
    return (block < clear_begin && !in_prefix) || block >= clear_end;
  }
};

// Over blocks of `size`.
SDPA_HOST_DEVICE inline BlockSpan span_of(const Reach& reach, int size) {
  const auto& [some, all] = reach;
  if (some.begin >= some.end) return {.size = size};
  return {some.begin / size, (some.end + size - 1) / size, (all.begin + size - 1) / size,
          all.end / size, size};
}

// The blocks of `keys` keys that a tile of `rows` rows visits. One of the rows exists. It takes
// `Gap` to find those of a prefix that the rows' ranges do not meet.
template <bool Gap = true>
SDPA_HOST_DEVICE BlockSpan key_blocks(const KeyRules& rules, const RowTile& tile, int rows,
                                      int keys) {
  const Lengths lengths = tile.lengths;
  const int last = std::min(tile.row + rows, lengths.seq_q) - 1;
  Reach reach = Reach::of(rules.keys(lengths, std::max(tile.row, 0)), rules.keys(lengths, last));
  // Rows whose ranges all lie past the last key see the prefix alone.
  if (Gap && reach.some.begin == lengths.seq_kv) {
    reach.some = reach.all = {0, std::min(rules.prefix(), lengths.seq_kv)};
  }
  BlockSpan span = span_of(reach, keys);
  if (Gap) span.prefix = rules.prefix();
  return span;
}

// The rows that see a key, which may be past the length.
SDPA_HOST_DEVICE inline KeyRange rows_seeing(const KeyRules& rules, Lengths lengths, int key) {
  return key < lengths.seq_kv ? rules.rows(lengths, key) : KeyRange{};
}

// The blocks of `rows` rows that see any of `keys` keys from `key` on.
SDPA_HOST_DEVICE inline BlockSpan row_blocks(const KeyRules& rules, Lengths lengths, int key,
                                             int keys, int rows) {
  if (key >= lengths.seq_kv) return {};
  const bool whole = key + keys <= lengths.seq_kv;
  const int last = (whole ? key + keys : lengths.seq_kv) - 1;
  BlockSpan span = span_of(rules.rows_reach(lengths, key, last), rows);
  if (!whole) span.clear_end = 0;
  return span;
}

}  // namespace sdpa::kernels::cuda::hopper
