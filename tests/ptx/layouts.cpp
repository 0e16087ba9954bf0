#include "tests/ptx/layouts.h"

// clang-format off
#include <cute/tensor.hpp>
#include <cute/atom/copy_traits_sm75.hpp>
#include <cute/atom/copy_traits_sm90.hpp>
#include <cute/atom/mma_traits_sm80.hpp>
#include <cute/atom/mma_traits_sm90_gmma.hpp>
// clang-format on

#include "tests/ptx/fault.h"

namespace sdpa::ptx {
namespace {

using namespace cute;

Fragment tabulate(int elements, const auto& index_of) {
  Fragment fragment(elements);
  for (int element = 0; element < elements; ++element) {
    for (int lane = 0; lane < kLanes; ++lane) fragment[element][lane] = index_of(lane, element);
  }
  return fragment;
}

template <class Layout>
Fragment of_warp() {
  return tabulate(size<1>(Layout{}), Layout{});
}

// A copy's two layouts, from a thread and one of its bits, meet in a common numbering of the bits.
template <class InMemory, class InRegisters>
Fragment of_copy() {
  constexpr int kBits = 16;
  std::array<int, 8 * kLanes> in_rows{};
  for (int i = 0; i < 8 * kLanes; ++i) in_rows.at(InMemory{}(i / 8, i % 8 * kBits) / kBits) = i;
  return tabulate(8, [&](int lane, int element) {
    return in_rows.at(InRegisters{}(lane, element * kBits) / kBits);
  });
}

template <class Layout>
std::array<Fragment, 4> of_warpgroup() {
  std::array<Fragment, 4> fragments;
  for (int warp = 0; warp < 4; ++warp) {
    fragments[warp] = tabulate(size<1>(Layout{}), [&](int lane, int element) {
      const int index = Layout{}(warp * kLanes + lane, element);
      require(index % 64 / 16 == warp, "a warp holds an element outside its 16 rows");
      return index / 64 * 16 + index % 16;
    });
  }
  return fragments;
}

}  // namespace

const Layouts& layouts() {
  using Load = Copy_Traits<SM75_U32x4_LDSM_N>;
  using LoadTransposed = Copy_Traits<SM75_U16x8_LDSM_T>;
  using Store = Copy_Traits<SM90_U32x4_STSM_N>;
  using Half = MMA_Traits<SM80_16x8x16_F32F16F16F32_TN>;
  using Tf32 = MMA_Traits<SM80_16x8x8_F32TF32TF32F32_TN>;
  static const Layouts all{
      .loaded = of_copy<Load::SrcLayout, Load::DstLayout>(),
      .loaded_transposed = of_copy<LoadTransposed::SrcLayout, LoadTransposed::DstLayout>(),
      .stored = of_copy<Store::DstLayout, Store::SrcLayout>(),
      .mma_a16 = of_warp<Half::ALayout>(),
      .mma_b16 = of_warp<Half::BLayout>(),
      .mma_a32 = of_warp<Tf32::ALayout>(),
      .mma_b32 = of_warp<Tf32::BLayout>(),
      .mma_sums = of_warp<Half::CLayout>(),
      .wgmma_a = of_warpgroup<GMMA::ALayout_64x16>(),
      .wgmma_sums = of_warpgroup<GMMA::CLayout_64xN<256>>()};
  return all;
}

std::uint32_t swizzled(std::uint32_t address) {
  return get_swizzle_portion(GMMA::Layout_K_SW128_Atom_Bits{})(address);
}

// An operand is made of atoms of 8 rows of 128 bytes. The stride offset leads to the atom with the
// next 8 rows and, where the operand is transposed, the leading offset to that with the next bytes.
std::uint32_t operand_offset(std::uint64_t descriptor, bool transposed, int mn, int k) {
  GmmaDescriptor fields;
  fields.desc_ = descriptor;
  const auto& field = fields.bitfield;
  require(field.layout_type_ == static_cast<int>(GMMA::LayoutType::B128) && field.base_offset_ == 0,
          "the interpreter takes only operands in the 128-byte swizzle, with no base offset");
  const int start = 16 * field.start_address_;
  require(start % 1024 < 128, "an operand off its swizzle's period needs a base offset");
  const int row = transposed ? k : mn;
  const int column = transposed ? mn : k;
  const int in_atom =
      get_nonswizzle_portion(GMMA::Layout_K_SW128_Atom<half_t>{})(row % 8, column % 64);
  return swizzled(start + 2 * in_atom + row / 8 * 16 * field.stride_byte_offset_ +
                  column / 64 * 16 * field.leading_byte_offset_);
}

}  // namespace sdpa::ptx
