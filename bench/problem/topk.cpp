#include "bench/problem/topk.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>

#include "bench/base/parallel.h"
#include "bench/problem/mask.h"

namespace sdpa {
namespace {

// How many of `marked` items are among `drawn` of `all`: the hypergeometric distribution, but for
// tails of less than 10⁻¹².
std::int64_t draw_overlap(std::int64_t all, std::int64_t marked, std::int64_t drawn, Draws& draws) {
  constexpr double kNegligible = 1e-12;
  const std::int64_t least = std::max<std::int64_t>(drawn - (all - marked), 0);
  const std::int64_t most = std::min(drawn, marked);
  if (least >= most) return most;
  // The chance of count + 1 over that of count is rise / fall.
  const auto rise = [&](std::int64_t count) { return 1.0 * (marked - count) * (drawn - count); };
  const auto fall = [&](std::int64_t count) {
    return (count + 1.0) * (all - marked - drawn + count + 1);
  };
  const std::int64_t mode = std::clamp((drawn + 1) * (marked + 1) / (all + 2), least, most);
  // Goes out from the mode, until the chances add up to more than `enough`.
  const auto walk = [&](double enough) {
    double sum = 1;
    std::int64_t count = mode;
    for (double chance = 1; sum <= enough && count < most && chance > kNegligible; ++count)
      sum += chance *= rise(count) / fall(count);
    if (sum > enough) return std::pair(count, sum);
    count = mode;
    for (double chance = 1; sum <= enough && count > least && chance > kNegligible; --count)
      sum += chance *= fall(count - 1) / rise(count - 1);
    return std::pair(count, sum);
  };
  return walk(draws.uniform() * walk(HUGE_VAL).second).first;
}

}  // namespace

bool mask_is_one_run(const Case& c) {
  return (c.mask == MaskKind::padding || c.mask == MaskKind::document) &&
         c.mask_pattern == MaskPattern::none && mask_shape_of(c)[1] == 1 && mask_shape_of(c)[3] > 1;
}

KeyRange run_of_mask(const Case& c, std::uint64_t seed, std::int64_t b, std::int64_t row) {
  if (!mask_is_one_run(c)) return {0, c.seq_kv};
  const Extents size = mask_shape_of(c);
  return MaskSource(c, seed).shown(b % size[0], 0, row % size[2]).hull();
}

bool topk_hides_keys(const Case& c) {
  return c.topk > 0 && c.topk / c.topk_block * c.topk_block < c.seq_kv;
}

RowChoice::RowChoice(const Case& c, std::uint64_t seed, std::int64_t b, std::int64_t row)
    : block_size_(c.topk_block),
      prefix_(prefix_of(c, b)),
      band_(band_of(c, b, row)),
      run_(run_of_mask(c, seed, b, row)),
      draws_({seed, Stream::indices}, b * c.seq_q + row),
      prefix_blocks_((prefix_.end + block_size_ - 1) / block_size_) {
  band_.begin = std::max(band_.begin, prefix_.end);
  if (band_.size() <= 0) return;
  KeyRange whole{std::max(band_.begin / block_size_, prefix_blocks_),
                 (band_.end - 1) / block_size_ + 1};
  const std::int64_t diagonal = diagonal_of(c, b, row);
  if (band_.contains(diagonal) && whole.contains(diagonal / block_size_))
    taken_.push_back(diagonal_block_ = diagonal / block_size_);
  std::int64_t candidates = candidates_in(whole);
  wanted_ = std::min(c.topk / block_size_ - prefix_blocks_ - std::ssize(taken_), candidates);
  const auto is_partial = [&](std::int64_t block) {
    return whole.size() > 0 && in_band(block).size() < block_size_;
  };
  if (is_partial(whole.begin)) take_by_chance(whole.begin++, candidates);
  if (is_partial(whole.end - 1)) take_by_chance(--whole.end, candidates);
  divide(whole, candidates);
}

std::int64_t RowChoice::candidates_in(KeyRange blocks) const {
  return blocks.size() - (blocks.contains(diagonal_block_) ? 1 : 0);
}

// It has the chance that any other block has.
void RowChoice::take_by_chance(std::int64_t block, std::int64_t& candidates) {
  if (block == diagonal_block_ || draws_.between(0, --candidates) >= wanted_) return;
  taken_.push_back(block);
  --wanted_;
}

void RowChoice::divide(KeyRange whole, std::int64_t candidates) {
  const auto before = [&](std::int64_t key) {
    return std::clamp(key / block_size_, whole.begin, whole.end);
  };
  const auto after = [&](std::int64_t key) { return before(key + block_size_ - 1); };
  const std::int64_t first = after(run_.begin);
  parts_[0].blocks = {whole.begin, before(run_.begin)};
  parts_[1].blocks = {first, std::max(first, before(run_.end))};
  parts_[2].blocks = {after(run_.end), whole.end};
  // A block that an end of the run cuts is in no part.
  for (std::size_t i = 0; i < 2; ++i) {
    if (parts_[i].blocks.end < parts_[i + 1].blocks.begin)
      take_by_chance(parts_[i].blocks.end, candidates);
  }
  std::int64_t left = wanted_;
  for (Part& part : parts_) {
    part.wanted = draw_overlap(candidates, candidates_in(part.blocks), left, draws_);
    candidates -= candidates_in(part.blocks);
    left -= part.wanted;
  }
}

KeyRange RowChoice::in_band(std::int64_t block) const {
  const std::int64_t begin = std::max(band_.begin, block * block_size_);
  return {begin, std::max(begin, std::min(band_.end, (block + 1) * block_size_))};
}

// Of those that no part gives.
std::int64_t RowChoice::fixed_keys_in(KeyRange keys) const {
  const auto shared = [&](KeyRange other) {
    return std::max<std::int64_t>(common_part(keys, other).size(), 0);
  };
  std::int64_t count = shared(prefix_);
  if (prefix_blocks_ > 0) count += shared(in_band(prefix_blocks_ - 1));
  for (const std::int64_t block : taken_) count += shared(in_band(block));
  return count;
}

std::int64_t RowChoice::key_count() const {
  return fixed_keys_in({0, kMaxSize}) + wanted_ * block_size_;
}

std::int64_t RowChoice::key_count_in_run() const {
  return fixed_keys_in(run_) + parts_[1].wanted * block_size_;
}

std::int64_t RowChoice::block_count() const {
  return prefix_blocks_ + std::ssize(taken_) + wanted_;
}

std::vector<KeyRange> RowChoice::draw(std::vector<std::int32_t>& scratch) const {
  Draws draws = draws_;
  std::vector<std::int64_t> blocks;
  blocks.reserve(block_count());
  for (const auto& [from, wanted] : parts_) {
    // The first steps of a shuffle of 0, 1, 2 and so on, which are then undone.
    const std::int64_t candidates = candidates_in(from);
    if (std::ssize(scratch) < candidates) {
      scratch.resize(2 * candidates);
      std::iota(scratch.begin(), scratch.end(), 0);
    }
    std::vector<std::int64_t> places(wanted);
    for (std::int64_t i = 0; i < wanted; ++i) {
      places[i] = draws.between(i, candidates - 1);
      std::swap(scratch[i], scratch[places[i]]);
      blocks.push_back(from.begin + scratch[i]);
      if (from.contains(diagonal_block_) && blocks.back() >= diagonal_block_) ++blocks.back();
    }
    for (std::int64_t i = wanted; i-- > 0;) std::swap(scratch[i], scratch[places[i]]);
  }
  if (std::ranges::max(parts_, {}, &Part::wanted).wanted < wanted_) draws.shuffle(blocks);

  const auto mix_in = [&](std::int64_t block) {
    blocks.push_back(block);
    std::swap(blocks.back(), blocks[draws.between(0, std::ssize(blocks) - 1)]);
  };
  for (std::int64_t block = 0; block < prefix_blocks_; ++block) mix_in(block);
  std::ranges::for_each(taken_, mix_in);

  std::vector<KeyRange> keys;
  keys.reserve(blocks.size() + 1);
  for (const std::int64_t block : blocks) {
    if (block < prefix_blocks_)
      keys.push_back({block * block_size_, std::min(prefix_.end, (block + 1) * block_size_)});
    if (in_band(block).size() > 0) keys.push_back(in_band(block));
  }
  return keys;
}

void fill_indices(const Case& c, std::uint64_t seed, Tensor& indices) {
  const double cost = c.topk + 20.0 * c.topk / c.topk_block + 200;
  parallel_for(c.batch * c.seq_q, cost, [&](std::int64_t begin, std::int64_t end) {
    std::vector<std::int32_t> scratch;
    std::vector<std::int32_t> keys;
    for (std::int64_t i = begin; i < end; ++i) {
      const std::int64_t b = i / c.seq_q;
      const std::int64_t row = i % c.seq_q;
      keys.clear();
      if (row < lengths_of(c, b).seq_q) {
        for (const KeyRange range : RowChoice(c, seed, b, row).draw(scratch)) {
          for (auto key = static_cast<std::int32_t>(range.begin); key < range.end; ++key)
            keys.push_back(key);
        }
      }
      keys.resize(c.topk, -1);
      std::memcpy(indices.row(b, row, 0), keys.data(), keys.size() * sizeof(std::int32_t));
    }
  });
}

std::vector<std::int64_t> listed_keys(const Tensor& indices, std::int64_t b, std::int64_t row) {
  std::vector<std::int32_t> keys(indices.shape().size[2]);
  std::memcpy(keys.data(), indices.row(b, row, 0), keys.size() * sizeof(std::int32_t));
  return {keys.begin(), std::ranges::find(keys, -1)};
}

KeySet seen_keys(const Case& c, const Tensors& inputs, std::int64_t b, std::int64_t row) {
  if (c.topk == 0) return keys_of(c, b, row);
  std::vector<KeyRange> runs;
  for (const std::int64_t key : listed_keys(inputs.at(Role::indices), b, row)) {
    if (runs.empty() || runs.back().end != key) runs.push_back({key, key});
    ++runs.back().end;
  }
  return KeySet(std::move(runs));
}

}  // namespace sdpa
