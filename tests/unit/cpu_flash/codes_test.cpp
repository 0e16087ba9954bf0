// Every code of every format, through each kernel of each path. Most cases are such that no step
// rounds, so their results must be exact.
#include <gtest/gtest.h>

#include <cmath>
#include <random>

#include "kernels/cpu/common/rows.h"
#include "kernels/cpu/flash/paths.h"
#include "tests/unit/cpu_flash/run_pass.h"

namespace sdpa::kernels::cpu {
namespace {

struct Variant {
  const char* name;
  const Pass& pass;
  Extensions extensions;
  bool takes_blocks = true;
};

std::vector<Variant> usable_variants() {
  std::vector<Variant> variants{{"portable", portable::kForward}};
#ifdef __x86_64__
  const Extensions all = this_machine(1).extensions;
  if (__builtin_cpu_supports("avx2")) variants.push_back({"avx2", avx2::kForward});
  if (__builtin_cpu_supports("avx512vl")) {
    variants.push_back({"avx512 alone", avx512::kForward});
    variants.push_back({"avx512", avx512::kForward, all});
  }
  if (__builtin_cpu_supports("avx512bf16")) {
    variants.push_back({"avx512_bf16", avx512_bf16::kForward, all, false});
    variants.push_back({"the model of amx", amx::kForward, all, false});
  }
#endif
  return variants;
}

// From the formats' definitions.
float fp8_value(int code, int fraction_bits, int highest) {
  const int magnitude = code % 128, one = 1 << fraction_bits, bias = 64 / one - 1;
  const int exponent = magnitude / one, fraction = magnitude % one;
  float size = std::ldexp(static_cast<float>(exponent > 0 ? one + fraction : fraction),
                          std::max(exponent, 1) - bias - fraction_bits);
  if (magnitude > highest) size = fraction == 0 ? INFINITY : NAN;
  return code < 128 ? size : -size;
}

float value_at(DType format, const std::uint8_t* row, int index) {
  if (format == DType::int8) return static_cast<std::int8_t>(row[index]);
  if (format == DType::e4m3) return fp8_value(row[index], 3, 0x7e);
  if (format == DType::e5m2) return fp8_value(row[index], 2, 0x7b);
  const int nibble = index % 2 == 0 ? row[index / 2] % 16 : row[index / 2] / 16;
  return static_cast<float>(nibble < 8 ? nibble : nibble - 16);
}

// All keys of all batch entries are one row of codes, in K and in V. Q starts as zeros.
struct CodeCase {
  CodeCase(DType format, int kv_scale, std::vector<std::uint8_t> row, int batch, int heads,
           int keys)
      : codes(std::move(row)),
        dim(static_cast<int>(codes.size()) * values_per_element(format)),
        q(batch * heads * dim),
        out(q.size()),
        lse(batch * heads),
        p{batch, heads, 1, 1, keys, dim, dim} {
    const int blocks = kv_scale == SDPA_KV_SCALE_BLOCK32 ? dim / kScaleBlock : 1;
    for (int block = 0; block < blocks; ++block) scales.push_back(std::ldexp(1.0F, block - 3));
    p.scale = 1;
    p.kv_scale = kv_scale;
    p.q = {q.data(), DType::bf16, {batch, heads, 1, dim}, {heads * dim, dim, dim, 1}};
    p.out = p.q;
    p.out.data = out.data();
    p.lse = {lse.data(), DType::fp32, {batch, heads, 1, 1}, {heads, 1, 1, 0}};
    p.k = p.v = {codes.data(), format, {batch, 1, keys, std::ssize(codes)}, {0, 0, 0, 1}};
    p.k_scale = p.v_scale = {scales.data(), DType::fp32, {1, 1, 1, blocks}, {0, 0, 0, 1}};
  }

  float value(int index) const {
    return value_at(p.k.dtype, codes.data(), index) *
           scales[scales.size() > 1 ? index / kScaleBlock : 0];
  }

  void run(const Variant& variant) {
    std::ranges::fill(out, to_bf16(0.3F));
    std::ranges::fill(lse, 0.3F);
    run_pass({.problem = p, .extensions = variant.extensions}, variant.pass,
             schedule_forward(p, variant.pass, {1, 48 << 10, 1 << 20}));
  }

  std::vector<std::uint8_t> codes;
  int dim;
  std::vector<std::uint16_t> q, out;
  std::vector<float> lse, scales;
  Problem p;
};

// The first is zero.
std::vector<std::uint8_t> every_byte() {
  std::vector<std::uint8_t> bytes(256);
  for (int i = 0; i < 256; ++i) bytes[i] = i * 37 % 256;
  return bytes;
}

class CpuCodes : public testing::TestWithParam<DType> {
 protected:
  // Up to 8 heads go to the decode kernel on the widest path, and 32 to the one for many rows.
  template <class Body>
  static void for_each_kernel(const Body& body) {
    for (const Variant& variant : usable_variants()) {
      for (const int kv_scale :
           {SDPA_KV_SCALE_TENSOR, SDPA_KV_SCALE_TOKEN, SDPA_KV_SCALE_BLOCK32}) {
        if (kv_scale == SDPA_KV_SCALE_BLOCK32 && !variant.takes_blocks) continue;
        for (const int heads : {1, 2, 3, 4, 5, 8, 32}) {
          SCOPED_TRACE(testing::Message()
                       << variant.name << ", scale " << kv_scale << ", heads " << heads);
          body(variant, kv_scale, heads);
          if (HasFatalFailure()) return;
        }
      }
    }
  }
};

TEST_P(CpuCodes, TheMeanOfEqualValuesIsTheirCodeTimesItsScale) {
  for_each_kernel([](const Variant& variant, int kv_scale, int heads) {
    CodeCase c(GetParam(), kv_scale, every_byte(), 1, heads, 64);
    std::vector<std::uint8_t> zeros(c.codes.size());
    c.p.k.data = zeros.data();
    c.run(variant);
    for (int i = 0; i < heads * c.dim; ++i) {
      const float got = from_bf16(c.out[i]), wanted = c.value(i % c.dim);
      ASSERT_TRUE(got == wanted || (std::isnan(got) && std::isnan(wanted)))
          << got << " for " << wanted << " at " << i;
    }
  });
}

// With one key, the log-sum-exp is the score. An outlier in Q, which meets a zero, leaves nothing
// of the rest in 16-bit integers.
TEST_P(CpuCodes, AScoreIsTheCodeThatTheQueryPicksTimesItsScale) {
  std::vector<std::uint8_t> finite = every_byte();
  for (std::uint8_t& code : finite) {
    if (!std::isfinite(value_at(GetParam(), &code, 0))) code = 0;
  }
  for_each_kernel([&](const Variant& variant, int kv_scale, int heads) {
    const int batch = divide_up(256 * values_per_element(GetParam()), heads);
    CodeCase c(GetParam(), kv_scale, finite, batch, heads, 1);
    for (const float outlier : {0.0F, 0x1p20F}) {
      for (int row = 0; row < batch * heads; ++row) {
        c.q[row * c.dim] = to_bf16(outlier);
        c.q[row * c.dim + row % c.dim] = to_bf16(-1.5F);
      }
      c.run(variant);
      for (int row = 0; row < batch * heads; ++row)
        ASSERT_EQ(c.lse[row], -1.5F * c.value(row % c.dim)) << row << " beside " << outlier;
    }
  });
}

// Random codes, with scales that differ by key and block and make K and V about so large.
struct RandomCache {
  static constexpr int kKeys = 100;  // five tiles in streams, and two beside them

  RandomCache(DType format, int kv_scale, int dim, double first_size, double last_size,
              std::mt19937& draw)
      : format(format),
        bytes(dim / values_per_element(format)),
        blocks(kv_scale == SDPA_KV_SCALE_BLOCK32 ? dim / kScaleBlock : 1),
        key_step(kv_scale == SDPA_KV_SCALE_TENSOR ? 0 : blocks),
        codes(kKeys * bytes) {
    float highest = 0;
    for (std::uint8_t& code : codes) {
      do code = draw() % 256;
      while (!std::isfinite(value_at(format, &code, 0)));
      highest = std::max(highest, value_at(format, &code, 0));
    }
    for (int i = 0; i < kKeys * blocks; ++i) {
      const double size = first_size * std::pow(last_size / first_size, 1.0 * i / kKeys / blocks);
      scales.push_back(static_cast<float>(size / highest / static_cast<double>(1 + draw() % 5)));
    }
  }

  void lend_to(Tensor& cache, Tensor& scale) {
    cache = {codes.data(), format, {1, 1, kKeys, bytes}, {0, 0, bytes, 1}};
    scale = {
        scales.data(), DType::fp32, {1, 1, key_step > 0 ? kKeys : 1, blocks}, {0, 0, key_step, 1}};
  }

  double value(int key, int index) const {
    return double{value_at(format, &codes[key * bytes], index)} *
           scales[key * key_step + (blocks > 1 ? index / kScaleBlock : 0)];
  }

  DType format;
  int bytes, blocks, key_step;
  std::vector<std::uint8_t> codes;
  std::vector<float> scales;
};

std::vector<double> attend(const std::uint16_t* query, const RandomCache& k, const RandomCache& v,
                           int dim) {
  std::vector<double> out(dim), weights(RandomCache::kKeys);
  double total = 0;
  for (int key = 0; key < RandomCache::kKeys; ++key) {
    double score = 0;
    for (int i = 0; i < dim; ++i) score += from_bf16(query[i]) * k.value(key, i);
    total += weights[key] = std::exp(score);
  }
  for (int key = 0; key < RandomCache::kKeys; ++key) {
    for (int i = 0; i < dim; ++i) out[i] += weights[key] / total * v.value(key, i);
  }
  return out;
}

TEST_P(CpuCodes, DecodeKeepsItsAccuracyOnHugeAndTinyValues) {
  struct Sizes {
    double k, first_v, last_v;
    int dim;
  };
  std::mt19937 draw(1);
  for (const int kv_scale : {SDPA_KV_SCALE_TENSOR, SDPA_KV_SCALE_TOKEN, SDPA_KV_SCALE_BLOCK32}) {
    for (const auto [size, first_v, last_v, dim] : {Sizes{1e30, 1e30, 1e30, 128},
                                                    {1e-30, 1e-30, 1e-30, 64},
                                                    {1, 1e-30, 1e30, 160},
                                                    {1, 1e5, 1e9, 128}}) {
      RandomCache k(GetParam(), kv_scale, dim, size, size, draw);
      RandomCache v(GetParam(), kv_scale, dim, first_v, last_v, draw);
      for (const int heads : {1, 7, 8}) {
        CodeCase c(GetParam(), kv_scale, std::vector<std::uint8_t>(k.bytes), 1, heads,
                   RandomCache::kKeys);
        k.lend_to(c.p.k, c.p.k_scale);
        v.lend_to(c.p.v, c.p.v_scale);
        for (std::uint16_t& q : c.q)
          q = to_bf16(static_cast<float>((static_cast<double>(draw() % 255) - 127) / 256 / size));
        std::vector<double> wanted;
        for (int head = 0; head < heads; ++head)
          std::ranges::copy(attend(&c.q[head * dim], k, v, dim), std::back_inserter(wanted));
        for (const Variant& variant : usable_variants()) {
          if (kv_scale == SDPA_KV_SCALE_BLOCK32 && !variant.takes_blocks) continue;
          c.run(variant);
          double error = 0, norm = 0;
          for (int i = 0; i < heads * dim; ++i) {
            error = std::hypot(error, from_bf16(c.out[i]) - wanted[i]);
            norm = std::hypot(norm, wanted[i]);
          }
          ASSERT_LT(error / norm, 0x1p-8) << variant.name << ", scale " << kv_scale << ", heads "
                                          << heads << ", K " << size << ", V " << first_v;
        }
      }
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Formats, CpuCodes,
                         testing::Values(DType::int8, DType::int4, DType::e4m3, DType::e5m2),
                         [](const auto& info) { return name_of(info.param); });

TEST(CpuExtremeCodes, ANanInAKeyReachesTheOutput) {
  for (const Variant& variant : usable_variants()) {
    for (const DType format : {DType::e4m3, DType::e5m2}) {
      for (const int heads : {1, 32}) {
        CodeCase c(format, SDPA_KV_SCALE_TENSOR, std::vector<std::uint8_t>(64), 1, heads, 16);
        std::vector<std::uint8_t> key(64);
        key[41] = heads == 1 ? 0x7f : 0xff;
        c.p.k.data = key.data();
        c.run(variant);
        EXPECT_TRUE(std::isnan(from_bf16(c.out[0]))) << variant.name << ", heads " << heads;
      }
    }
  }
}

TEST(CpuExtremeCodes, TheLargestIntegerProductsDoNotOverflow) {
  for (const Variant& variant : usable_variants()) {
    for (const int dim : {992, 2112}) {
      CodeCase c(DType::int8, SDPA_KV_SCALE_TENSOR, std::vector<std::uint8_t>(dim, 0x80), 1, 1, 1);
      std::ranges::fill(c.q, to_bf16(-255));
      c.run(variant);
      EXPECT_EQ(c.lse[0], -255 * c.value(0) * static_cast<float>(dim)) << variant.name;
    }
  }
}

}  // namespace
}  // namespace sdpa::kernels::cpu
