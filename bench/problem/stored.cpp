#include "bench/problem/stored.h"

#include <fmt/format.h>

#include "bench/base/errors.h"
#include "bench/base/values.h"
#include "bench/problem/layout.h"

namespace sdpa {

std::string stored_name(const Safetensors& file, Role role) {
  for (const auto& [name, stored] : file.tensors()) {
    const std::string word = folded(name);
    if (word == name_of(role) || (!word.empty() && word == pytorch_name_of(role))) return name;
  }
  return "";
}

bool has_stored_operands(const Case& c) {
  if (c.inputs.empty()) return false;
  return c.mask != MaskKind::file || !stored_name(Safetensors(c.inputs), Role::q).empty();
}

DType stored_dtype(const Case& c) {
  const Safetensors file(c.inputs);
  return file.shape(stored_name(file, Role::q)).dtype;
}

Tensor read_stored(const Case& c, Role role) {
  const Safetensors file(c.inputs);
  Tensor tensor = file.read(stored_name(file, role));
  const Shape wanted = shapes_of(c).at(role);
  if (tensor.shape().size != wanted.size || tensor.shape().dtype != wanted.dtype) {
    throw std::runtime_error(c.inputs + " has changed since the run began");
  }
  return tensor;
}

void require_quantisable(const Case& c) {
  const Safetensors file(c.inputs);
  for (const Role role : kOperands) {
    if (!is_quantised(dtype_of(c, role))) continue;
    if (const std::string scale = stored_name(file, scale_role_of(role)); !scale.empty()) {
      throw InputError(fmt::format(
          "{}: '{}' would not be applied, since scales are fitted to the values; leave it out",
          c.inputs, scale));
    }
    const Tensor tensor = file.read(stored_name(file, role));
    const Shape& shape = tensor.shape();
    for (std::int64_t i = 0; i < shape.rows(); ++i) {
      const std::int64_t b = i / shape.size[2] / shape.size[1];
      const std::int64_t row = i % shape.size[2];
      const auto [seq_q, seq_kv] = lengths_of(c, b);
      if (row >= (role == Role::q ? seq_q : seq_kv) ||
          !has_non_finite(tensor.bytes().data() + shape.offset(i), shape))
        continue;
      throw InputError(
          fmt::format("{}: {}[{}, {}, {}] has a NaN or an infinity, which cannot be quantised",
                      c.inputs, name_of(role), b, i / shape.size[2] % shape.size[1], row));
    }
  }
}

}  // namespace sdpa
