#include "bench/problem/topk.h"

#include <algorithm>
#include <cstring>
#include <numeric>

#include "bench/base/parallel.h"

namespace sdpa {

bool topk_hides_keys(const Case& c) {
  return c.topk > 0 && c.topk / c.topk_block * c.topk_block < c.seq_kv;
}

RowChoice::RowChoice(const Case& c, std::uint64_t seed, std::int64_t b, std::int64_t row)
    : block_size_(c.topk_block),
      prefix_(prefix_of(c, b)),
      band_(band_of(c, b, row)),
      draws_({seed, Stream::indices}, b * c.seq_q + row),
      prefix_blocks_((prefix_.end + block_size_ - 1) / block_size_) {
  band_.begin = std::max(band_.begin, prefix_.end);
  if (band_.size() <= 0) return;
  whole_ = {std::max(band_.begin / block_size_, prefix_blocks_), (band_.end - 1) / block_size_ + 1};
  const std::int64_t diagonal = diagonal_of(c, b, row);
  if (band_.contains(diagonal) && whole_.contains(diagonal / block_size_))
    taken_.push_back(diagonal_block_ = diagonal / block_size_);
  std::int64_t candidates = whole_.size() - std::ssize(taken_);
  wanted_ = std::min(c.topk / block_size_ - prefix_blocks_ - std::ssize(taken_), candidates);
  take_partial_ends(candidates);
}

// Each has the chance that any other block has.
void RowChoice::take_partial_ends(std::int64_t& candidates) {
  for (const bool first : {true, false}) {
    const std::int64_t block = first ? whole_.begin : whole_.end - 1;
    if (whole_.size() == 0 || block == diagonal_block_ || in_band(block).size() == block_size_)
      continue;
    if (draws_.between(0, --candidates) < wanted_) {
      taken_.push_back(block);
      --wanted_;
    }
    first ? ++whole_.begin : --whole_.end;
  }
}

KeyRange RowChoice::in_band(std::int64_t block) const {
  const std::int64_t begin = std::max(band_.begin, block * block_size_);
  return {begin, std::max(begin, std::min(band_.end, (block + 1) * block_size_))};
}

std::int64_t RowChoice::key_count() const {
  std::int64_t keys = prefix_.size() + wanted_ * block_size_;
  if (prefix_blocks_ > 0) keys += in_band(prefix_blocks_ - 1).size();
  for (const std::int64_t block : taken_) keys += in_band(block).size();
  return keys;
}

std::int64_t RowChoice::block_count() const {
  return prefix_blocks_ + std::ssize(taken_) + wanted_;
}

std::vector<KeyRange> RowChoice::draw(std::vector<std::int32_t>& scratch) const {
  Draws draws = draws_;
  // The first steps of a shuffle of 0, 1, 2 and so on, which are then undone.
  const std::int64_t candidates = whole_.size() - (diagonal_block_ >= 0 ? 1 : 0);
  if (std::ssize(scratch) < candidates) {
    scratch.resize(2 * candidates);
    std::iota(scratch.begin(), scratch.end(), 0);
  }
  std::vector<std::int64_t> places(wanted_);
  std::vector<std::int64_t> blocks(wanted_);
  for (std::int64_t i = 0; i < wanted_; ++i) {
    places[i] = draws.between(i, candidates - 1);
    std::swap(scratch[i], scratch[places[i]]);
    blocks[i] = whole_.begin + scratch[i];
    if (diagonal_block_ >= 0 && blocks[i] >= diagonal_block_) ++blocks[i];
  }
  for (std::int64_t i = wanted_; i-- > 0;) std::swap(scratch[i], scratch[places[i]]);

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
