// The harness's own kernels, which the mock GPU only times.
#include <gmock/gmock.h>

#include <fstream>
#include <set>
#include <sstream>

#include "tests/ptx/kernel.h"

namespace sdpa::ptx {
namespace {

// Returns how many instructions it took.
std::uint64_t run_on(std::span<std::uint32_t> words, const char* name, auto... arguments) {
  std::ostringstream text;
  text << std::ifstream("bench/device/cuda/kernels.ptx").rdbuf();
  const Kernel kernel = load_kernel(text.str(), name);
  void* const pointers[] = {static_cast<void*>(&arguments)...};
  std::mt19937 random;
  return run(
      kernel, {.blocks = 3}, pack_arguments(kernel, pointers),
      [&](std::uint64_t) { return std::as_writable_bytes(words); }, random);
}

TEST(DeviceKernels, ReadSeesEveryVectorAndNoMore) {
  constexpr std::uint64_t kVectors = 4 * 96 + 101;
  constexpr std::uint32_t kRare = 8;
  for (std::size_t marked = 1; marked < 4 * kVectors; marked += 7) {
    std::vector<std::uint32_t> words(4 * kVectors, 1);
    words[marked] = kRare;
    run_on(words, "sdpa_bench_read", words.data(), kVectors, 2, kRare | 1);
    ASSERT_EQ(words[0], 0) << marked;  // the store that only seeing both bits makes
  }
  std::vector<std::uint32_t> words(4 * kVectors, 1);
  const auto steps = [&](int repeats) {
    return run_on(words, "sdpa_bench_read", words.data(), kVectors, repeats, ~0U);
  };
  EXPECT_GT(steps(64), 16 * steps(2));
  EXPECT_THAT(words, testing::Each(1));
}

TEST(DeviceKernels, ScrambleVariesOnlyTheBitsAskedFor) {
  std::vector<std::uint32_t> words(1000);
  run_on(words, "sdpa_bench_scramble", words.data(), std::uint64_t{1000}, 0x3f800000U, 0x807fffffU);
  for (const std::uint32_t word : words) ASSERT_EQ(word & 0x7f800000, 0x3f800000);
  EXPECT_GT(std::set(words.begin(), words.end()).size(), 990);
}

TEST(DeviceKernels, WaitLastsAsLongAsItIsTold) {
  EXPECT_LT(run_on({}, "sdpa_bench_wait", std::uint64_t{0}), 20);
  EXPECT_NEAR(run_on({}, "sdpa_bench_wait", std::uint64_t{5000}), 3 * 5000, 50);
}

}  // namespace
}  // namespace sdpa::ptx
