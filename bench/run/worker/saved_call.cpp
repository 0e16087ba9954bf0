#include "bench/run/worker/saved_call.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "bench/problem/layout.h"
#include "bench/tensor/safetensors.h"
#include "bench/verify/rows.h"

namespace sdpa {
namespace {

Doubles whole_tensor(const ReferenceRows& rows, const Shape& shape) {
  const Extents& size = shape.size;
  Doubles tensor{{size.begin(), size.begin() + shape.rank},
                 std::vector<double>(shape.rows() * size[3], std::nan(""))};
  for (std::size_t i = 0; i < rows.index.size(); ++i) {
    const auto [b, h, row] = rows.index[i];
    std::ranges::copy(rows.row(i),
                      tensor.values.begin() + ((b * size[1] + h) * size[2] + row) * size[3]);
  }
  return tensor;
}

}  // namespace

void save_call(const std::filesystem::path& file, const Case& c, const Tensors& inputs,
               const Tensors& outputs, const Reference& reference) {
  Tensors with_nan;
  for (const auto& [role, tensor] : inputs) {
    if (auto given = with_unused_slots(c, inputs, role)) with_nan[role] = std::move(*given);
  }
  std::map<std::string, const Tensor*> named;
  for (const Tensors* tensors : {&inputs, &std::as_const(with_nan), &outputs}) {
    for (const auto& [role, tensor] : *tensors) named[std::string(name_of(role))] = &tensor;
  }
  const Scan lse = scan(c, Role::lse, outputs.at(Role::lse), false);
  if (lse.unwritten == lse.rows) named.erase("lse");
  std::map<std::string, Doubles> wanted;
  for (const auto& [role, rows] : reference) {
    wanted["reference_" + std::string(name_of(role))] =
        whole_tensor(rows, outputs.at(role).shape());
  }
  write_safetensors(file, named, wanted);
}

}  // namespace sdpa
