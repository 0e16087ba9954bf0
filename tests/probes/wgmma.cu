// The wrappers of kernels/cuda/flash/ptx/wgmma.cuh, in every shape.
#include "kernels/cuda/flash/pipeline.cuh"
#include "kernels/cuda/flash/tile.cuh"
#include "tests/probes/swizzle.cuh"

namespace sdpa::probes {
namespace {

using namespace hopper;

constexpr int kDepth = 64;

// An operand with Count rows of terms, of which row i is entry(first + i).
template <class T, int Count, bool Transposed>
struct Factor {
  std::conditional_t<Transposed, Tile<kDepth, Count>, Tile<Count, kDepth>> tile;

  SDPA_DEVICE void fill(int first) const {
    for (int index = thread_index(); index < Count * kDepth; index += kGroupThreads) {
      const int i = index / kDepth;
      const int k = index % kDepth;
      (Transposed ? swizzled_element<T>(tile.address, kDepth, k, i)
                  : swizzled_element<T>(tile.address, Count, i, k)) =
          from_float<T>(entry(first + i, k));
    }
  }
  SDPA_DEVICE std::uint64_t terms(int step) const {
    return Transposed ? tile.rows(step) : tile.columns(step);
  }
};

// data is [64, N]. It is replaced by the product over terms 16 to 31, to which 32 to 47 are added.
template <class T, int N, bool FromRegisters, bool Transposed>
__global__ void __launch_bounds__(kGroupThreads) multiply(float* data) {
  const Factor<T, kGroupRows, Transposed> a{aligned_shared_base()};
  const Factor<T, N, Transposed> b{a.tile[1].address};
  a.fill(0);
  b.fill(64);
  publish_shared();
  __syncthreads();

  const auto row = [](int i) { return warp_index() * kWarpRows + row_of(half_of(i)); };
  const auto column = [](int i) { return quad_column() + column_step(i); };
  float terms[16];
#pragma unroll
  for (int i = 0; i < 16; ++i) terms[i] = entry(row(i), kTerms + column(i));
  std::uint32_t words[8];
  pack_fragment<T>(words, terms);
  float d[N / 2];
#pragma unroll
  for (int i = 0; i < N / 2; ++i) d[i] = data[row(i) * N + column(i)];

  pin(d);
  pin(words);
  begin_products();
#pragma unroll
  for (int i = 0; i < 2; ++i) {
    if constexpr (FromRegisters) {
      wgmma<T, Transposed>(d, words + 4 * i, b.terms(1 + i), i > 0);
    } else {
      wgmma<T, Transposed>(d, a.terms(1 + i), b.terms(1 + i), i > 0);
    }
  }
  commit_products();
  await_products<0>();
  pin(d);
#pragma unroll
  for (int i = 0; i < N / 2; ++i) data[row(i) * N + column(i)] = d[i];
}

template <bool FromRegisters, bool Transposed, int... Widths>
void add_shapes(Probes& probes) {
  const auto add = [&](int n, const char* type, void (*kernel)(float*)) {
    const Grid grid{1, kGroupThreads, kTileAlignment + 2 * kDepth * (kGroupRows + n)};
    probes.push_back({"wgmma.n" + std::to_string(n) + type + (FromRegisters ? ".registers" : "") +
                          (Transposed ? ".trans" : ""),
                      running(kernel, grid, kGroupRows * n),
                      [n](int i) { return product_entry(i / n, i % n, kTerms, 2 * kTerms); }});
  };
  (add(Widths, ".f16", multiply<Half, Widths, FromRegisters, Transposed>), ...);
  (add(Widths, ".bf16", multiply<Bfloat, Widths, FromRegisters, Transposed>), ...);
}

}  // namespace

Probes wgmma_probes() {
  Probes probes;
  add_shapes<false, false, 64, 80, 96, 112, 128, 144, 160, 176, 192>(probes);
  add_shapes<false, true, 64>(probes);
  add_shapes<true, false, 64, 128>(probes);
  add_shapes<true, true, 64, 128, 192, 256>(probes);
  return probes;
}

}  // namespace sdpa::probes
