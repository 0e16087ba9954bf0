#include "bench/problem/features.h"

#include <gmock/gmock.h>

#include "bench/problem/axes.h"
#include "bench/problem/layout.h"

namespace sdpa {
namespace {

Case small_case() {
  Case c{.heads = 2, .seq_q = 4, .seq_kv = 8, .head_dim = 8};
  complete(c);
  return c;
}

std::uint64_t bits_needed(const char* axis, const char* value) {
  Case c = small_case();
  find_axis(axis)->parse(c, value);
  std::uint64_t bits = 0;
  for (const Feature& need : features_needed(c)) {
    EXPECT_NE(need.bit, 0) << need.name;
    bits |= need.bit;
  }
  return bits;
}

TEST(Features, EachAxisAsksForItsOwnBit) {
  EXPECT_EQ(bits_needed("causal", "top_left"), SDPA_FEATURE_CAUSAL);
  EXPECT_EQ(bits_needed("causal", "bottom_right"), SDPA_FEATURE_BOTTOM_RIGHT);
  EXPECT_EQ(bits_needed("kv_heads", "1"), SDPA_FEATURE_GQA);
  EXPECT_EQ(bits_needed("mask", "padding"), SDPA_FEATURE_MASK);
  EXPECT_EQ(bits_needed("dropout", "0.1"), SDPA_FEATURE_DROPOUT);
  EXPECT_EQ(bits_needed("window", "2"), SDPA_FEATURE_WINDOW);
  EXPECT_EQ(bits_needed("softcap", "30"), SDPA_FEATURE_SOFTCAP);
  EXPECT_EQ(bits_needed("pass", "train"), SDPA_FEATURE_BACKWARD);
  EXPECT_EQ(bits_needed("sinks", "true"), SDPA_FEATURE_SINKS);
  EXPECT_EQ(bits_needed("lengths", "4x8"), SDPA_FEATURE_RAGGED);
  EXPECT_EQ(bits_needed("page_size", "4"), SDPA_FEATURE_PAGED);
  EXPECT_EQ(bits_needed("window_left", "0"), SDPA_FEATURE_WINDOW_SIDES);
  EXPECT_EQ(bits_needed("window_right", "0"), SDPA_FEATURE_WINDOW_SIDES);
  EXPECT_EQ(bits_needed("attention_chunk", "4"), SDPA_FEATURE_CHUNK);
  EXPECT_EQ(bits_needed("prefix", "2"), SDPA_FEATURE_PREFIX);
  EXPECT_EQ(bits_needed("alibi", "true"), SDPA_FEATURE_ALIBI);
  EXPECT_EQ(bits_needed("topk", "2"), SDPA_FEATURE_TOPK);
  EXPECT_EQ(bits_needed("kv_dtype", "int8"), SDPA_FEATURE_KV_INT8);
  EXPECT_EQ(bits_needed("kv_dtype", "int4"), SDPA_FEATURE_KV_INT4);
  EXPECT_EQ(bits_needed("kv_dtype", "fp8_e4m3"), SDPA_FEATURE_KV_FP8_E4M3);
  EXPECT_EQ(bits_needed("kv_dtype", "fp8_e5m2"), SDPA_FEATURE_KV_FP8_E5M2);
  EXPECT_EQ(bits_needed("dtype", "fp8_e4m3"), SDPA_FEATURE_FP8);
}

TEST(Features, WhatTheTensorsShowNeedsNone) {
  EXPECT_EQ(bits_needed("dtype", "fp32"), 0);
  EXPECT_EQ(bits_needed("layout", "strided"), 0);
  EXPECT_EQ(bits_needed("scale", "1"), 0);
}

TEST(Roles, HaveTheTypesAndDirectionsOfTheAbi) {
  Case c = small_case();
  c.dtype = DType::fp16;
  c.pass = Pass::train;
  c.mask = MaskKind::padding;
  c.sinks = true;
  c.lengths = {{4, 8}};
  std::vector<std::string> found;
  for (const auto& [role, shape] : shapes_of(c)) {
    found.push_back(std::string(name_of(role)) + (is_output(role) ? " <- " : " -> ") +
                    std::string(name_of(shape.dtype)));
  }
  EXPECT_THAT(found, testing::UnorderedElementsAre(
                         "q -> fp16", "k -> fp16", "v -> fp16", "mask -> bool", "out <- fp16",
                         "lse <- fp32", "sinks -> fp32", "lengths -> int32", "dout -> fp16",
                         "dq <- fp16", "dk <- fp16", "dv <- fp16"));
}

}  // namespace
}  // namespace sdpa
