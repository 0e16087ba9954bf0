#include "bench/tensor/random.h"

#include <algorithm>
#include <boost/math/special_functions/erf.hpp>
#include <cstring>
#include <map>
#include <mutex>
#include <numbers>

#include "bench/base/parallel.h"
#include "kernels/common/philox.h"

namespace sdpa {
namespace {

constexpr std::size_t kDrawValues = 1 << 16;

std::array<std::uint64_t, 4> block(RandomKey key, std::uint64_t row, std::uint64_t index) {
  return philox<std::uint64_t>({index, row, 0, 0},
                               {key.seed, static_cast<std::uint64_t>(key.stream)});
}

// The middles of 65,536 equally likely slices of the distribution.
const std::vector<double>& normal_values() {
  static const std::vector<double> table = [] {
    std::vector<double> values(kDrawValues);
    for (std::size_t i = 0; i < kDrawValues / 2; ++i) {
      values[i] = -std::numbers::sqrt2 * boost::math::erfc_inv((2.0 * i + 1) / kDrawValues);
      values[kDrawValues - 1 - i] = -values[i];
    }
    return values;
  }();
  return table;
}

// The same values as elements of a floating type.
const std::byte* normal_elements(DType dtype) {
  static std::mutex mutex;
  static std::map<DType, std::vector<std::byte>> tables;
  const std::scoped_lock lock(mutex);
  const auto [table, is_new] = tables.try_emplace(dtype, kDrawValues * size_of(dtype));
  if (is_new) store(dtype, normal_values().data(), kDrawValues, table->second.data());
  return table->second.data();
}

template <class Bits>
void fill_from_table(Tensor& tensor, RandomKey key) {
  const auto* table = reinterpret_cast<const Bits*>(normal_elements(tensor.shape().dtype));
  const Shape shape = without_repeats(tensor.shape());
  parallel_for(shape.rows(), 20.0 + shape.size[3], [&](std::int64_t begin, std::int64_t end) {
    std::vector<std::uint16_t> draws(shape.size[3]);
    for (std::int64_t row = begin; row < end; ++row) {
      draw_row(key, row, draws);
      std::ranges::transform(draws,
                             reinterpret_cast<Bits*>(tensor.bytes().data() + shape.offset(row)),
                             [table](std::uint16_t draw) { return table[draw]; });
    }
  });
}

}  // namespace

void draw_row(RandomKey key, std::uint64_t row, std::span<std::uint16_t> draws) {
  constexpr std::size_t kPerBlock = 16;
  for (std::size_t first = 0; first < draws.size(); first += kPerBlock) {
    const auto bits = block(key, row, first / kPerBlock);
    std::memcpy(&draws[first], bits.data(), std::min(kPerBlock, draws.size() - first) * 2);
  }
}

double normal_of(std::uint16_t draw) { return normal_values()[draw]; }

void fill_normal(Tensor& tensor, RandomKey key) {
  with_bits_of(tensor.shape().dtype,
               [&](auto bits) { fill_from_table<decltype(bits)>(tensor, key); });
}

std::uint64_t Draws::bits() { return block(key_, ~sequence_, next_++)[0]; }

}  // namespace sdpa
