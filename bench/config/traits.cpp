#include "bench/config/traits.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "bench/base/errors.h"
#include "bench/base/values.h"
#include "bench/problem/axes.h"
#include "bench/problem/band.h"
#include "bench/problem/simplified.h"

namespace sdpa {
namespace {

using Texts = std::vector<std::string>;
using Blunts = std::function<bool(const Case&)>;

Trait with_spares(Trait trait, const Texts& spares) {
  trait.values.insert(trait.values.end(), spares.begin(), spares.end());
  return trait;
}

Trait axis_trait(std::string_view name, const Texts& values, Blunts blunts = {},
                 std::string_view needs = "") {
  const Axis* axis = find_axis(name);
  return {name, values, values.size(), axis->parse, axis->text, std::move(blunts), needs};
}

// Two sizes, written as "6/2". One number stands for both.
Trait sizes_trait(std::string_view name, std::int64_t Case::* first, std::int64_t Case::* second,
                  const Texts& values, Blunts blunts = {}) {
  const auto set = [=](Case& c, const std::string& text) {
    const Texts sizes = split(text, "/");
    c.*first = std::stoll(sizes.front());
    c.*second = std::stoll(sizes.back());
  };
  const auto of = [=](const Case& c) {
    return c.*first == c.*second ? fmt::to_string(c.*first)
                                 : fmt::format("{}/{}", c.*first, c.*second);
  };
  return {name, values, values.size(), set, of, std::move(blunts)};
}

// Two axes, written as "40/7", or "none" for neither.
Trait paired_trait(std::string_view name, const Texts& values, Blunts blunts) {
  const Texts names = split(name, "/");
  const std::array both{find_axis(names[0]), find_axis(names[1])};
  const auto set = [=](Case& c, const std::string& text) {
    const Texts parts = split(text, "/");
    for (std::size_t i = 0; i < both.size(); ++i)
      both.at(i)->parse(c, text == "none" ? both.at(i)->text({}) : parts[i]);
  };
  const auto of = [=](const Case& c) {
    const bool is_none = is_default(*both[0], c) && is_default(*both[1], c);
    return is_none ? "none" : both[0]->text(c) + "/" + both[1]->text(c);
  };
  return {name, values, values.size(), set, of, std::move(blunts)};
}

Trait batch_trait() {
  return {"batch",
          {"several", "1"},
          2,
          [](Case& c, const std::string& text) { c.batch = text == "1" ? 1 : 2; },
          [](const Case& c) { return c.batch == 1 ? "1" : "several"; }};
}

Trait mask_trait() {
  const auto set = [](Case& c, const std::string& text) {
    find_axis("mask")->parse(c, text.substr(0, text.find(' ')));
    if (text.ends_with("in fp32")) c.mask_dtype = DType::fp32;
    if (text.ends_with("per head")) c.mask_shape = {c.batch, c.heads, c.seq_q, c.seq_kv};
  };
  const auto of = [](const Case& c) {
    const bool per_head = c.mask_shape && (*c.mask_shape)[1] > 1;
    return find_axis("mask")->text(c) + (c.mask_dtype == DType::fp32 ? " in fp32" : "") +
           (per_head ? " per head" : "");
  };
  const Texts values{"none",         "bool", "additive", "padding", "document", "additive in fp32",
                     "bool per head"};
  return {"mask", values, values.size(), set, of};
}

// Square entries stay square, as in training.
Trait lengths_trait() {
  const auto set = [](Case& c, const std::string& text) {
    if (text == "none") return;
    const auto third = [](std::int64_t n) { return (n + 2) / 3; };
    const auto less = [](std::int64_t n) { return std::max<std::int64_t>(n - 5, 1); };
    c.lengths = {
        {third(c.seq_q), third(c.seq_kv)}, {c.seq_q, c.seq_kv}, {less(c.seq_q), less(c.seq_kv)}};
    if (text == "no queries") c.lengths[0].seq_q = 0;
    if (text == "no keys") c.lengths[0].seq_kv = 0;
    c.batch = std::ssize(c.lengths);
  };
  const auto of = [](const Case& c) {
    if (std::ranges::count(c.lengths, 0, &Lengths::seq_q) > 0) return "no queries";
    if (std::ranges::count(c.lengths, 0, &Lengths::seq_kv) > 0) return "no keys";
    return c.lengths.empty() ? "none" : "ragged";
  };
  return {"lengths", {"none", "ragged", "no queries", "no keys"}, 4, set, of};
}

// Such as "int8/token". Under `dtype: fp8_e4m3` it is "fp8_qkv/head". A quantised case runs other
// code than a plain one, so it tests no pair of the other traits.
Trait quantisation_trait() {
  static constexpr std::string_view kAllThree = "fp8_qkv";
  const auto set = [](Case& c, const std::string& text) {
    if (text == "none") return;
    const Texts parts = split(text, "/");
    if (parts[0] == kAllThree) c.dtype = DType::fp8_e4m3;
    if (parts[0] != kAllThree) find_axis("kv_dtype")->parse(c, parts[0]);
    find_axis("kv_scale")->parse(c, parts[1]);
  };
  const auto of = [](const Case& c) -> std::string {
    if (!is_quantised(c)) return "none";
    return fmt::format("{}/{}", c.kv_dtype ? name_of(*c.kv_dtype) : kAllThree, kv_scale_name(c));
  };
  Texts values{"none",          "int8/token",  "int4/block32", "fp8_e4m3/tensor",
               "fp8_e5m2/head", "fp8_qkv/head"};
  const std::size_t usual = values.size();
  for (const DType dtype : quantised_dtypes()) {
    for (const char* scale : {"tensor", "head", "token", "block32"}) {
      const std::string value = fmt::format("{}/{}", name_of(dtype), scale);
      if (std::ranges::count(values, value) == 0) values.push_back(value);
    }
  }
  values.emplace_back("fp8_qkv/tensor");
  return {"quantisation", values, usual, set, of, [](const Case& c) { return is_quantised(c); }};
}

Trait dtype_trait() {
  Texts names;
  for (const DType dtype : floating_dtypes()) names.emplace_back(name_of(dtype));
  Trait trait = axis_trait("dtype", names);
  trait.of = [](const Case& c) { return std::string(name_of(output_dtype_of(c))); };
  return trait;
}

Texts spare_dims() {
  Texts dims{"576/512", "512", "384", "320"};
  for (int dim = 8; dim < 256; dim += 8) {
    if (dim != 32 && dim != 40 && dim != 64 && dim != 128) dims.push_back(std::to_string(dim));
  }
  return dims;
}

// Whether a rule has no effect. Any backend would then seem to take it, and to get it right.
bool hides_a_rule(const Case& c) {
  const auto rules_of = [](const Case& x) {
    return std::array{x.window_left || x.window_right, x.attention_chunk > 0, x.prefix > 0,
                      x.topk > 0};
  };
  return rules_of(c) != rules_of(simplified(c)) || (c.prefix > 0 && !prefix_adds_keys(c));
}

// Each is set after those before it.
std::vector<Trait> declare_traits() {
  return {
      dtype_trait(),
      quantisation_trait(),
      with_spares(sizes_trait("head_dim/head_dim_v", &Case::head_dim, &Case::head_dim_v,
                              {"64", "128", "32", "40", "256", "33", "192/128"}),
                  spare_dims()),
      with_spares(sizes_trait("heads/kv_heads", &Case::heads, &Case::kv_heads, {"2", "6/2", "4/1"}),
                  {"16/1", "8/2"}),
      with_spares(sizes_trait("seq_q/seq_kv", &Case::seq_q, &Case::seq_kv,
                              {"256", "150", "200/70", "70/333", "1/777", "4/4200", "33/1"},
                              [](const Case& c) { return c.seq_kv == 1; }),
                  {"128", "512", "128/384", "1/1024", "1/4352"}),
      batch_trait(),
      axis_trait("causal", {"none", "bottom_right", "top_left"},
                 [](const Case& c) { return c.causal == Causal::top_left && c.seq_q < c.seq_kv; }),
      axis_trait(
          "window", {"none", "33"}, [](const Case& c) { return c.window > 0; }, "causal"),
      paired_trait("window_left/window_right", {"none", "40/7"},
                   [](const Case& c) { return c.window_left || c.window_right; }),
      axis_trait("attention_chunk", {"none", "48"},
                 [](const Case& c) { return c.attention_chunk > 0; }),
      axis_trait(
          "prefix", {"none", "21"}, [](const Case& c) { return c.prefix > 0; }, "causal"),
      paired_trait("topk/topk_block", {"none", "30/1", "64/16"},
                   [](const Case& c) { return c.topk > 0; }),
      axis_trait("alibi", {"false", "true"}, [](const Case& c) { return c.alibi; }),
      axis_trait("pass", {"forward", "backward", "train"}),
      axis_trait("dropout", {"0", "0.25"}, [](const Case& c) { return c.dropout > 0; }),
      axis_trait("scale", {"default", "1", "-0.125", "0"},
                 [](const Case& c) { return c.scale == 0.0; }),
      axis_trait("softcap", {"none", "2"}, [](const Case& c) { return c.softcap > 0; }),
      axis_trait("sinks", {"false", "true"}, [](const Case& c) { return c.sinks; }),
      lengths_trait(),
      axis_trait("unused_slots", {"finite", "nan"}, {}, "lengths"),
      with_spares(axis_trait("page_size", {"none", "16", "1", "256", "528"}), {"64", "32", "128"}),
      axis_trait("page_table", {"shuffled", "shared", "sparse"}, {}, "page_size"),
      mask_trait(),
      axis_trait(
          "mask_pattern", {"none", "hidden_prefix", "empty_rows", "lowest_row"},
          [](const Case& c) {
            return c.mask_pattern == MaskPattern::empty_rows ||
                   c.mask_pattern == MaskPattern::lowest_row;
          },
          "mask"),
      axis_trait("layout", {"bhsd", "bshd", "strided", "mixed", "broadcast", "far"},
                 [](const Case& c) { return c.layout == Layout::broadcast; }),
      axis_trait("values", {"normal", "far_below", "very_low", "outlier", "offset", "nan_row"}),
  };
}

}  // namespace

std::span<const Trait> traits() {
  static const std::vector<Trait> all = declare_traits();
  return all;
}

std::size_t trait_named(std::string_view name) {
  return std::ranges::find(traits(), name, &Trait::name) - traits().begin();
}

Levels levels_of(const Case& c) {
  Levels levels;
  for (const Trait& trait : traits()) {
    const auto found = std::ranges::find(trait.values, trait.of(c));
    levels.push_back(found == trait.values.end() ? kUnlisted : found - trait.values.begin());
  }
  return levels;
}

std::optional<Case> case_of(const Levels& levels) {
  Case c;
  for (std::size_t i = 0; i < levels.size(); ++i)
    traits()[i].set(c, traits()[i].values.at(levels[i]));
  // A function that gathers whole pages has no mask for the end of the last one.
  if (c.mask != MaskKind::none && c.page_size > 0 && c.seq_kv % c.page_size != 0) return {};
  // A GPU has no room for all of these tensors.
  if (c.layout == Layout::far && c.dtype == DType::fp32 && c.pass != Pass::forward) return {};
  // These would take a tenth of the suite's time, and each pair of them meets elsewhere.
  if (c.seq_kv > 4096 && c.head_dim > 128 && c.pass != Pass::forward) return {};
  try {
    complete(c);
  } catch (const InputError&) {
    return {};
  }
  if (hides_a_rule(c)) return {};
  return levels_of(c) == levels ? std::optional(c) : std::nullopt;
}

}  // namespace sdpa
