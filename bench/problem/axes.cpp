#include "bench/problem/axes.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cfloat>
#include <cmath>
#include <filesystem>
#include <limits>

#include "bench/base/enum_table.h"
#include "bench/base/errors.h"
#include "bench/base/files.h"

namespace sdpa {
namespace {

using Type = Axis::Type;

Axis size_axis(std::string_view name, std::int64_t Case::* field, std::string_view help) {
  return {name,
          help,
          Type::integer,
          {},
          [=](Case& c, std::string_view text) { c.*field = parse_integer(text, 1, kMaxSize); },
          [=](const Case& c) { return std::to_string(c.*field); }};
}

// Zero stands for none.
Axis optional_size_axis(std::string_view name, std::int64_t Case::* field, std::string_view help) {
  return {name,
          help,
          Type::integer,
          {"none"},
          [=](Case& c, std::string_view text) {
            c.*field = is_none(text) ? 0 : parse_integer(text, 1, kMaxSize);
          },
          [=](const Case& c) { return c.*field == 0 ? "none" : std::to_string(c.*field); }};
}

// A window's side, which may be 0. FlashAttention writes no bound as -1.
Axis side_axis(std::string_view name, std::optional<std::int64_t> Case::* field,
               std::string_view help) {
  return {name,
          help,
          Type::integer,
          {"none"},
          [=](Case& c, std::string_view text) {
            (c.*field).reset();
            try {
              if (!is_none(text) && text != "-1") c.*field = parse_integer(text, 0, kMaxSize);
            } catch (const InputError& error) {
              throw InputError(std::string(error.what()) + "; -1 or none is no bound");
            }
          },
          [=](const Case& c) { return c.*field ? std::to_string(*(c.*field)) : "none"; }};
}

Axis prefix_axis() {
  Axis axis = optional_size_axis("prefix", &Case::prefix, "First keys that every row sees");
  axis.parse = [](Case& c, std::string_view text) {
    c.prefix = is_none(text) ? 0 : parse_integer(text, 0, kMaxSize);
  };
  return axis;
}

Axis switch_axis(std::string_view name, bool Case::* field, std::string_view help) {
  return {name,
          help,
          Type::boolean,
          {},
          [=](Case& c, std::string_view text) { c.*field = !is_none(text) && parse_bool(text); },
          [=](const Case& c) { return fmt::to_string(c.*field); }};
}

// `usual` gives the usual spelling of any other.
template <class Enum>
Axis word_axis(std::string_view name, Enum Case::* field, const std::vector<Named<Enum>>& words,
               std::string_view help, std::string (*usual)(std::string_view) = folded) {
  return {name,
          help,
          Type::word,
          names_in(words),
          [=](Case& c, std::string_view text) { c.*field = parse_name(usual(text), words); },
          [=](const Case& c) { return std::string(row_for(c.*field, words).name); }};
}

Axis text_axis(std::string_view name, std::string Case::* field, std::string_view help) {
  return {name,
          help,
          Type::text,
          {"none"},
          [=](Case& c, std::string_view text) { c.*field = is_none(text) ? "" : text; },
          [=](const Case& c) { return (c.*field).empty() ? "none" : c.*field; }};
}

std::string usual_dtype(std::string_view text) {
  std::string word = folded(text);
  word.erase(0, word.rfind('.') + 1);  // torch.float16, np.float32
  for (const DTypeTraits& traits : dtypes()) {
    if (!word.empty() && std::ranges::count(split(traits.other_names, " "), word) > 0)
      return std::string(traits.name);
  }
  return word;
}

// The floating types, and these.
std::vector<Named<DType>> dtype_names(const std::vector<DType>& others) {
  std::vector<Named<DType>> names;
  for (const auto& list : {floating_dtypes(), others}) {
    for (const DType dtype : list) names.push_back({dtype, name_of(dtype)});
  }
  return names;
}

Axis dtype_axis() {
  Axis axis = word_axis("dtype", &Case::dtype, dtype_names({DType::fp8_e4m3}),
                        "Type of Q, K, V and the output, which is bf16 under fp8", usual_dtype);
  axis.parse = [parse_word = axis.parse](Case& c, std::string_view text) {
    for (const DType dtype : quantised_dtypes()) {
      if (dtype == DType::fp8_e4m3 || usual_dtype(text) != name_of(dtype)) continue;
      throw InputError(fmt::format("{} is a type for K and V alone; give it as kv_dtype", text));
    }
    parse_word(c, text);
  };
  return axis;
}

std::string usual_kv_scale(std::string_view text) {
  std::string word = folded(text);
  std::ranges::replace(word, '-', '_');
  if (word.starts_with("per_")) word.erase(0, 4);
  return word == "token_head" ? "token" : word;
}

std::string usual_causal(std::string_view text) {
  const std::string word = folded(text);
  if (word == "0" || is_none(word)) return "none";
  if (word == "1" || word == "upper_left" || read_bool(word) == true) return "top_left";
  return word == "lower_right" ? "bottom_right" : word;
}

std::string usual_mask(std::string_view text) {
  if (is_none(text)) return "none";
  return folded(text) == "boolean" ? "bool" : folded(text);
}

Axis mask_axis() {
  Axis axis = word_axis("mask", &Case::mask,
                        {{MaskKind::none, "none"},
                         {MaskKind::boolean, "bool"},
                         {MaskKind::additive, "additive"},
                         {MaskKind::padding, "padding"},
                         {MaskKind::document, "document"},
                         {MaskKind::file, "file"}},
                        "Kind of mask, or a FlexAttention mask_mod as FILE.py:NAME", usual_mask);
  axis.parse = [parse_kind = axis.parse](Case& c, std::string_view text) {
    c.mask_mod = {};
    if (!names_a_mask_mod(text)) return parse_kind(c, text);
    c.mask = MaskKind::mod;
    c.mask_mod.function = text;
  };
  axis.text = [kind_text = axis.text](const Case& c) {
    return c.mask == MaskKind::mod ? c.mask_mod.function : kind_text(c);
  };
  return axis;
}

double parse_within(std::string_view text, double low, double high, std::string_view range) {
  const double value = parse_number(text);
  if (value < low || value > high) throw InputError(fmt::format("{} is not {}", text, range));
  return value;
}

bool is_default_word(std::string_view text) { return folded(text) == "default" || is_none(text); }

void parse_dropout(Case& c, std::string_view text) {
  c.dropout = is_none(text) ? 0 : parse_within(text, 0, 1 - 1e-7, "at least 0 and below 1");
}

void parse_scale(Case& c, std::string_view text) {
  c.scale.reset();
  if (is_default_word(text)) return;
  c.scale = parse_within(text, -FLT_MAX, FLT_MAX, "a finite fp32 number");
}

void parse_softcap(Case& c, std::string_view text) {
  c.softcap = is_none(text) ? 0 : parse_within(text, 0, FLT_MAX, "a positive fp32 number");
}

void parse_mask_density(Case& c, std::string_view text) {
  c.mask_density.reset();
  if (!is_default_word(text)) c.mask_density = parse_within(text, 0, 1, "between 0 and 1");
}

// A word, or "default". vLLM writes that as "auto".
template <class Enum>
Axis optional_word_axis(std::string_view name, std::optional<Enum> Case::* field,
                        const std::vector<Named<Enum>>& words, std::string_view help,
                        std::string (*usual)(std::string_view) = folded) {
  const auto parse = [=](Case& c, std::string_view text) {
    (c.*field).reset();
    if (is_default_word(text) || folded(text) == "auto") return;
    try {
      c.*field = parse_name(usual(text), words);
    } catch (const InputError& error) {
      throw InputError(std::string(error.what()) + ", default");
    }
  };
  const auto text = [=](const Case& c) {
    const std::optional<Enum>& value = c.*field;
    return std::string(value ? row_for(*value, words).name : "default");
  };
  Axis axis{name, help, Type::word, names_in(words), parse, text};
  axis.words.insert(axis.words.begin(), "default");
  return axis;
}

void parse_mask_shape(Case& c, std::string_view text) {
  c.mask_shape.reset();
  if (is_default_word(text)) return;
  const auto sizes = split(text, "x,");
  if (sizes.size() > 4) throw InputError(fmt::format("'{}' has more than four axes", text));
  c.mask_shape = {1, 1, 1, 1};
  std::ranges::transform(sizes, c.mask_shape->end() - sizes.size(),
                         [](const std::string& size) { return parse_integer(size, 1, kMaxSize); });
}

void parse_lengths(Case& c, std::string_view text) {
  c.lengths.clear();
  if (is_none(text)) return;
  for (const std::string& entry : split(text, ",")) {
    const auto pair = split(entry, "x");
    if (pair.size() > 2) throw InputError(fmt::format("'{}' is not a seq_q, seq_kv pair", entry));
    c.lengths.push_back(
        {parse_integer(pair.front(), 0, kMaxSize), parse_integer(pair.back(), 0, kMaxSize)});
  }
}

std::string lengths_text(const Case& c) {
  std::string text;
  for (const auto [seq_q, seq_kv] : c.lengths) text += fmt::format(",{}x{}", seq_q, seq_kv);
  return text.empty() ? "none" : text.substr(1);
}

std::string number_or(std::optional<double> value, const char* word) {
  return value ? fmt::to_string(*value) : word;
}

std::vector<Axis> declare_axes() {
  return {
      dtype_axis(),
      size_axis("batch", &Case::batch, "Batch entries"),
      size_axis("heads", &Case::heads, "Query heads"),
      size_axis("kv_heads", &Case::kv_heads, "Key heads (default: heads)"),
      size_axis("seq_q", &Case::seq_q, "Query rows"),
      size_axis("seq_kv", &Case::seq_kv, "Keys"),
      size_axis("head_dim", &Case::head_dim, "Size of a query and of a key"),
      size_axis("head_dim_v", &Case::head_dim_v, "Size of a value (default: head_dim)"),
      word_axis("causal", &Case::causal,
                {{Causal::none, "none"},
                 {Causal::top_left, "top_left"},
                 {Causal::bottom_right, "bottom_right"}},
                "Alignment of the causal diagonal; true is top_left", usual_causal),
      optional_size_axis("window", &Case::window, "Keys that a causal row sees"),
      side_axis("window_left", &Case::window_left, "Keys before its diagonal that a row sees"),
      side_axis("window_right", &Case::window_right, "Keys after its diagonal that a row sees"),
      optional_size_axis("attention_chunk", &Case::attention_chunk,
                         "A row sees only the chunk of so many keys that holds its diagonal"),
      prefix_axis(),
      optional_size_axis("topk", &Case::topk, "The most keys that a row sees, as seeded blocks"),
      size_axis("topk_block", &Case::topk_block, "Keys in each block of topk"),
      switch_axis("alibi", &Case::alibi, "Add ALiBi's bias to the scores"),
      {"dropout",
       "Probability of dropping a weight",
       Type::number,
       {},
       parse_dropout,
       [](const Case& c) { return fmt::to_string(c.dropout); }},
      {"scale",
       "Factor on the scores (default: 1/√head_dim)",
       Type::number,
       {"default"},
       parse_scale,
       [](const Case& c) { return number_or(c.scale, "default"); }},
      mask_axis(),
      {"mask_shape",
       "The mask's sizes, such as 2x1x64x64",
       Type::list,
       {"default"},
       parse_mask_shape,
       [](const Case& c) {
         return c.mask_shape ? fmt::to_string(fmt::join(*c.mask_shape, "x")) : "default";
       }},
      {"mask_density",
       "Share of the pairs that the mask leaves visible",
       Type::number,
       {"default"},
       parse_mask_density,
       [](const Case& c) { return number_or(c.mask_density, "default"); }},
      optional_word_axis("mask_dtype", &Case::mask_dtype, dtype_names({DType::boolean}),
                         "The mask's type", usual_dtype),
      word_axis("mask_pattern", &Case::mask_pattern,
                {{MaskPattern::none, "none"},
                 {MaskPattern::empty_rows, "empty_rows"},
                 {MaskPattern::lowest_row, "lowest_row"},
                 {MaskPattern::hidden_prefix, "hidden_prefix"}},
                "A hard pattern laid over the mask"),
      word_axis("layout", &Case::layout,
                {{Layout::bhsd, "bhsd"},
                 {Layout::bshd, "bshd"},
                 {Layout::strided, "strided"},
                 {Layout::mixed, "mixed"},
                 {Layout::broadcast, "broadcast"},
                 {Layout::far, "far"}},
                "Order in memory"),
      word_axis("pass", &Case::pass,
                {{Pass::forward, "forward"}, {Pass::backward, "backward"}, {Pass::train, "train"}},
                "What is timed"),
      {"softcap",
       "c in c·tanh(score/c)",
       Type::number,
       {"none"},
       parse_softcap,
       [](const Case& c) { return c.softcap == 0 ? "none" : fmt::to_string(c.softcap); }},
      switch_axis("sinks", &Case::sinks, "One extra logit per head"),
      {"lengths",
       "seq_q and seq_kv of each batch entry, such as 1x900,64x64",
       Type::list,
       {"none"},
       parse_lengths,
       lengths_text},
      optional_size_axis("page_size", &Case::page_size, "Keys per page of a paged cache"),
      word_axis("page_table", &Case::page_table,
                {{PageTable::shuffled, "shuffled"},
                 {PageTable::shared, "shared"},
                 {PageTable::sparse, "sparse"}},
                "Which pages of the pool are used"),
      word_axis("unused_slots", &Case::unused_slots,
                {{UnusedSlots::finite, "finite"}, {UnusedSlots::nan, "nan"}},
                "What lies past a length and in unused pages"),
      optional_word_axis("kv_dtype", &Case::kv_dtype, dtype_names(quantised_dtypes()),
                         "Type in which K and V are stored (default: dtype)", usual_dtype),
      optional_word_axis(
          "kv_scale", &Case::kv_scale,
          {{KvScale::tensor, "tensor"},
           {KvScale::head, "head"},
           {KvScale::token, "token"},
           {KvScale::block32, "block32"}},
          "What shares a scale (default: token for integers, tensor for an fp8 cache)",
          usual_kv_scale),
      word_axis("values", &Case::values,
                {{Values::normal, "normal"},
                 {Values::far_below, "far_below"},
                 {Values::outlier, "outlier"},
                 {Values::nan_row, "nan_row"},
                 {Values::very_low, "very_low"},
                 {Values::offset, "offset"},
                 {Values::low_codes, "low_codes"}},
                "How Q, K and V are drawn"),
      text_axis("inputs", &Case::inputs, "A safetensors file with q, k and v, a mask, or both"),
      text_axis("model", &Case::model, "A preset's name, a Hugging Face config.json, or ORG/NAME"),
  };
}

std::string id_value(const Axis& axis, const Case& c) {
  constexpr std::size_t kLongestList = 40;
  if (axis.name == "inputs") {
    return fmt::format("{}@{}", std::filesystem::path(c.inputs).stem().string(), c.inputs_digest);
  }
  if (axis.name == "mask" && c.mask == MaskKind::mod) {
    return fmt::format("{}@{}", mask_mod_name(c.mask_mod.function), c.mask_mod.digest);
  }
  std::string text = axis.text(c);
  if (axis.type == Type::list && text.size() > kLongestList) return "@" + digest(text).substr(0, 8);
  return text;
}

bool leads_id(std::string_view name) {
  return name == "dtype" || name == "batch" || name == "heads" || name == "seq_q" ||
         name == "head_dim";
}

}  // namespace

std::span<const Axis> axes() {
  static const std::vector<Axis> all = declare_axes();
  return all;
}

const Axis* find_axis(std::string_view name) {
  const auto found = std::ranges::find(axes(), name, &Axis::name);
  return found == axes().end() ? nullptr : &*found;
}

bool names_a_mask_mod(std::string_view text) { return text.find(".py:") != text.npos; }

std::string mask_mod_name(const std::string& function) {
  return function.substr(function.rfind(':') + 1);
}

std::string kv_scale_name(const Case& c) {
  return is_quantised(c) ? find_axis("kv_scale")->text({.kv_scale = kv_scale_of(c)}) : "";
}

bool is_default(const Axis& axis, const Case& c) {
  return axis.text(c) == axis.text({.kv_heads = c.heads, .head_dim_v = c.head_dim});
}

std::string id_of(const Case& c) {
  std::string id =
      fmt::format("{}/{}x{}x{}x{}", name_of(c.dtype), c.batch, c.heads, c.seq_q, c.head_dim);
  const Case plain{.kv_heads = c.heads, .seq_kv = c.seq_q, .head_dim_v = c.head_dim};
  for (const Axis& axis : axes()) {
    if (leads_id(axis.name) || axis.text(c) == axis.text(plain)) continue;
    id += fmt::format("/{}={}", axis.name, id_value(axis, c));
  }
  return id;
}

std::vector<std::string> flags_of(const Case& c) {
  std::vector<std::string> flags;
  for (const Axis& axis : axes()) {
    // The other axes already hold the model's geometry.
    if (axis.name == "model" || (axis.name != "dtype" && is_default(axis, c))) continue;
    if (axis.name == "mask_shape" && c.mask == MaskKind::mod) continue;
    std::string flag = fmt::format("--{}", axis.name);
    std::ranges::replace(flag, '_', '-');
    flags.insert(flags.end(), {flag, axis.text(c)});
  }
  return flags;
}

}  // namespace sdpa
