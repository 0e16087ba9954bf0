#include "bench/verify/reference.h"

#include <gmock/gmock.h>

#include <cmath>
#include <numeric>

#include "bench/verify/rows.h"

namespace sdpa {
namespace {

using testing::DoubleNear;
using testing::Pointwise;
using Numbers = std::vector<double>;

constexpr double kHidden = -HUGE_VAL;

void fill(Tensor& tensor, const Numbers& values) {
  store(tensor.shape().dtype, values.data(), std::ssize(values), tensor.bytes().data());
}

// Two rows and three keys of one dim. Both rows have the scores ln 2, 2 ln 2 and 3 ln 2, and so the
// weights 2 : 4 : 8 on the values 7, 14 and 28.
Reference by_hand(Case c, const Numbers& mask = {}) {
  c.dtype = DType::fp32;
  c.heads = c.head_dim = 1;
  c.seq_q = 2;
  c.seq_kv = 3;
  c.scale = std::log(2.0);
  complete(c);
  Tensors inputs = make_inputs(c, 0);
  fill(inputs.at(Role::q), {1, 1});
  fill(inputs.at(Role::k), {1, 2, 3});
  fill(inputs.at(Role::v), {7, 14, 28});
  if (c.sinks) fill(inputs.at(Role::sinks), {0});
  if (!mask.empty()) fill(inputs.at(Role::mask), mask);
  return compute_reference(c, inputs, whole_groups(c, 0, 1));
}

auto are(const Numbers& wanted) { return Pointwise(DoubleNear(1e-12), wanted); }

TEST(Reference, WeighsValuesByTheSoftmax) {
  Reference reference = by_hand({});
  EXPECT_THAT(reference[Role::out].values, are({21, 21}));
  EXPECT_THAT(reference[Role::lse].values, are({std::log(14), std::log(14)}));
}

TEST(Reference, AlignsTheDiagonalAndEndsTheWindowOnIt) {
  EXPECT_THAT(by_hand({.causal = Causal::top_left})[Role::out].values, are({7, 70.0 / 6}));
  EXPECT_THAT(by_hand({.causal = Causal::bottom_right})[Role::out].values, are({70.0 / 6, 21}));
  EXPECT_THAT(by_hand({.causal = Causal::bottom_right, .window = 1})[Role::out].values,
              are({14, 28}));
}

TEST(Reference, ASinkTakesWeightAndHasNoValue) {
  Reference reference = by_hand({.sinks = true});
  EXPECT_THAT(reference[Role::out].values, are({294.0 / 15, 294.0 / 15}));
  EXPECT_THAT(reference[Role::lse].values, are({std::log(15), std::log(15)}));
}

TEST(Reference, ARowThatSeesNoKeyIsZero) {
  Reference reference =
      by_hand({.mask = MaskKind::additive}, {0, kHidden, 0, kHidden, kHidden, kHidden});
  EXPECT_THAT(reference[Role::out].values, are({23.8, 0}));
  EXPECT_EQ(reference[Role::lse].values[1], kHidden);
}

TEST(Reference, GradientsAreTheSlopesOfItsOutput) {
  Case c{.dtype = DType::fp32,
         .heads = 2,
         .kv_heads = 1,
         .seq_q = 3,
         .seq_kv = 4,
         .head_dim = 2,
         .causal = Causal::bottom_right,
         .softcap = 2,
         .sinks = true,
         .pass = Pass::train};
  complete(c);
  Tensors inputs = make_inputs(c, 1);
  std::vector<Group> groups = whole_groups(c, 0, 1);
  groups[0].gradients = true;
  const auto loss_of = [&](const Tensors& moved) {
    const ReferenceRows out = compute_reference(c, moved, groups)[Role::out];
    double loss = 0;
    for (std::size_t i = 0; i < out.index.size(); ++i) {
      const Numbers dout = load_row(inputs.at(Role::grad_out), out.index[i]);
      loss = std::inner_product(dout.begin(), dout.end(), out.row(i).begin(), loss);
    }
    return loss;
  };
  Reference reference = compute_reference(c, inputs, groups);
  for (const auto& [role, gradient] : std::map<Role, Role>{
           {Role::q, Role::grad_q}, {Role::k, Role::grad_k}, {Role::v, Role::grad_v}}) {
    const Numbers& wanted = reference.at(gradient).values;
    ASSERT_EQ(wanted.size() * sizeof(float), inputs.at(role).bytes().size());
    for (std::size_t i = 0; i < wanted.size(); ++i) {
      const auto loss_at = [&](double step) {
        Tensors moved = inputs;
        const auto [b, h, row] = reference.at(gradient).index[i / c.head_dim];
        std::byte* element = moved.at(role).row(b, h, row) + i % c.head_dim * sizeof(float);
        store(c.dtype, load(c.dtype, element) + step, element);
        return loss_of(moved);
      };
      EXPECT_NEAR((loss_at(0x1p-8) - loss_at(-0x1p-8)) / 0x1p-7, wanted[i], 1e-4)
          << name_of(gradient) << i;
    }
  }
}

}  // namespace
}  // namespace sdpa
