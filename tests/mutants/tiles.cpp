#include "tests/mutants/tiles.h"

#include <algorithm>
#include <bit>

#include "kernels/cpu/common/rows.h"

#if defined(__x86_64__) && !defined(__clang__)
#define SDPA_VECTORISED __attribute__((target_clones("avx2", "default")))
#else
#define SDPA_VECTORISED
#endif

namespace sdpa::kernels::mutants {
namespace {

template <int kRows>
[[gnu::always_inline]] inline void add_rows(const float* a, std::size_t row_step,
                                            std::size_t depth_step, const float* b, float* c,
                                            std::size_t depth, std::size_t width) {
  for (std::size_t column = 0; column < width; column += kLanes) {
    float sums[kRows][kLanes] = {};
    for (std::size_t k = 0; k < depth; ++k) {
      for (int i = 0; i < kRows; ++i) {
        const float factor = a[i * row_step + k * depth_step];
#pragma omp simd
        for (int j = 0; j < kLanes; ++j) sums[i][j] += factor * b[k * width + column + j];
      }
    }
    for (int i = 0; i < kRows; ++i) {
      for (int j = 0; j < kLanes; ++j) c[i * width + column + j] += sums[i][j];
    }
  }
}

SDPA_VECTORISED void add_all_rows(const float* a, std::size_t row_step, std::size_t depth_step,
                                  const float* b, float* c, std::size_t rows, std::size_t depth,
                                  std::size_t width) {
  std::size_t i = 0;
  for (; i + 4 <= rows; i += 4) {
    add_rows<4>(a + i * row_step, row_step, depth_step, b, c + i * width, depth, width);
  }
  for (; i < rows; ++i) {
    add_rows<1>(a + i * row_step, row_step, depth_step, b, c + i * width, depth, width);
  }
}

// exp(x) = 2^n * exp(r), with Taylor's series for |r| <= ln(2) / 2. NaN stays NaN.
[[gnu::always_inline]] inline float exponential(float x) {
  constexpr float kRounder = 0x1.8p23F;  // leaves an integer in the low bits
  const float shifted = x * 1.44269504F + kRounder;
  const float n = shifted - kRounder;
  const float r = x - n * 0.693359375F + n * 2.12194440e-4F;
  float series = 1.F / 5040;
  for (const float term : {1.F / 720, 1.F / 120, 1.F / 24, 1.F / 6, 0.5F, 1.F, 1.F}) {
    series = series * r + term;
  }
  const float power = std::bit_cast<float>((std::bit_cast<std::uint32_t>(shifted) + 127) << 23);
  return x < -87 ? 0 : x > 88 ? kInfinity : series * power;
}

}  // namespace

void Matrix::clear(std::size_t rows) { std::fill_n(values.begin(), rows * width, 0.F); }

void add_product(const float* a, int a_width, const float* b, float* c, int rows, int depth,
                 int width) {
  add_all_rows(a, a_width, 1, b, c, rows, depth, width);
}

void add_transposed_product(const float* a, const float* b, float* c, int rows, int depth,
                            int width) {
  add_all_rows(a, 1, kTile, b, c, rows, depth, width);
}

void transpose_tiles(const Matrix& rows, int count, Matrix& tiles) {
  for (int first = 0; first < count; first += kTile) {
    float* tile = tiles[first];
    for (int d = 0; d < rows.width; ++d) {
      for (int j = 0; j < kTile; ++j) tile[d * kTile + j] = rows[first + j][d];
    }
  }
}

SDPA_VECTORISED float largest(const float* values, int count) {
  float most = -kInfinity;
#pragma omp simd reduction(max : most)
  for (int i = 0; i < count; ++i) most = values[i] > most ? values[i] : most;
  return most;
}

SDPA_VECTORISED float total(const float* values, int count) {
  float sum = 0;
#pragma omp simd reduction(+ : sum)
  for (int i = 0; i < count; ++i) sum += values[i];
  return sum;
}

SDPA_VECTORISED void exponentiate(float* values, int count, float shift) {
  for (int i = 0; i < count; ++i) values[i] = exponential(values[i] - shift);
}

SDPA_VECTORISED void multiply(float* values, int count, float factor) {
  for (int i = 0; i < count; ++i) values[i] *= factor;
}

SDPA_VECTORISED void round_to(DType dtype, float* values, int count) {
  if (dtype == DType::bf16) {
    for (int i = 0; i < count; ++i) values[i] = cpu::from_bf16(cpu::to_bf16(values[i]));
  } else if (dtype == DType::fp16) {
    for (int i = 0; i < count; ++i) values[i] = cpu::from_fp16(cpu::to_fp16(values[i]));
  } else if (dtype != DType::fp32) {
    refuse_dtype(dtype);
  }
}

}  // namespace sdpa::kernels::mutants
