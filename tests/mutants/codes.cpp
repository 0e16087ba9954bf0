#include "tests/mutants/codes.h"

#include <array>
#include <cmath>
#include <map>

#include "kernels/cpu/common/rows.h"
#include "tests/mutants/faults.h"
#include "tests/mutants/tiles.h"

namespace sdpa::kernels::mutants {
namespace {

constexpr int kBlock = 32;

using Table = std::array<float, 256>;

Table fp8_table(int fraction_bits, int bias) {
  Table table{};
  for (int code = 0; code < 128; ++code) {
    const int exponent = code >> fraction_bits;
    const int fraction = code % (1 << fraction_bits) + (exponent > 0 ? 1 << fraction_bits : 0);
    const bool is_nan = fraction_bits == 3 ? code == 127 : exponent == 31;
    table.at(code) =
        is_nan ? NAN : std::ldexp(1.F * fraction, std::max(exponent, 1) - bias - fraction_bits);
    if (exponent == 0 && planted("subnormal_codes_as_0")) table.at(code) = 0;
    table.at(code + 128) = -table.at(code);
  }
  return table;
}

float int4_at(const std::uint8_t* bytes, int i) {
  const bool is_high = (i % 2 == 1) != planted("nibbles_swapped");
  const int bits = is_high ? bytes[i / 2] >> 4 : bytes[i / 2] & 15;
  if (planted("int4_offset_8")) return bits - 8;
  if (planted("lowest_code_as_0") && bits == 8) return 0;
  return bits < 8 ? bits : bits - 16;
}

float code_at(DType dtype, const std::uint8_t* bytes, int i) {
  static const Table e4m3 = fp8_table(3, planted("e4m3_as_fnuz") ? 8 : 7);
  static const Table e5m2 = planted("e5m2_as_e4m3") ? e4m3 : fp8_table(2, 15);
  if (dtype == DType::int4) return int4_at(bytes, i);
  if (dtype == DType::e4m3) return e4m3[bytes[i]];
  if (dtype == DType::e5m2) return e5m2[bytes[i]];
  if (planted("lowest_code_as_0") && bytes[i] == 128) return 0;
  return planted("int8_unsigned") ? bytes[i] : static_cast<std::int8_t>(bytes[i]);
}

// A fault stays inside the tensor, by going round.
const float* scales_at(const Tensor& scales, RowPlace place) {
  return scales.row<const float>(place.outer % scales.shape[0], place.head % scales.shape[1],
                                 place.row % scales.shape[2]);
}

const Tensor& scale_tensor_of(const Problem& p, const Tensor& tensor) {
  if (&tensor == &p.q) return p.q_scale;
  return (&tensor == &p.k) != planted("scales_swapped") ? p.k_scale : p.v_scale;
}

float scale_of(const Problem& p, const Tensor& tensor, RowPlace place, RowPlace unpaged,
               int block) {
  const bool is_q = &tensor == &p.q;
  const bool is_k = &tensor == &p.k;
  if (planted("scales_ignored") || planted(is_q   ? FaultName("q_scale_ignored")
                                           : is_k ? FaultName("k_scale_ignored")
                                                  : FaultName("v_scale_ignored")))
    return 1;
  Tensor scales = scale_tensor_of(p, tensor);
  if (planted("scale_of_next_head") || (is_k && planted("k_scale_of_next_head")))
    place.head += is_q ? p.group() : 1;
  if (is_q && planted("q_scale_of_key_head")) place.head /= p.group();
  if (planted("scale_of_next_token") || (!is_k && planted("v_scale_of_next_token"))) ++place.row;
  if (planted("scale_head_in_2_bits") && !is_q) place.head %= 4;
  if (planted("scale_key_in_16_bits")) place.row %= 65536;
  if (planted("scale_of_tile")) place.row = round_down(place.row, kTile);
  if (planted("scale_of_next_page") && p.page_size > 0 && !is_q) ++place.outer;
  if (planted("scale_of_first_entry") && p.page_size == 0) place.outer = 0;
  if (planted("scale_not_paged") && p.page_size > 0 && !is_q)
    place.outer =
        static_cast<int>(unpaged.outer * p.page_table.shape[1]) + unpaged.row / p.page_size;
  if (planted("scale_of_first_block")) block = 0;
  if (planted("scale_assumed_dense") && scales.stride[1] > 0 && scales.stride[2] > 0) {
    scales.stride[2] = scales.shape[3];
    scales.stride[1] = scales.shape[2] * scales.shape[3];
  }
  const float* scale = scales_at(scales, place) + block % scales.shape[3];
  if (planted("scale_read_once") && p.kv_scale >= SDPA_KV_SCALE_TOKEN) {
    static std::map<const float*, float> first_read;
    return first_read.try_emplace(scale, *scale).first->second;
  }
  return planted("scale_in_fp16") ? rounded(DType::fp16, *scale) : *scale;
}

}  // namespace

void load_values(const Problem& p, const Tensor& tensor, std::int64_t offset, RowPlace place,
                 RowPlace unpaged, int count, float* values) {
  if (size_of(tensor.dtype) > 1) return cpu::load_row(tensor, offset, count, values);
  const auto* bytes = static_cast<const std::uint8_t*>(tensor.data) + offset;
  for (int first = 0; first < count; first += kBlock) {
    const float scale = scale_of(p, tensor, place, unpaged, first / kBlock);
    for (int i = first; i < std::min(first + kBlock, count); ++i)
      values[i] = scale * code_at(tensor.dtype, bytes, i);
  }
}

}  // namespace sdpa::kernels::mutants
