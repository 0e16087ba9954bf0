#include "bench/verify/verifier.h"

#include <gmock/gmock.h>

#include <numeric>

#include "bench/verify/planting.h"
#include "bench/verify/rows.h"

namespace sdpa {
namespace {

using testing::HasSubstr;

struct Fault {
  double scale_factor = 1;
  std::int64_t extra_keys = 0;
  std::optional<DType> rounds_to;
  bool writes_lse = true;
  std::function<void(Tensors&)> afterwards = [](Tensors&) {};
};

// A forward pass that shares no arithmetic with the reference.
Tensors attend(const Case& c, const Tensors& inputs, const Fault& fault) {
  const auto row_of = [&](Role role, RowIndex index) {
    std::vector<double> values = load_row(inputs.at(role), index);
    for (double& value : values) {
      std::array<std::byte, 8> element{};
      store(fault.rounds_to.value_or(c.dtype), value, element.data());
      value = load(fault.rounds_to.value_or(c.dtype), element.data());
    }
    return values;
  };
  Tensors outputs;
  for (const Role role : {Role::out, Role::lse}) outputs.emplace(role, shapes_of(c).at(role));
  for_each_row(c, Role::out, outputs.at(Role::out).shape(), [&](RowIndex index) {
    const std::vector<double> q = row_of(Role::q, index);
    std::vector<double> out(c.head_dim_v);
    double sum = 0;
    for (std::int64_t key = 0; key < std::min(index.row + 1 + fault.extra_keys, c.seq_kv); ++key) {
      const std::vector<double> k = row_of(Role::k, {index.b, index.h, key});
      const std::vector<double> v = row_of(Role::v, {index.b, index.h, key});
      const double weight = std::exp(fault.scale_factor * scale_of(c) *
                                     std::inner_product(q.begin(), q.end(), k.begin(), 0.0));
      sum += weight;
      for (std::size_t j = 0; j < v.size(); ++j) out[j] += weight * v[j];
    }
    for (double& value : out) value /= sum;
    store(c.dtype, out.data(), c.head_dim_v,
          outputs.at(Role::out).row(index.b, index.h, index.row));
    if (fault.writes_lse)
      store(DType::fp32, std::log(sum), outputs.at(Role::lse).row(index.b, index.h, index.row));
  });
  fault.afterwards(outputs);
  return outputs;
}

// Makes both checks, with `second` as the kernel's fault in the second.
Result verify(DType dtype, const Fault& first, const std::optional<Fault>& second = {},
              Accuracy accuracy = Accuracy::exact) {
  Case c{.dtype = dtype,
         .heads = 2,
         .seq_q = 24,
         .seq_kv = 24,
         .head_dim = 16,
         .causal = Causal::top_left};
  complete(c);
  Fault fault = first;
  Verifier verifier(c,
                    [&](const Tensors& inputs, std::uint64_t) { return attend(c, inputs, fault); },
                    {.accuracy = accuracy});
  Tensors inputs = make_inputs(c, 0);
  Result result;
  try {
    verifier.check(inputs, result);
    fault = second.value_or(first);
    plant(c, inputs, 1, accuracy);
    verifier.check_planted(inputs, result);
  } catch (const Wrong& wrong) {
    result.status = Status::wrong;
    result.reason = wrong.reason();
  }
  return result;
}

Fault sets_one_element(Role role, double value) {
  return {.afterwards = [=](Tensors& outputs) {
    store(outputs.at(role).shape().dtype, value, outputs.at(role).row(0, 1, 17));
  }};
}

class EveryDType : public testing::TestWithParam<DType> {};
INSTANTIATE_TEST_SUITE_P(Verifier, EveryDType, testing::ValuesIn(floating_dtypes()),
                         [](const auto& info) { return std::string(name_of(info.param)); });

TEST_P(EveryDType, AnHonestKernelPasses) {
  Result result = verify(GetParam(), {});
  EXPECT_EQ(result.reason, "");
  EXPECT_EQ(result.error.value().rows, 48);
  EXPECT_EQ(result.notes["lse"], "verified");
}

TEST_P(EveryDType, AKeyPastTheDiagonalIsWrong) {
  EXPECT_EQ(verify(GetParam(), {.extra_keys = 1}).status, Status::wrong);
}

TEST_P(EveryDType, OneBadElementIsFoundAndNamed) {
  for (const double value : {50.0, std::nan(""), HUGE_VAL}) {
    EXPECT_THAT(verify(GetParam(), sets_one_element(Role::out, value)).reason,
                HasSubstr("out[batch 0, head 1, row 17]"))
        << value;
    EXPECT_THAT(verify(GetParam(), sets_one_element(Role::lse, value)).reason,
                HasSubstr("lse[batch 0, head 1, row 17]"))
        << value;
  }
}

TEST_P(EveryDType, AnUnwrittenRowIsWrong) {
  const auto skip_a_row = [](Tensors& outputs) {
    Tensor& out = outputs.at(Role::out);
    std::fill_n(out.row(0, 0, 5), out.shape().row_bytes(), kPoison);
  };
  EXPECT_THAT(verify(GetParam(), {.afterwards = skip_a_row}).reason,
              HasSubstr("row 5] is not written"));
}

TEST(Verifier, AForgottenScaleIsGivenAsTheCause) {
  EXPECT_THAT(verify(DType::fp16, {.scale_factor = 4}).reason,
              testing::ContainsRegex("likely cause: .*scale"));
}

TEST(Verifier, CoarserRoundingPassesOnlyWhereItIsDeclared) {
  const Fault coarse{.rounds_to = DType::bf16};
  EXPECT_THAT(verify(DType::fp32, coarse).reason, HasSubstr("reduced precision"));
  EXPECT_EQ(verify(DType::fp32, coarse, {}, Accuracy::bf16).reason, "");
}

TEST(Verifier, TheLogSumExpIsOptionalButMayNotDisappear) {
  const Fault without{.writes_lse = false};
  Result result = verify(DType::bf16, without);
  EXPECT_EQ(result.status, Status::ok);
  EXPECT_EQ(result.notes["lse"], "not returned");
  EXPECT_THAT(verify(DType::bf16, {}, without).reason, HasSubstr("not written"));
}

TEST(Verifier, AFaultThatComesOnlyAfterTimingIsWrong) {
  EXPECT_EQ(verify(DType::bf16, {}, Fault{.extra_keys = 1}).status, Status::wrong);
}

}  // namespace
}  // namespace sdpa
