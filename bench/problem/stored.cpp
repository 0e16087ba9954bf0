#include "bench/problem/stored.h"

#include "bench/base/values.h"
#include "bench/problem/layout.h"

namespace sdpa {

std::string stored_name(const Safetensors& file, Role role) {
  for (const auto& [name, stored] : file.tensors()) {
    const std::string word = folded(name);
    if (word == name_of(role) || word == pytorch_name_of(role)) return name;
  }
  return "";
}

bool has_stored_operands(const Case& c) {
  if (c.inputs.empty()) return false;
  return c.mask != MaskKind::file || !stored_name(Safetensors(c.inputs), Role::q).empty();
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

}  // namespace sdpa
