// Arithmetic on fp32 tiles. It has no faults.
#pragma once

#include <cstddef>
#include <limits>
#include <vector>

#include "kernels/common/problem.h"

namespace sdpa::kernels::mutants {

inline constexpr int kTile = 64;     // rows, and keys
inline constexpr int kSplit = 1024;  // keys
inline constexpr int kLanes = 16;
inline constexpr float kInfinity = std::numeric_limits<float>::infinity();

constexpr int round_down(int size, int unit) { return size / unit * unit; }
constexpr int round_up(int size, int unit) { return round_down(size + unit - 1, unit); }

// Whether `first` starts a partial tile that follows a whole one.
constexpr bool is_tail(int first, int size) { return first > 0 && size - first < kTile; }

// Its rows are padded with zeros to a multiple of kLanes.
struct Matrix {
  Matrix(std::size_t rows, int columns) : width(round_up(columns, kLanes)), values(rows * width) {}

  float* operator[](std::size_t row) { return values.data() + row * width; }
  const float* operator[](std::size_t row) const { return values.data() + row * width; }
  void clear(std::size_t rows);

  int width;
  std::vector<float> values;
};

// c[rows, width] += a[rows, depth] * b[depth, width]. The rows of `a` are `a_width` apart.
void add_product(const float* a, int a_width, const float* b, float* c, int rows, int depth,
                 int width);
// c[rows, width] += transpose(a[depth, rows]) * b[depth, width]. The rows of `a` are kTile apart.
void add_transposed_product(const float* a, const float* b, float* c, int rows, int depth,
                            int width);

// Transposes each tile of the first `count` rows. It keeps its place, as [width, kTile].
void transpose_tiles(const Matrix& rows, int count, Matrix& tiles);

float largest(const float* values, int count);  // passes over NaN
float total(const float* values, int count);
void exponentiate(float* values, int count, float shift);  // exp(value - shift)
void multiply(float* values, int count, float factor);
void round_to(DType dtype, float* values, int count);

inline float rounded(DType dtype, float value) {
  round_to(dtype, &value, 1);
  return value;
}

}  // namespace sdpa::kernels::mutants
