// Offsets past 2^32 elements, in tensors whose rows lie far apart in untouched memory.
#include <gtest/gtest.h>
#include <sys/mman.h>

#include <random>

#include "kernels/cuda/common/basics.cuh"
#include "kernels/cuda/common/runtime.h"
#include "kernels/cuda/efficient/plan.h"

namespace sdpa::kernels::cuda::efficient {
namespace {

constexpr int kDim = 16;

// Tensors of two batch entries and two heads, of which one axis spans 2^32 elements.
class Tensors {
 public:
  Tensors(int far_axis, int rows) : far_axis_(far_axis), rows_(rows) {}

  Tensor add(int columns) {
    Tensor tensor{nullptr, DType::bf16, {2, 2, rows_, columns}};
    tensor.stride[3] = 1;
    std::int64_t span = columns;
    for (int axis = 2; axis >= 0; --axis) {
      const std::int64_t far = round_up((std::int64_t{1} << 32) / (tensor.shape[axis] - 1), 8);
      tensor.stride[axis] = axis == far_axis_ ? span + far : span;
      span += (tensor.shape[axis] - 1) * tensor.stride[axis];
    }
    const std::size_t bytes = 2 * span;
    tensor.data = mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (tensor.data == MAP_FAILED) throw std::bad_alloc();
    madvise(tensor.data, bytes, MADV_NOHUGEPAGE);
    check(cudaHostRegister(tensor.data, bytes, 0), "cudaHostRegister");
    mappings_.emplace_back(tensor.data, [bytes](void* data) {
      cudaHostUnregister(data);
      munmap(data, bytes);
    });
    for (Bfloat* element : elements_of(tensor)) *element = Bfloat(normal_(random_));
    return tensor;
  }

  std::vector<Bfloat*> elements_of(const Tensor& tensor) const {
    std::vector<Bfloat*> elements;
    for (int row = 0; row < 4 * rows_; ++row) {
      auto* first = tensor.row<Bfloat>(row % 2, row / 2 % 2, row / 4);
      for (int column = 0; column < tensor.shape[3]; ++column) elements.push_back(first + column);
    }
    return elements;
  }

 private:
  int far_axis_, rows_;
  std::mt19937 random_;
  std::normal_distribution<float> normal_;
  std::vector<std::shared_ptr<void>> mappings_;
};

std::vector<float> results_of(int far_axis, const Tuning& tuning) {
  constexpr int kRows = 72;
  Tensors tensors(far_axis, kRows);
  const DeviceBuffer lse(sizeof(float) * 4 * kRows);
  Problem p{2, 2, 2, kRows, kRows, kDim, kDim, SDPA_PASS_TRAIN};
  p.scale = 0.25F;
  p.lse = {lse.as(), DType::fp32, {2, 2, kRows, 1}, {2 * kRows, kRows, 1, 0}};
  p.mask = tensors.add(kRows);
  for (Tensor* tensor : {&p.q, &p.k, &p.v, &p.out, &p.grad_out, &p.grad_q, &p.grad_k, &p.grad_v}) {
    *tensor = tensors.add(kDim);
  }
  const std::unique_ptr<Plan> plan = make_plan(p, tuning);
  plan->forward({});
  plan->backward({});
  check(cudaDeviceSynchronize(), "the kernels");
  std::vector<float> results(lse.as<float>(), lse.as<float>() + 4 * kRows);
  for (const Tensor& tensor : {p.out, p.grad_q, p.grad_k, p.grad_v}) {
    for (const Bfloat* element : tensors.elements_of(tensor))
      results.push_back(static_cast<float>(*element));
  }
  return results;
}

TEST(EfficientKernels, FarRowsGiveTheSameBitsAsNearOnes) {
  for (const auto kernel : {Tuning::Kernel::long_rows, Tuning::Kernel::short_rows}) {
    const std::vector<float> near = results_of(-1, {kernel});
    for (int axis = 0; axis < 3; ++axis) EXPECT_TRUE(results_of(axis, {kernel}) == near) << axis;
  }
}

}  // namespace
}  // namespace sdpa::kernels::cuda::efficient
