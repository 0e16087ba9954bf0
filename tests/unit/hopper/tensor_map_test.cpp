#include "kernels/cuda/flash/tensor_map.h"

#include <gtest/gtest.h>

#include "tests/mock_gpu/chip.h"

namespace sdpa::kernels::cuda::hopper {
namespace {

TEST(TensorMap, TheMockDriverRefusesOneThatIsNotAlignedTo64Bytes) {
  ASSERT_EQ(mock::chip().capability, 90);  // and so it is the mock that is loaded
  alignas(CUtensorMap) std::byte room[2 * sizeof(CUtensorMap)];
  const Tensor tensor{room, DType::fp16, {1, 1, 64, 64}, {0, 0, 64, 1}};
  const auto encode_at = [&](int offset) {
    encode_tensor_map(*reinterpret_cast<CUtensorMap*>(room + offset), tensor, 64);
  };
  EXPECT_NO_THROW(encode_at(0));
  for (const int offset : {16, 32, 48}) EXPECT_THROW(encode_at(offset), std::runtime_error);
}

}  // namespace
}  // namespace sdpa::kernels::cuda::hopper
