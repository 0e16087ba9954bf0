#include "kernels/cuda/flash/schedule.h"

#include <gmock/gmock.h>

#include <random>
#include <set>

#include "tests/unit/efficient/bands.h"

namespace sdpa::kernels::cuda::hopper {
namespace {

TEST(HopperOrder, HasEachTileOnceAndASectionsLongestFirst) {
  for (int heads = 1; heads <= 9; ++heads) {
    for (int section = 1; section <= heads; ++section) {
      const Order order{heads, 5, section};
      std::set<std::pair<int, int>> seen;
      int sections = 0;
      int previous_rank = order.blocks;
      for (int index = 0; index < order.tiles(); ++index) {
        const auto [head, rank] = order.place(index);
        ASSERT_TRUE(head >= 0 && head < heads && rank >= 0 && rank < order.blocks);
        seen.emplace(head, rank);
        sections += static_cast<int>(rank < std::exchange(previous_rank, rank));
      }
      EXPECT_EQ(std::ssize(seen), order.tiles());
      EXPECT_EQ(sections, (heads + section - 1) / section);
    }
  }
}

TEST(HopperOrder, ReachesTheLastOfTwoToTheThirtyTiles) {
  const Order order{1 << 20, 1 << 10, 1000};
  const auto [head, rank] = order.place(order.tiles() - 1);
  EXPECT_EQ(head, order.heads - 1);
  EXPECT_EQ(rank, order.blocks - 1);
}

std::vector<Band> random_bands() {
  std::mt19937 random(1);
  std::vector<Band> bands(1500);
  for (Band& band : bands) band = random_band(random, 40);
  return bands;
}

int visible_pairs(const Band& band, KeyRange rows, KeyRange keys) {
  int pairs = 0;
  for (int row = rows.begin; row < rows.end; ++row) {
    for (int key = keys.begin; key < keys.end; ++key)
      pairs += static_cast<int>(sees(band, row, key));
  }
  return pairs;
}

constexpr int kRows = 6;
constexpr int kKeys = 4;

TEST(HopperSpans, ATileVisitsTheKeysThatItSeesAndNoOthers) {
  for (const Band& band : random_bands()) {
    for (int row = 1 - kRows; row < band.seq_q; ++row) {
      const KeyRules rules(band);
      const RowTile tile{.row = row, .lengths = Lengths::of(band)};
      const BlockSpan span = rules.has_gap() ? key_blocks(rules, tile, kRows, kKeys)
                                             : key_blocks<false>(rules, tile, kRows, kKeys);
      const KeyRange rows{std::max(row, 0), std::min(row + kRows, band.seq_q)};
      int visited = 0;
      for (int block = 0; block * kKeys < band.seq_kv + kKeys; ++block) {
        const int pairs = visible_pairs(band, rows, {block * kKeys, (block + 1) * kKeys});
        ASSERT_EQ(!span.in_gap(block) && block < span.end, pairs > 0);
        ASSERT_EQ(span.on_edge(block), pairs < (rows.end - rows.begin) * kKeys);
        visited += static_cast<int>(pairs > 0);
      }
      ASSERT_EQ(span.count(), visited);
      ASSERT_EQ(key_blocks(rules, tile, kRows, kKeys).count(), visited);
    }
  }
}

TEST(HopperSpans, KeysVisitTheRowsThatSeeThemAndNoOthers) {
  for (const Band& band : random_bands()) {
    for (int key = 0; key < band.seq_kv + kKeys; key += kKeys) {
      const BlockSpan span = row_blocks(KeyRules(band), Lengths::of(band), key, kKeys, kRows);
      for (int block = 0; block * kRows < band.seq_q + kRows; ++block) {
        const int pairs =
            visible_pairs(band, {block * kRows, (block + 1) * kRows}, {key, key + kKeys});
        ASSERT_EQ(block >= span.begin && block < span.end, pairs > 0);
        ASSERT_EQ(span.on_edge(block), pairs < kRows * kKeys);
      }
    }
  }
}

}  // namespace
}  // namespace sdpa::kernels::cuda::hopper
