// The wrappers of kernels/cuda/common/ptx that every chip has.
#include <bit>

#include "kernels/cuda/common/ptx/atomic.cuh"
#include "kernels/cuda/common/scores.cuh"
#include "tests/probes/probe.cuh"

namespace sdpa::probes {
namespace {

__global__ void reverse_through_shared(float* data) {
  shared_at<float>(shared_base() + 4 * lane_index()) = data[lane_index()];
  __syncwarp();
  data[lane_index()] = shared_at<float>(shared_base() + 4 * (31 - lane_index()));
}

// data[0] has the bits of 0, and serves as the count.
__global__ void count_round(float* data) {
  if (lane_index() != 0) return;
  for (int i = 1; i <= 8; ++i) {
    data[i] = static_cast<float>(ordered_increment(reinterpret_cast<unsigned*>(data), 3));
  }
}

// From -8 to 8, and closer together near 0.
constexpr int kArguments = 1024;
SDPA_HOST_DEVICE float argument(int index) {
  const float x = (static_cast<float>(index) - 511.5F) / 256;
  return x * x * x;
}

enum class Function { exp2, reciprocal, tanh };

template <Function F>
__global__ void evaluate(float* data) {
  const float x = argument(thread_index());
  data[thread_index()] = F == Function::exp2         ? fast_exp2(x)
                         : F == Function::reciprocal ? fast_reciprocal(x)
                                                     : precise_tanh(x);
}

template <Function F>
Probe function_probe(const char* name, double (*exact)(double), double tolerance) {
  return {name, running(evaluate<F>, {.threads = kArguments}, kArguments),
          [exact](int i) { return exact(argument(i)); }, tolerance};
}

// From 2^-20 to 64, evenly in the exponent.
SDPA_HOST_DEVICE std::uint32_t wide_argument_bits(int index) {
  return 0x35800000 + index * 0x34000;
}

// It gives 0 where tanh(-x) is not exactly -tanh(x).
__global__ void evaluate_odd_tanh(float* data) {
  const auto x = bits_as<float>(wide_argument_bits(thread_index()));
  data[thread_index()] = precise_tanh(-x) == -precise_tanh(x) ? precise_tanh(x) : 0;
}

double wide_tanh(int index) {
  return std::tanh(double{std::bit_cast<float>(wide_argument_bits(index))});
}

}  // namespace

Probes scalar_probes() {
  constexpr double kUlp = 0x1p-23;
  return {
      {"ld.shared", running(reverse_through_shared, kOneWarp, 32), [](int i) { return 31 - i; }},
      {"atom.inc", running(count_round, kOneWarp, 9),
       [](int i) { return i == 0 ? 0 : (i - 1) % 4; }},
      function_probe<Function::exp2>("ex2.approx", std::exp2, 2 * kUlp),
      function_probe<Function::reciprocal>(
          "rcp.approx", [](double x) { return 1 / x; }, kUlp),
      function_probe<Function::tanh>("precise_tanh", std::tanh, 6e-7),
      {"precise_tanh.odd", running(evaluate_odd_tanh, {.threads = kArguments}, kArguments),
       wide_tanh, 6e-7}};
}

}  // namespace sdpa::probes
