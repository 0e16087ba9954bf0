#include "kernels/cpu/common/rows.h"

#include <algorithm>
#include <limits>

namespace sdpa::kernels::cpu {
namespace {

template <class T, class Convert>
void gather(const void* data, std::int64_t offset, std::int64_t step, int count, float* values,
            Convert convert) {
  const T* first = static_cast<const T*>(data) + offset;
  if (step == 1) {
    std::transform(first, first + count, values, convert);
  } else {
    for (int i = 0; i < count; ++i) values[i] = convert(first[i * step]);
  }
}

void load(const Tensor& tensor, std::int64_t offset, std::int64_t step, int count, float* values) {
  const void* data = tensor.data;
  if (tensor.dtype == DType::bf16) {
    gather<std::uint16_t>(data, offset, step, count, values, [](auto x) { return from_bf16(x); });
  } else if (tensor.dtype == DType::fp16) {
    gather<std::uint16_t>(data, offset, step, count, values, [](auto x) { return from_fp16(x); });
  } else if (tensor.dtype == DType::boolean) {
    gather<std::uint8_t>(data, offset, step, count, values, [](auto attends) {
      return attends != 0 ? 0.0F : -std::numeric_limits<float>::infinity();
    });
  } else if (tensor.dtype == DType::fp32) {
    gather<float>(data, offset, step, count, values, [](float x) { return x; });
  } else {
    refuse_dtype(tensor.dtype);
  }
}

}  // namespace

void load_row(const Tensor& tensor, std::int64_t offset, int count, float* values) {
  load(tensor, offset, 1, count, values);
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

}  // namespace sdpa::kernels::cpu
