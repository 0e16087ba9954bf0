// A warp's instructions on matrices: ldmatrix, stmatrix and mma.sync.
#include "tests/ptx/instructions/fragments.h"

namespace sdpa::ptx {
namespace {

// The row that each lane gives the address of.
using Rows = std::array<U16, kLanes * 8>;

Step decode_ldmatrix(Decoder& d) {
  const Fragment* layout = d.take("trans") ? &layouts().loaded_transposed : &layouts().loaded;
  d.expect("shared.b16");
  return in_all_lanes([layout, to = d.list<U32>(0, 4), from = d.address(1)](Warp& warp) {
    const Lanes<U64> at = from.in(warp);
    Rows rows;
    for (int l = 0; l < kLanes; ++l) {
      std::memcpy(&rows[8 * l], warp.block->shared_at(at[l], kChunkBytes, kChunkBytes),
                  kChunkBytes);
    }
    for (int i = 0; i < 4; ++i) {
      Lanes<U32> word;
      for (int l = 0; l < kLanes; ++l) {
        word[l] = rows[(*layout)[2 * i][l]] | U32{rows[(*layout)[2 * i + 1][l]]} << 16;
      }
      warp.registers.write(to[i], word);
    }
  });
}

Step decode_stmatrix(Decoder& d) {
  return in_all_lanes([to = d.address(0), from = d.list<U32>(1, 4)](Warp& warp) {
    const Lanes<U64> at = to.in(warp);
    Rows rows;
    each_half(warp, from, layouts().stored, [&](int index, U16 bits) { rows[index] = bits; });
    for (int l = 0; l < kLanes; ++l) {
      std::memcpy(warp.block->shared_to_write(at[l], kChunkBytes, warp), &rows[8 * l], kChunkBytes);
    }
  });
}

constexpr int kRows = 16;
constexpr int kColumns = 8;

// `read(warp, registers, layout, matrix)` gives a factor's values. Tensor cores add the products
// exactly enough, and then round towards zero.
template <int Terms>
Step decode_product(Decoder& d, const Fragment& a_layout, const Fragment& b_layout, auto read) {
  return in_all_lanes([&a_layout, &b_layout, read, to = d.list<float>(0, 4),
                       a_words = d.list<U32>(1, 4), b_words = d.list<U32>(2, 2),
                       addend = d.list<float>(3, 4)](Warp& warp) {
    float a[Terms * kRows];
    float b[Terms * kColumns];
    read(warp, a_words, a_layout, a);
    read(warp, b_words, b_layout, b);
    double sums[kColumns * kRows] = {};
    for (int column = 0; column < kColumns; ++column) {
      for (int k = 0; k < Terms; ++k) {
        for (int row = 0; row < kRows; ++row) {
          sums[column * kRows + row] += double{a[k * kRows + row]} * b[k * kColumns + column];
        }
      }
    }
    std::array<Lanes<float>, 4> result;
    for (int i = 0; i < 4; ++i) {
      result[i] = warp.registers.read<float>(addend[i]);
      const Lanes<int>& places = layouts().mma_sums[i];
      Lanes<double> own;  // apart, so that the rounding becomes vector code
      for (int l = 0; l < kLanes; ++l) own[l] = sums[places[l]];
      for (int l = 0; l < kLanes; ++l) result[i][l] = rounded_to_zero(result[i][l] + own[l]);
    }
    for (int i = 0; i < 4; ++i) warp.registers.write(to[i], result[i]);
  });
}

template <Format Of>
Step decode_half_product(Decoder& d) {
  const auto read = [](const Warp& warp, const auto& words, const Fragment& layout, float* to) {
    each_half(warp, words, layout, [&](int index, U16 bits) { to[index] = widen(Of, bits); });
  };
  return decode_product<16>(d, layouts().mma_a16, layouts().mma_b16, read);
}

// TF32 is a float whose last 13 bits are ignored.
Step decode_tf32_product(Decoder& d) {
  const auto read = [](const Warp& warp, const auto& words, const Fragment& layout, float* to) {
    for (std::size_t i = 0; i < words.size(); ++i) {
      const Lanes<U32> word = warp.registers.read<U32>(words[i]);
      for (int l = 0; l < kLanes; ++l) to[layout[i][l]] = std::bit_cast<float>(word[l] >> 13 << 13);
    }
  };
  return decode_product<8>(d, layouts().mma_a32, layouts().mma_b32, read);
}

}  // namespace

Decoders matrix_instructions() {
  return {
      {"ldmatrix.sync.aligned.m8n8.x4", decode_ldmatrix},
      {"stmatrix.sync.aligned.m8n8.x4.shared.b16", decode_stmatrix},
      {"mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32", decode_half_product<Format::f16>},
      {"mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32", decode_half_product<Format::bf16>},
      {"mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32", decode_tf32_product}};
}

}  // namespace sdpa::ptx
