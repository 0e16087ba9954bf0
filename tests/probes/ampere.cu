// The wrappers of kernels/cuda/common/ptx that need sm_80, and the conversions of codes.
#include "bench/tensor/codes.h"
#include "kernels/cuda/common/code_pairs.cuh"
#include "kernels/cuda/common/codes.cuh"
#include "kernels/cuda/common/ptx/async_copy.cuh"
#include "kernels/cuda/common/ptx/mma.cuh"
#include "kernels/cuda/common/ptx/packed.cuh"
#include "tests/probes/probe.cuh"

namespace sdpa::probes {
namespace {

// Each lane copies its neighbour's four floats, but lanes 16 and on get zeros.
__global__ void copy_chunks(float* data) {
  const std::uint32_t own = shared_base() + 16 * lane_index();
  copy_async(own, data + 4 * (lane_index() ^ 1), lane_index() < 16);
  commit_copies();
  commit_copies();
  await_copies<1>();
  __syncwarp();
  reinterpret_cast<float4*>(data)[lane_index()] = shared_at<float4>(own);
}

// The same with one float.
__global__ void copy_words(float* data) {
  const std::uint32_t own = shared_base() + 4 * lane_index();
  copy_word_async(own, data + (lane_index() ^ 1), lane_index() < 16);
  commit_copies();
  await_copies<0>();
  __syncwarp();
  data[lane_index()] = shared_at<float>(own);
}

__global__ void mask_and_flip(float* data) {
  data[lane_index()] = static_cast<float>(and_xor(lane_index(), 0b01101, 0b11001));
}

// Lane l has the subnormal l * 2^-133 in its low half, and l in its high one.
__global__ void multiply_pairs(float* data) {
  const std::uint32_t own = pack<Bfloat>(0, static_cast<float>(lane_index())) | lane_index();
  const std::uint32_t result = fma_pairs(own, pack<Bfloat>(0x1p120F, 3), pack<Bfloat>(0, -5));
  data[2 * lane_index()] = __uint_as_float(result << 16);
  data[2 * lane_index() + 1] = __uint_as_float(result & 0xffff0000);
}

double multiplied_pair(int index) {
  const int lane = index / 2;
  return index % 2 == 0 ? lane * 0x1p-13 : 3 * lane - 5;
}

constexpr float kNotFinite = 0x1p100F;  // stands for NaN and the infinities

// Thread i gives byte i as a code three times: from the low half of a pair, from the high half, and
// alone. The word's other bits are set, and must be ignored.
template <DType D>
__global__ void convert_codes(float* data, const Fp8Format format) {
  const auto own = static_cast<std::uint32_t>(thread_index());
  const auto pair = [&](std::uint32_t low, std::uint32_t high) {
    const std::uint32_t both = high << 16 | low;
    if (D == DType::int4) return int4_pair(both | 0xff00ff00);
    return D == DType::int8 ? int8_pair(both | 0xff00ff00)
                            : fp8_pair(both << 8 | 0x00ff00ff, format);
  };
  const auto byte = static_cast<std::uint8_t>(own);
  const float found[] = {__uint_as_float(pair(own, 255 - own) << 16),
                         __uint_as_float(pair(255 - own, own) & 0xffff0000), code_at(D, &byte, 0)};
  for (int i = 0; i < 3; ++i)
    data[3 * own + i] = fabsf(found[i]) < kInfinity ? found[i] : kNotFinite;
}

template <DType D>
Probe codes_probe(const char* name, double (*value_of)(std::uint8_t), Fp8Format format = {}) {
  return {name, [=] { return output_of(convert_codes<D>, {.threads = 256}, 3 * 256, format); },
          [=](int i) { return std::isfinite(value_of(i / 3)) ? value_of(i / 3) : kNotFinite; }};
}

// Element e of the row that lane l names is 8 l + e. Each lane writes the eight that it gets.
template <bool Transposed>
__global__ void load_rows(float* data) {
  const std::uint32_t row = shared_base() + 16 * (31 - lane_index());
  for (int e = 0; e < 8; ++e) shared_at<std::uint16_t>(row + 2 * e) = 8 * lane_index() + e;
  __syncwarp();
  std::uint32_t words[4];
  Transposed ? load_matrices_transposed(words, row) : load_matrices(words, row);
  for (int e = 0; e < 8; ++e) data[8 * lane_index() + e] = words[e / 2] >> 16 * (e % 2) & 0xffff;
}

template <bool Transposed>
double loaded(int index) {
  const int lane = index / 8;
  const int matrix = index % 8 / 2;
  const int along = lane % 4 * 2 + index % 2;
  return 64 * matrix + (Transposed ? 8 * along + lane / 4 : 8 * (lane / 4) + along);
}

template <class T>
SDPA_DEVICE std::uint32_t word_of(int row, int word) {
  if constexpr (std::is_same_v<T, float>) {
    return bits_as<std::uint32_t>(entry(row, word));
  } else {
    return pack<T>(entry(row, 2 * word), entry(row, 2 * word + 1));
  }
}

// Adds the product to data, which is [16, 8].
template <class T>
__global__ void multiply(float* data) {
  const int g = lane_index() / 4;
  const int t = lane_index() % 4;
  const auto place = [&](int i) { return 8 * (g + 8 * (i / 2)) + 2 * t + i % 2; };
  std::uint32_t a[4];
  float d[4];
  for (int i = 0; i < 4; ++i) {
    a[i] = word_of<T>(g + 8 * (i % 2), t + 4 * (i / 2));
    d[i] = data[place(i)];
  }
  const std::uint32_t b[] = {word_of<T>(64 + g, t), word_of<T>(64 + g, t + 4)};
  mma<T>(d, a, b);
  for (int i = 0; i < 4; ++i) data[place(i)] = d[i];
}

template <class T>
Probe product_probe(const char* name) {
  return {name, running(multiply<T>, kOneWarp, 128),
          [](int i) { return i + product_entry(i / 8, i % 8, 0, 32 / sizeof(T)); }};
}

}  // namespace

Probes ampere_probes() {
  return {
      {"cp.async", running(copy_chunks, kOneWarp, 128), [](int i) { return i < 64 ? i ^ 4 : 0; }},
      {"cp.async.word", running(copy_words, kOneWarp, 32),
       [](int i) { return i < 16 ? i ^ 1 : 0; }},
      {"lop3", running(mask_and_flip, kOneWarp, 32), [](int i) { return (i & 0b01101) ^ 0b11001; }},
      {"fma.bf16x2", running(multiply_pairs, kOneWarp, 64), multiplied_pair},
      codes_probe<DType::int8>("int8_pair",
                               [](std::uint8_t x) -> double { return x < 128 ? x : x - 256; }),
      codes_probe<DType::int4>("int4_pair",
                               [](std::uint8_t x) -> double { return x % 8 - (x & 8); }),
      codes_probe<DType::e4m3>("e4m3_pair", E4m3::widen, kE4m3Format),
      codes_probe<DType::e5m2>("e5m2_pair", E5m2::widen, kE5m2Format),
      {"ldmatrix", running(load_rows<false>, kOneWarp, 256), loaded<false>},
      {"ldmatrix.trans", running(load_rows<true>, kOneWarp, 256), loaded<true>},
      product_probe<Half>("mma.f16"),
      product_probe<Bfloat>("mma.bf16"),
      product_probe<float>("mma.tf32")};
}

}  // namespace sdpa::probes
