// A loop on registers alone feels less than a kernel does when a neighbour shares its core.
// So the workload is a matrix product from L2, in the widest vectors and then in narrow ones, whose
// many instructions stand in for a softmax.
#include "bench/device/cpu/calibration.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <numeric>
#include <vector>

#include "bench/device/cpu/threads.h"
#include "bench/device/device.h"
#include "bench/device/host.h"
#include "bench/results/statistics.h"

namespace sdpa::cpu {
namespace {

constexpr int kDepth = 256;
constexpr int kPanel = 64 * kDepth;  // floats
constexpr int kPanels = 4;           // two hold the left operands, and two the right
constexpr int kPieces = 5;           // timed apart, so that one interruption does not count

struct alignas(64) Operands {
  // Not zeros, which draw less power than a kernel's data.
  Operands() {
    for (std::size_t i = 0; i < values.size(); ++i) values[i] = 0.01F * (i * 37 % 101) - 0.5F;
  }
  std::array<float, kPanels * kPanel> values{};
};

template <int Lanes, int Rows, int Columns>
[[gnu::always_inline]] inline void multiply(const Operands& operands, int patches) {
  typedef float Vector __attribute__((vector_size(4 * Lanes)));  // NOLINT(modernize-use-using)
  for (int patch = 0; patch < patches; ++patch) {
    const float* left = &operands.values[patch % 16 * Rows * kDepth];
    const float* right = &operands.values[(2 + patch / 16 % 2) * kPanel];
    Vector sums[Rows * Columns] = {};
    for (int k = 0; k < kDepth; ++k) {
#pragma GCC unroll 24
      for (int i = 0; i < Rows * Columns; ++i) {
        Vector column;
        std::memcpy(&column, right + (k * Columns + i % Columns) * Lanes, sizeof(column));
        sums[i] += left[i / Columns * kDepth + k] * column;
      }
    }
#pragma GCC unroll 24
    for (const Vector& sum : sums) [[maybe_unused]]
      const volatile Vector kept = sum;
  }
}

#ifdef __x86_64__
[[gnu::target("avx512f")]] void multiply_512(const Operands& operands) {
  multiply<16, 6, 4>(operands, 192);
}
[[gnu::target("avx2,fma")]] void multiply_256(const Operands& operands) {
  multiply<8, 6, 2>(operands, 384);
}
#endif

void run_piece(const Operands& operands) {
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx512f")) {
    multiply_512(operands);
  } else if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
    multiply_256(operands);
  }
#endif
  multiply<4, 4, 2>(operands, 160);
}

double time_pieces_us(const Operands& operands) {
  run_piece(operands);  // powers the units up and fills the caches
  std::array<double, kPieces> pieces_us{};
  for (double& us : pieces_us) {
    const double start_us = now_us();
    run_piece(operands);
    us = now_us() - start_us;
  }
  return kPieces * median(pieces_us);
}

}  // namespace

double calibration_us(int threads, std::optional<int> cpu) {
  static const Operands operands;
  std::vector<double> took_us(threads);
  run_threads(threads, [&](int thread) {
    if (thread == 0 && cpu) stay_on(*cpu);
    took_us[thread] = time_pieces_us(operands);
  });
  // A kernel that balances its threads feels their mean, and one that does not feels the slowest.
  return std::midpoint(std::reduce(took_us.begin(), took_us.end()) / threads,
                       std::ranges::max(took_us));
}

}  // namespace sdpa::cpu
