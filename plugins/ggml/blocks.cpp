#include "blocks.h"

#include <cstdint>
#include <cstring>

namespace sdpa::ggml {
namespace {

constexpr int kHalfBlock = 16;
constexpr int kPlusEight = 0x88;  // by exclusive or, on both halves of a byte

// Byte i of a Q4_0 block has value i in its low half and value i + 16 in its high one, each plus 8.
void pack_nibbles(const uint8_t* pairs, uint8_t* packed) {
  for (int i = 0; i < kHalfBlock / 2; ++i) {
    const int first = pairs[i] ^ kPlusEight;
    const int second = pairs[i + kHalfBlock / 2] ^ kPlusEight;
    packed[2 * i] = (first & 0x0f) | (second << 4 & 0xf0);
    packed[2 * i + 1] = (first >> 4) | (second & 0xf0);
  }
}

template <typename T>
const T* start_of_row(const DLTensor& tensor, int64_t row) {
  const int64_t* shape = tensor.shape;
  const int64_t* strides = tensor.strides;
  return static_cast<const T*>(tensor.data) + row / shape[2] / shape[1] * strides[0] +
         row / shape[2] % shape[1] * strides[1] + row % shape[2] * strides[2];
}

}  // namespace

std::optional<ggml_type> block_type_of(const DLTensor& codes) {
  const auto [code, bits, lanes] = codes.dtype;
  if (code == kDLInt && bits == 8 && lanes == 1) return GGML_TYPE_Q8_0;
  if (code == kDLInt && bits == 4 && lanes == 2) return GGML_TYPE_Q4_0;
  return {};
}

void pack_blocks(const DLTensor& codes, const DLTensor& scales, const ggml_tensor& blocks) {
  const std::size_t code_bytes = ggml_type_size(blocks.type) - sizeof(ggml_fp16_t);
  auto* block = static_cast<uint8_t*>(blocks.data);
  for (int64_t row = 0, rows = ggml_nrows(&blocks); row < rows; ++row) {
    const auto* from = start_of_row<uint8_t>(codes, row);
    const auto* row_scales = start_of_row<float>(scales, row);
    for (int64_t i = 0; i < scales.shape[3]; ++i, from += code_bytes) {
      const ggml_fp16_t scale = ggml_fp32_to_fp16(row_scales[i]);
      std::memcpy(block, &scale, sizeof(scale));
      block += sizeof(scale);
      if (blocks.type == GGML_TYPE_Q4_0) {
        pack_nibbles(from, block);
      } else {
        std::memcpy(block, from, code_bytes);
      }
      block += code_bytes;
    }
  }
}

}  // namespace sdpa::ggml
