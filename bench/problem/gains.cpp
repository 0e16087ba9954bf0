#include "bench/problem/gains.h"

#include <cmath>
#include <numbers>

#include "bench/base/parallel.h"
#include "bench/tensor/random.h"

namespace sdpa {
namespace {

// Between 1/√2 and √2. With an irrational step, the gains of neighbours differ by 30% or more.
double gain_at(double turn) { return std::exp2(turn - std::floor(turn) - 0.5); }

void spread_rows(const Case& c, RandomKey key, std::uint64_t parity, Tensor& tensor) {
  const Shape shape = without_repeats(tensor.shape());
  const std::int64_t width = shape.size[3];
  parallel_for(shape.rows(), 50.0 + 2 * width, [&](std::int64_t begin, std::int64_t end) {
    std::vector<double> values(width);
    std::vector<std::uint16_t> draws(2 + width / kScaleBlock);
    for (std::int64_t row = begin; row < end; ++row) {
      const std::int64_t b = c.page_size > 0 ? 0 : row / shape.size[2] / shape.size[1];
      const std::int64_t h = row / shape.size[2] % shape.size[1];
      draw_row(key, 2 * row + parity, draws);
      const double gain = gain_at(0.5 + b * std::numbers::sqrt2) *
                          gain_at(0.5 + h * (parity == 0 ? 1 : -1) * std::numbers::phi) *
                          gain_at(draws[0] * 0x1p-16);
      std::byte* bytes = tensor.bytes().data() + shape.offset(row);
      load(shape.dtype, bytes, width, values.data());
      for (std::int64_t first = 0; first < width; first += kScaleBlock) {
        const double own = gain * (0.75 + draws[1 + first / kScaleBlock] * 0x1p-17);
        for (std::int64_t i = first; i < std::min(first + kScaleBlock, width); ++i)
          values[i] *= own;
      }
      store(shape.dtype, values.data(), width, bytes);
    }
  });
}

}  // namespace

void spread_sizes(const Case& c, std::uint64_t seed, Tensors& wide) {
  spread_rows(c, {seed, Stream::gains}, 0, wide.at(Role::k));
  spread_rows(c, {seed, Stream::gains}, 1, wide.at(Role::v));
}

}  // namespace sdpa
