#include "kernels/cpu/common/rows.h"

#include <algorithm>
#include <limits>

namespace sdpa::kernels::cpu {
namespace {

// Calls body(elements, convert) with a tensor's own elements from `offset` on.
template <class Body>
void with_elements(const Tensor& tensor, std::int64_t offset, const Body& body) {
  const auto from = [&]<class T>(T) { return static_cast<const T*>(tensor.data) + offset; };
  if (tensor.dtype == DType::bf16) {
    body(from(std::uint16_t{}), [](auto x) { return from_bf16(x); });
  } else if (tensor.dtype == DType::fp16) {
    body(from(std::uint16_t{}), [](auto x) { return from_fp16(x); });
  } else if (tensor.dtype == DType::boolean) {
    body(from(std::uint8_t{}), [](auto attends) {
      return attends != 0 ? 0.0F : -std::numeric_limits<float>::infinity();
    });
  } else if (tensor.dtype == DType::fp32) {
    body(from(float{}), [](float x) { return x; });
  } else if (tensor.dtype == DType::int8) {
    body(from(std::int8_t{}), [](auto x) { return static_cast<float>(x); });
  } else if (tensor.dtype == DType::e4m3) {
    body(from(std::uint8_t{}), [](auto x) { return from_e4m3(x); });
  } else if (tensor.dtype == DType::e5m2) {
    body(from(std::uint8_t{}), [](auto x) { return from_e5m2(x); });
  } else {
    refuse_dtype(tensor.dtype);
  }
}

void load(const Tensor& tensor, std::int64_t offset, std::int64_t step, int count, float* values) {
  with_elements(tensor, offset, [=](const auto* first, auto convert) {
    if (step == 1) {
      std::transform(first, first + count, values, convert);
    } else {
      for (int i = 0; i < count; ++i) values[i] = convert(first[i * step]);
    }
  });
}

}  // namespace

void load_row(const Tensor& tensor, std::int64_t offset, int count, float* values) {
  if (tensor.dtype != DType::int4) return load(tensor, offset, 1, count, values);
  const auto* row = static_cast<const std::uint8_t*>(tensor.data) + offset;
  for (int i = 0; i < count; ++i) values[i] = from_int4(row, i);
}

void scale_row(const Tensor& scales, std::int64_t offset, int count, float* values) {
  const auto blocks = static_cast<int>(scales.shape[3]);
  const int length = count / blocks;
  for (int block = 0; block < blocks; ++block) {
    const float scale = static_cast<const float*>(scales.data)[offset + block * scales.stride[3]];
    for (int i = block * length; i < (block + 1) * length; ++i) values[i] *= scale;
  }
}

void store_row(const Tensor& tensor, std::int64_t offset, int count, const float* values) {
  if (tensor.dtype == DType::fp32) {
    std::copy_n(values, count, static_cast<float*>(tensor.data) + offset);
    return;
  }
  std::uint16_t* halves = static_cast<std::uint16_t*>(tensor.data) + offset;
  if (tensor.dtype == DType::bf16) {
    std::transform(values, values + count, halves, [](float x) { return to_bf16(x); });
  } else if (tensor.dtype == DType::fp16) {
    std::transform(values, values + count, halves, [](float x) { return to_fp16(x); });
  } else {
    refuse_dtype(tensor.dtype);
  }
}

void load_mask(const Tensor& mask, int b, int head, int row, int first_key, int count,
               float* bias) {
  load(mask, mask.offset(b, head, row) + first_key * mask.stride[3], mask.stride[3], count, bias);
}

void gather_mask(const Tensor& mask, int b, int head, int row, std::span<const std::int32_t> keys,
                 float* bias) {
  with_elements(mask, mask.offset(b, head, row), [&](const auto* first, auto convert) {
    std::ranges::transform(keys, bias,
                           [&](auto key) { return convert(first[key * mask.stride[3]]); });
  });
}

}  // namespace sdpa::kernels::cpu
