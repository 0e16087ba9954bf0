#include "bench/problem/inputs.h"

#include <gtest/gtest.h>

#include <cmath>
#include <cstring>

#include "bench/tensor/random.h"

namespace sdpa {
namespace {

TEST(Inputs, AreStandardNormal) {
  Tensor tensor(contiguous(DType::fp32, {1, 1, 200, 500}));
  fill_normal(tensor, {});
  std::vector<double> values(100'000);
  load(DType::fp32, tensor.bytes().data(), std::ssize(values), values.data());
  const auto moment = [&](int power) {
    double sum = 0;
    for (const double value : values) sum += std::pow(value, power);
    return sum / values.size();
  };
  EXPECT_NEAR(moment(1), 0, 0.01);
  EXPECT_NEAR(moment(2), 1, 0.015);
  EXPECT_NEAR(moment(4), 3, 0.1);
}

TEST(Inputs, DoNotDependOnTheLayout) {
  Case c{.batch = 2, .heads = 3, .seq_q = 5, .seq_kv = 7, .head_dim = 8};
  complete(c);
  const Tensors plain = make_inputs(c, 1);
  for (const Layout layout : {Layout::bshd, Layout::strided}) {
    c.layout = layout;
    const Tensors other = make_inputs(c, 1);
    EXPECT_NE(other.at(Role::k).shape().stride, plain.at(Role::k).shape().stride);
    EXPECT_EQ(std::memcmp(other.at(Role::k).row(1, 1, 4), plain.at(Role::k).row(1, 1, 4), 16), 0);
  }
  EXPECT_NE(std::memcmp(plain.at(Role::v).row(0, 0, 0), plain.at(Role::k).row(0, 0, 0), 16), 0);
}

}  // namespace
}  // namespace sdpa
