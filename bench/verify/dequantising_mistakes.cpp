// Known mistakes in reading codes and scales.
#include <fmt/format.h>

#include <cstring>

#include "bench/verify/mistakes.h"

namespace sdpa {
namespace {

Mistake in_codes(const char* name, bool possible,
                 const std::function<void(std::span<double>)>& misread) {
  return {name, possible, [=](Attempt& a) { a.options.dequantisation.misread = misread; }};
}

// The bytes of one type, read as another.
std::function<void(std::span<double>)> taken_for(DType stored, DType read) {
  return [=](std::span<double> codes) {
    std::vector<std::byte> bytes(codes.size());
    store(stored, codes.data(), std::ssize(codes), bytes.data());
    load(read, bytes.data(), std::ssize(codes), codes.data());
  };
}

std::function<void(std::span<double>)> moved_by(double if_negative, double otherwise) {
  return [=](std::span<double> codes) {
    for (double& code : codes) code += code < 0 ? if_negative : otherwise;
  };
}

void swap_pairs(std::span<double> codes) {
  for (std::size_t i = 0; i + 1 < codes.size(); i += 2) std::swap(codes[i], codes[i + 1]);
}

std::vector<Mistake> mistakes_in_codes(DType dtype) {
  return {
      in_codes("int8 is read as unsigned", dtype == DType::int8, moved_by(256, 0)),
      in_codes("int4 is read as unsigned", dtype == DType::int4, moved_by(16, 0)),
      in_codes("int4 is read with an offset of 8, not as two's complement", dtype == DType::int4,
               moved_by(8, -8)),
      in_codes("the two nibbles of a byte are swapped: the low one comes first",
               dtype == DType::int4, swap_pairs),
      in_codes("e5m2 is read as e4m3", dtype == DType::fp8_e5m2, taken_for(dtype, DType::fp8_e4m3)),
      in_codes("e4m3 is read as e5m2", dtype == DType::fp8_e4m3,
               taken_for(dtype, DType::fp8_e5m2))};
}

// Each scale takes the one at the index that `source` makes of its own, in `from`.
void reread(const Tensor& from, const std::function<void(Extents&)>& source, Tensor& scales) {
  const Extents size = without_repeats(scales.shape()).size;
  for (std::int64_t row = 0; row < size[0] * size[1] * size[2]; ++row) {
    for (std::int64_t block = 0; block < size[3]; ++block) {
      Extents at{row / size[2] / size[1], row / size[2] % size[1], row % size[2], block};
      std::byte* to = scales.row(at[0], at[1], at[2]) + block * sizeof(float);
      source(at);
      std::memcpy(to, from.row(at[0], at[1], at[2]) + at[3] % from.shape().size[3] * sizeof(float),
                  sizeof(float));
    }
  }
}

Mistake in_scales(std::string name, bool possible, const std::vector<Role>& roles,
                  const std::function<void(Tensor&)>& misread) {
  return {std::move(name), possible, [=](Attempt& a) {
            a.misread_roles = roles;
            a.misread = [=](Tensors& inputs) {
              for (const Role role : roles) misread(inputs.at(role));
            };
          }};
}

void swap_scales(Attempt& a) {
  a.misread_roles = {Role::k_scale, Role::v_scale};
  a.misread = [](Tensors& inputs) {
    const Tensor of_k = inputs.at(Role::k_scale);
    reread(inputs.at(Role::v_scale), [](Extents&) {}, inputs.at(Role::k_scale));
    reread(of_k, [](Extents&) {}, inputs.at(Role::v_scale));
  };
}

// `whose` is such as "K's scales".
void add_scale_mistakes(const Case& c, std::string_view whose, const std::vector<Role>& roles,
                        std::vector<Mistake>& mistakes) {
  mistakes.push_back(in_scales(fmt::format("{} are ignored", whose), true, roles,
                               [](Tensor& scales) { change_elements(scales, 0, 1); }));
  const Extents size = without_repeats(shapes_of(c).at(roles.back())).size;
  const std::array units{c.page_size > 0 && roles.back() != Role::q_scale ? "page" : "batch entry",
                         "head", "token", "block"};
  for (std::size_t axis = 0; axis < units.size(); ++axis) {
    const auto add = [&](const char* which, bool possible, std::int64_t step, std::int64_t keep) {
      mistakes.push_back(in_scales(
          fmt::format("{} are those of the {} {}", whose, which, units.at(axis)), possible, roles,
          [=](Tensor& scales) {
            const std::int64_t count = scales.shape().size[axis];
            // Q's scale changes from one key head to the next.
            const std::int64_t by = axis == 1 ? step * (count / c.kv_heads) : step;
            reread(
                Tensor(scales),
                [&](Extents& at) { at[axis] = keep * (at[axis] + count + by) % count; }, scales);
          }));
    };
    add("next", size[axis] > 1, 1, 1);
    add("previous", size[axis] > 2, -1, 1);
    add("first", size[axis] > 1, 0, 0);
  }
}

}  // namespace

std::vector<Mistake> mistakes_in_dequantising(const Case& c) {
  if (!is_quantised(c)) return {};
  std::vector<Mistake> mistakes = mistakes_in_codes(kv_dtype_of(c));
  mistakes.push_back({"K's and V's scales are swapped", true, swap_scales});
  add_scale_mistakes(c, "K's scales", {Role::k_scale}, mistakes);
  add_scale_mistakes(c, "V's scales", {Role::v_scale}, mistakes);
  add_scale_mistakes(c, "K's and V's scales", {Role::k_scale, Role::v_scale}, mistakes);
  if (is_quantised(c.dtype)) {
    add_scale_mistakes(c, "Q's scales", {Role::q_scale}, mistakes);
    add_scale_mistakes(c, "all scales", {Role::q_scale, Role::k_scale, Role::v_scale}, mistakes);
  }
  return mistakes;
}

}  // namespace sdpa
