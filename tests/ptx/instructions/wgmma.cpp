// A warpgroup's products. Each warp computes its own 16 rows, at once; its wait then checks that
// the shared operands stayed as they were. That no register is used too soon is for ptxas to see
// to, and for tests/e2e/test_machine_code.py to check.
#include <algorithm>

#include "tests/ptx/instructions/fragments.h"

namespace sdpa::ptx {
namespace {

constexpr int kRows = 16;  // of a warp
constexpr int kTerms = 16;
constexpr int kMostColumns = 256;
constexpr int kChunkElements = kChunkBytes / sizeof(U16);

struct SharedOperand {
  Register descriptor;
  bool transposed;
};

struct Product {
  int columns = 0;
  std::vector<Register> sums;
  std::vector<Register> a_words;  // or else:
  SharedOperand a{};
  SharedOperand b{};
  Register adds;
};

// to[k * count + i] becomes term k of row or column first + i.
template <Format Of>
void read_shared(Warp& warp, const SharedOperand& operand, int first, int count, float* to) {
  const U64 descriptor = uniform<U64>(warp, operand.descriptor);
  const int next = operand.transposed ? 1 : count;  // between a chunk's elements, in `to`
  for (int k = 0; k < kTerms; k += operand.transposed ? 1 : kChunkElements) {
    for (int i = 0; i < count; i += operand.transposed ? kChunkElements : 1) {
      const U32 offset = operand_offset(descriptor, operand.transposed, first + i, k);
      HeldChunk held{warp.block->shared_to_read_async(warp.block->address_of(offset), kChunkBytes)};
      std::copy_n(held.place, kChunkBytes, held.bytes.begin());
      warp.product_operands.add(held);
      const auto elements = std::bit_cast<std::array<U16, kChunkElements>>(held.bytes);
      for (int j = 0; j < kChunkElements; ++j)
        to[k * count + i + j * next] = widen(Of, elements[j]);
    }
  }
}

template <Format Of>
void multiply(Warp& warp, const Product& product) {
  require(warp.fenced, "no wgmma.fence between a wait and the next product");
  const int quarter = warp.index % 4;
  float a[kTerms * kRows];
  float b[kTerms * kMostColumns];
  if (product.a_words.empty()) {
    read_shared<Of>(warp, product.a, quarter * kRows, kRows, a);
  } else {
    each_half(warp, product.a_words, layouts().wgmma_a[quarter],
              [&](int index, U16 bits) { a[index] = widen(Of, bits); });
  }
  read_shared<Of>(warp, product.b, 0, product.columns, b);

  float sums[kMostColumns * kRows];
  for (int column = 0; column < product.columns; ++column) {
    for (int row = 0; row < kRows; ++row) {
      float sum = 0;
#pragma GCC unroll 16
      for (int k = 0; k < kTerms; ++k) {
        sum = std::fma(a[k * kRows + row], b[k * product.columns + column], sum);
      }
      sums[column * kRows + row] = sum;
    }
  }
  const bool adds = uniform<Predicate>(warp, product.adds) != 0;
  const Fragment& layout = layouts().wgmma_sums[quarter];
  for (std::size_t i = 0; i < product.sums.size(); ++i) {
    Lanes<float> result = adds ? warp.registers.read<float>(product.sums[i]) : Lanes<float>{};
    for (int l = 0; l < kLanes; ++l) result[l] += sums[layout[i][l]];
    warp.registers.write(product.sums[i], result);
  }
}

// d, a, b, whether to add, the signs of a and b, whether a (if shared) and b are transposed.
Step decode_product(Decoder& d) {
  const std::string shape = d.take_next();
  if (!shape.starts_with("m64n") || !shape.ends_with("k16")) Decoder::refuse();
  if (d.constant(4) != 1 || d.constant(5) != 1) Decoder::refuse();
  Product product{.columns = std::stoi(shape.substr(4))};
  require(product.columns <= kMostColumns, "no wgmma has this shape");
  product.sums = d.list<float>(0, product.columns / 2);
  if (d.parts(1) > 1) {
    product.a_words = d.list<U32>(1, 4);
  } else {
    product.a = {d.exact<U64>(1), d.constant(6) != 0};
  }
  product.b = {d.exact<U64>(2), d.constant(d.parts(1) > 1 ? 6 : 7) != 0};
  product.adds = d.exact<Predicate>(3);
  const bool is_f16 = d.take("f32.f16.f16");
  if (!is_f16) d.expect("f32.bf16.bf16");
  return in_all_lanes([product, perform = is_f16 ? multiply<Format::f16> : multiply<Format::bf16>](
                          Warp& warp) { perform(warp, product); });
}

Step decode_wait(Decoder& d) {
  return in_all_lanes([pending = d.constant(0)](Warp& warp) {
    warp.fenced = false;
    warp.product_operands.await(pending, [](const HeldChunk& held) {
      require(std::memcmp(held.place, held.bytes.data(), kChunkBytes) == 0,
              "an operand changed while a wgmma was reading it");
    });
  });
}

Step decode_fence(Decoder& /*d*/) {
  return in_all_lanes([](Warp& warp) { warp.fenced = true; });
}

Step decode_commit(Decoder& /*d*/) {
  return in_all_lanes([](Warp& warp) { warp.product_operands.commit(); });
}

}  // namespace

Decoders wgmma_instructions() {
  return {{"wgmma.fence.sync.aligned", decode_fence},
          {"wgmma.mma_async.sync.aligned", decode_product},
          {"wgmma.commit_group.sync.aligned", decode_commit},
          {"wgmma.wait_group.sync.aligned", decode_wait}};
}

}  // namespace sdpa::ptx
