#include <array>
#include <utility>

#include "kernels/cuda/flash/backward_kernel.cuh"
#include "kernels/cuda/flash/kernels.h"
#include "kernels/cuda/flash/variants.h"

namespace sdpa::kernels::cuda::hopper {
namespace {

template <class T, int Variant>
__global__ void __launch_bounds__(BackwardShape::kThreads, 1)
    flash_backward(const __grid_constant__ BackwardParams params) {
  attend_backward<T, kBackwardShapes[Variant]>(params);
}

template <class T, std::size_t... I>
std::array<BackwardKernels, sizeof...(I)> table(std::index_sequence<I...> /*variants*/) {
  return {BackwardKernels{prepare_rows<T, kBackwardShapes[I].rows(), kBackwardShapes[I].general>,
                          flash_backward<T, I>, finish_grad_q<T, kBackwardShapes[I].dim>,
                          finish_grad_kv<T, kBackwardShapes[I].dim>}...};
}

}  // namespace

BackwardKernels backward_kernels(DType dtype, int variant) {
  constexpr auto kVariants = std::make_index_sequence<std::size(kBackwardShapes)>();
  return with_half_type(dtype, [&]<class T>(T) { return table<T>(kVariants).at(variant); });
}

}  // namespace sdpa::kernels::cuda::hopper
