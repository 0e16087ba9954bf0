// The order in which a task of few rows reads its keys.
//
// A core fetches only so far ahead in one stream of addresses, so it reads several faster than one.
// Keys whose order does not matter are therefore cut into sections, and taken from each in turn.
#pragma once

#include "kernels/cpu/flash/simd/block.h"

SDPA_BEGIN_PATH

// The key at `keys.begin + n` stands for key n / count of section n % count.
struct Streams {
  KeyRange keys;  // whole tiles, which every row sees, and to whose scores no mask adds
  int count = 1;

  bool holds(int key) const { return keys.begin <= key && key < keys.end; }

  // The key that `key` stands for.
  int real(int key) const {
    const int n = key - keys.begin;
    return keys.begin + n % count * ((keys.end - keys.begin) / count) + n / count;
  }
};

// The longest run of tiles that a mask, which is the same for all rows, leaves as they are.
inline KeyRange longest_unmasked(const Block& block, KeyRange tiles) {
  constexpr int kAtOnce = 16 * kDecodeKeys;
  float bias[kAtOnce];
  KeyRange longest;
  for (int first = tiles.begin, begin = first; first < tiles.end; first += kAtOnce) {
    const int count = std::min(kAtOnce, tiles.end - first);
    load_mask(block.job.problem.mask, block.task.b, block.head[0], 0, first, count, bias);
    for (int tile = 0; tile < count; tile += kDecodeKeys) {
      Floats bits = Zero(kFloats);
      for (int key = 0; key < kDecodeKeys; key += kLanes) bits = Or(bits, load(bias + tile + key));
      const int end = first + tile + kDecodeKeys;
      if (any_bit(bits)) begin = end;
      if (end - begin > longest.end - longest.begin) longest = {begin, end};
    }
  }
  return longest;
}

// Dropout and a mask of many rows tell keys apart, and so leave them in order. Chosen keys have
// no order to begin with.
inline Streams streams_among(const Block& block, KeyRange seen_by_all) {
  const Problem& problem = block.job.problem;
  if (problem.dropout > 0 || mask_is_per_row(problem) || block.has_choice()) return {};
  KeyRange keys{round_up(seen_by_all.begin, kDecodeKeys),
                seen_by_all.end / kDecodeKeys * kDecodeKeys};
  if (problem.mask) keys = longest_unmasked(block, keys);
  // Sections a power of two apart would share the sets of L1, and turn their pages together.
  if ((keys.end - keys.begin) / kDecodeKeys % 2 == 0) keys.end -= kDecodeKeys;
  if (keys.end <= keys.begin) return {};
  // A stream's keys in one tile must lie in one page.
  const int count = block.job.tiling.streams;
  return {keys, problem.page_size % (kDecodeKeys / count) == 0 ? count : 1};
}

SDPA_END_PATH
