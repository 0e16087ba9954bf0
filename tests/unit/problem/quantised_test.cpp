#include "bench/problem/quantised.h"

#include <gmock/gmock.h>

#include <cmath>

#include "bench/problem/axes.h"
#include "bench/problem/flops.h"
#include "bench/problem/inputs.h"
#include "bench/problem/operands.h"

namespace sdpa {
namespace {

Case case_in(DType kv_dtype, KvScale kv_scale) {
  Case c{.kv_dtype = kv_dtype,
         .kv_scale = kv_scale,
         .batch = 2,
         .heads = 8,
         .kv_heads = 4,
         .seq_q = 1,
         .seq_kv = 300,
         .head_dim = 64};
  complete(c);
  return c;
}

constexpr std::array kScales{KvScale::tensor, KvScale::head, KvScale::token, KvScale::block32};

TEST(Quantised, GeneratedScalesAreFarFromOneAndFromTheirNeighbours) {
  for (const DType dtype : quantised_dtypes()) {
    for (const KvScale kind : kScales) {
      const Case c = case_in(dtype, kind);
      const Tensors inputs = make_inputs(c, 0);
      const auto scale = [&](Role role, std::int64_t h, std::int64_t key) {
        return load(DType::fp32, inputs.at(role).row(1, h, key));
      };
      const auto mean_distance = [&](const auto& other) {
        double sum = 0;
        for (std::int64_t key = 0; key < 299; ++key) {
          EXPECT_LT(scale(Role::k_scale, 1, key), 0.5);
          EXPECT_LT(scale(Role::v_scale, 1, key), 0.5);
          sum += std::abs(std::log2(scale(Role::k_scale, 1, key) / other(key)));
        }
        return sum / 299;
      };
      SCOPED_TRACE(id_of(c));
      EXPECT_GT(mean_distance([&](auto key) { return scale(Role::v_scale, 1, key); }), 0.5);
      if (kind == KvScale::tensor) continue;
      EXPECT_GT(mean_distance([&](auto key) { return scale(Role::k_scale, 2, key); }), 0.2);
      if (kind == KvScale::head) continue;
      EXPECT_GT(mean_distance([&](auto key) { return scale(Role::k_scale, 1, key + 1); }), 0.2);
    }
  }
}

TEST(Quantised, EachValueIsWithinHalfAStepOfTheOriginalInEveryLayout) {
  for (const char* layout : {"bhsd", "bshd", "strided", "mixed", "broadcast"}) {
    for (const KvScale kind : kScales) {
      for (const std::int64_t page_size : {0, 7}) {
        Case c = case_in(DType::int4, kind);
        find_axis("layout")->parse(c, layout);
        c.page_size = page_size;
        const Tensors wide = make_unquantised_inputs(c, 3);
        const Tensors inputs = make_inputs(c, 3);
        std::vector<double> before(64);
        std::vector<double> after(64);
        for (std::int64_t key = 0; key < c.seq_kv; key += 37) {
          load_operand(unquantised(c), wide, Role::v, 1, 3, key, before);
          load_operand(c, inputs, Role::v, 1, 3, key, after);
          const std::byte* scales = inputs.at(Role::v_scale).bytes().data() +
                                    key_offset(c, inputs, Role::v_scale, 1, 3, key);
          for (int i = 0; i < 64; ++i) {
            const double step =
                load(DType::fp32, scales + (kind == KvScale::block32 && i >= 32 ? 4 : 0));
            ASSERT_NEAR(after[i], before[i] * magnitudes_of(c).v, 0.500001 * step) << id_of(c);
          }
        }
      }
    }
  }
}

TEST(Quantised, BytesAreThoseOfCodesAndScales) {
  const std::uint64_t q_and_out = 2 * 2 * 8 * 64 * 2;
  const auto cache = [&](DType dtype, KvScale kind) {
    return count_work(case_in(dtype, kind), 0).bytes - q_and_out;
  };
  EXPECT_EQ(cache(DType::fp8_e4m3, KvScale::tensor), 2400 * 128 + 8);
  EXPECT_EQ(cache(DType::int8, KvScale::head), 2400 * 128 + 32);
  EXPECT_EQ(cache(DType::int8, KvScale::token), 2400 * (128 + 8));
  EXPECT_EQ(cache(DType::int4, KvScale::block32), 2400 * (64 + 16));
  EXPECT_EQ(cache_bytes_per_token(case_in(DType::int4, KvScale::token)), 4 * (64 + 8));
  EXPECT_EQ(cache_bytes_per_token(case_in(DType::bf16, KvScale::token)), 4 * 256);
}

}  // namespace
}  // namespace sdpa
