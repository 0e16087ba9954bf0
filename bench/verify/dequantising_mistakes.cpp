// Known mistakes in reading codes and scales.
#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>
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
  const CodeRange range = traits_of(dtype).codes.value();
  const double least_normal = dtype == DType::fp8_e4m3 ? 0x1p-6 : 0x1p-14;
  const auto flush = [=](std::span<double> codes) {
    std::ranges::replace_if(codes, [=](double code) { return std::abs(code) < least_normal; }, 0);
  };
  const auto clamp = [=](std::span<double> codes) {
    std::ranges::replace(codes, range.lowest, -range.highest);
  };
  return {
      in_codes("subnormal codes are read as zero", range.has_nan, flush),
      in_codes("the lowest code is read as the one above it", !range.has_nan, clamp),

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

std::function<void(Tensor&)> rounding_to(DType dtype) {
  return [=](Tensor& scales) {
    std::array<std::byte, sizeof(float)> rounded{};
    for (std::size_t at = 0; at < scales.bytes().size(); at += sizeof(float)) {
      store(dtype, load(DType::fp32, &scales.bytes()[at]), rounded.data());
      store(DType::fp32, load(dtype, rounded.data()), &scales.bytes()[at]);
    }
  };
}

// In a paged cache, each key takes the scales of the one so many further on in its sequence.
// Without a distance it takes its own, as if the pages were in order.
Mistake along_sequence(const Case& c, std::string name, std::optional<std::int64_t> distance) {
  const auto misread = [=](Tensors& inputs) {
    const std::int64_t pages = inputs.at(Role::page_table).shape().size[1];
    for (const Role role : {Role::k_scale, Role::v_scale}) {
      const Tensor from = inputs.at(role);
      for (std::int64_t head = 0; head < c.batch * c.kv_heads; ++head) {
        const auto [b, h] = std::div(head, c.kv_heads);
        const std::int64_t keys = lengths_of(c, b).seq_kv;
        for (std::int64_t key = 0; key < keys; ++key) {
          const std::int64_t source =
              distance ? key_offset(c, inputs, role, b, h, (key + *distance % keys + keys) % keys)
                       : from.shape().offset(b * pages + key / c.page_size, h, key % c.page_size);
          std::memcpy(&inputs.at(role).bytes()[key_offset(c, inputs, role, b, h, key)],
                      &from.bytes()[source], from.shape().row_bytes());
        }
      }
    }
  };
  return {std::move(name), c.page_size > 0 && has_key_scales(c), [=](Attempt& a) {
            a.misread = misread;
            a.misread_roles = {Role::k_scale, Role::v_scale};
          }};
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
  mistakes.insert(
      mistakes.end(),
      {along_sequence(c, "the scales are not looked up in the page table", std::nullopt),
       along_sequence(c, "K's and V's scales are those of the next token", 1),
       along_sequence(c, "K's and V's scales are those of the previous token", -1),
       along_sequence(c, "K's and V's scales are those of the sequence's next page", c.page_size),
       along_sequence(c, "K's and V's scales are those of the sequence's previous page",
                      -c.page_size),
       in_scales("the scales are rounded to bf16", true, {Role::k_scale, Role::v_scale},
                 rounding_to(DType::bf16)),
       in_scales("the scales are rounded to fp16", true, {Role::k_scale, Role::v_scale},
                 rounding_to(DType::fp16))});
  if (is_quantised(c.dtype)) {
    const std::int64_t group = c.heads / c.kv_heads;
    mistakes.push_back(in_scales(
        "Q's scales are indexed by the key head", group > 1, {Role::q_scale}, [=](Tensor& scales) {
          reread(Tensor(scales), [=](Extents& at) { at[1] /= group; }, scales);
        }));
    add_scale_mistakes(c, "Q's scales", {Role::q_scale}, mistakes);
    add_scale_mistakes(c, "all scales", {Role::q_scale, Role::k_scale, Role::v_scale}, mistakes);
  }
  return mistakes;
}

}  // namespace sdpa
