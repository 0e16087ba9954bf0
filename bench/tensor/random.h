// Counter-based random numbers: the same seed gives the same bits in every process.
#pragma once

#include <cstdint>
#include <span>
#include <utility>

#include "bench/tensor/tensor.h"

namespace sdpa {

// One seed serves many purposes, each with a stream of its own. The numbers enter the generator, so
// they never change.
enum class Stream : std::uint8_t {
  q = 0,
  k = 1,
  v = 2,
  grad_out = 3,
  sinks = 4,
  mask = 5,
  mask_holes = 6,
  pages = 7,
  lengths = 8,
  sample = 9,
  planting = 10,
  order = 11,
  cases = 12,
  variation = 13,
  indices = 14,
  slopes = 15,
  gains = 16
};

struct RandomKey {
  std::uint64_t seed = 0;
  Stream stream = Stream::q;
};

// The uniform 16-bit draws of one row, whatever was drawn before.
void draw_row(RandomKey key, std::uint64_t row, std::span<std::uint16_t> draws);

// The standard normal value that a 16-bit draw stands for.
double normal_of(std::uint16_t draw);

// An element's value depends on its indices, not on the strides.
void fill_normal(Tensor& tensor, RandomKey key);

// A sequence of single draws.
class Draws {
 public:
  explicit Draws(RandomKey key, std::uint64_t sequence = 0) : key_(key), sequence_(sequence) {}

  std::uint64_t bits();
  // Both ends included.
  std::int64_t between(std::int64_t low, std::int64_t high) {
    return low + static_cast<std::int64_t>(bits() % (high - low + 1));
  }
  double uniform() { return static_cast<double>(bits() >> 11) * 0x1p-53; }
  bool chance(double probability) { return uniform() < probability; }

  // std::shuffle differs from one standard library to the next.
  template <class Items>
  void shuffle(Items& items) {
    for (std::int64_t last = std::ssize(items) - 1; last > 0; --last) {
      std::swap(items[last], items[between(0, last)]);
    }
  }

 private:
  RandomKey key_;
  std::uint64_t sequence_;
  std::uint64_t next_ = 0;
};

}  // namespace sdpa
