#include "bench/problem/operands.h"

#include <algorithm>

namespace sdpa {

std::int64_t width_of(const Case& c, Role operand) {
  return operand == Role::v ? c.head_dim_v : c.head_dim;
}

void load_operand(const Case& c, const Tensors& inputs, Role operand, std::int64_t b,
                  std::int64_t h, std::int64_t row, std::span<double> values,
                  const Dequantisation& how) {
  const auto row_in = [&](Role role) {
    return inputs.at(role).bytes().data() + row_offset(c, inputs, role, b, h, row);
  };
  const DType dtype = inputs.at(operand).shape().dtype;
  load(dtype, row_in(operand), std::ssize(values), values.data());
  if (!is_quantised(dtype)) return;
  if (how.misread) how.misread(values);

  const std::byte* scales = row_in(scale_role_of(operand));
  const std::size_t block = kv_scale_of(c) == KvScale::block32 ? kScaleBlock : values.size();
  for (std::size_t first = 0; first < values.size(); first += block, scales += sizeof(float)) {
    const double scale = load(DType::fp32, scales);
    for (double& value : values.subspan(first, block)) value *= scale;
  }
  if (std::ranges::count(how.rounded, operand) == 0) return;
  std::vector<std::byte> rounded(values.size() * sizeof(float));
  for (const DType step : {DType::fp32, output_dtype_of(c)}) {
    store(step, values.data(), std::ssize(values), rounded.data());
    load(step, rounded.data(), std::ssize(values), values.data());
  }
}

}  // namespace sdpa
