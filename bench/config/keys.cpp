#include "bench/config/keys.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstdlib>

#include "bench/base/enum_table.h"
#include "bench/base/files.h"
#include "bench/base/values.h"
#include "bench/config/foreign_names.h"
#include "bench/config/mask_mods.h"
#include "bench/problem/axes.h"

namespace sdpa {
namespace {

constexpr std::array<SweepKey, 6> kSweepKeys{{
    {"shape", "batch, heads, seq and head_dim together"},
    {"seq", "seq_q and seq_kv together"},
    {"tensor_parallel", "Ranks that share the heads; the case is one rank's"},
    {"mla", "The form of a model's latent attention: auto, expanded or absorbed"},
    {"calls", "How often the case runs in one step"},
    {"shapes", "How many different shapes those calls have"},
}};

bool has_any_letter(const std::string& text, const char* letters) {
  return text.find_first_of(letters) != std::string::npos;
}

// Whether a list is one value of the key, and not a sweep over values.
bool is_one_value(const std::string& key, const Node& node) {
  if (!node.is_list()) return true;
  const auto items = node.one_or_more();
  const auto is_size = [](const Node& item) {
    return item.is_scalar() && !has_any_letter(item.text, "xX,") && !is_none(item.text) &&
           folded(item.text) != "default";
  };
  if (key == "shape" || key == "mask_shape") return std::ranges::all_of(items, is_size);
  return key == "lengths" && std::ranges::all_of(items, [&](const Node& item) {
           if (item.is_list()) return std::ranges::all_of(item.items, is_size);
           return item.is_scalar() && !has_any_letter(item.text, ",") && !is_none(item.text);
         });
}

// A list of sizes as an axis spells it: "2x1x64x64".
Node sizes_as_text(const Node& node) {
  if (!node.is_list()) return node;
  Node joined{.key = node.key, .source = node.source, .line = node.line};
  for (const Node& item : node.one_or_more()) {
    joined.text += (joined.text.empty() ? "" : "x") + item.scalar();
  }
  return joined;
}

Choice axis_choice(std::string_view name, const Node& value) {
  const Axis* axis = find_axis(name);
  return value.read([&](const std::string& written) -> Choice {
    Case parsed;
    axis->parse(parsed, folded(written));
    return [axis, text = axis->text(parsed)](Draft& draft) { axis->parse(draft.c, text); };
  });
}

// A type, or a whole format such as "int8/token".
Choice kv_dtype_choice(const Node& value) {
  return value.read([](const std::string& written) -> Choice {
    const std::string word = folded(written);
    const std::string_view format = own_format_name(word);
    const std::size_t slash = format.find('/');
    Case parsed;
    find_axis("kv_dtype")->parse(parsed, format.substr(0, slash));
    if (slash != format.npos) find_axis("kv_scale")->parse(parsed, format.substr(slash + 1));
    return [type = parsed.kv_dtype, scale = parsed.kv_scale](Draft& draft) {
      draft.c.kv_dtype = type;
      if (scale) draft.format_scale = scale;
    };
  });
}

Choice shape_choice(const Node& value) {
  return sizes_as_text(value).read([](const std::string& text) -> Choice {
    std::vector<std::int64_t> sizes;
    for (const std::string& size : split(folded(text), "x,")) {
      sizes.push_back(parse_integer(size, 1, kMaxSize));
    }
    if (sizes.size() != 4) {
      throw InputError(
          fmt::format("takes 4 sizes (batch, heads, seq, head_dim), not {}", sizes.size()));
    }
    return [sizes](Draft& draft) {
      draft.c.batch = sizes[0];
      draft.c.heads = sizes[1];
      draft.c.seq_q = draft.c.seq_kv = sizes[2];
      draft.c.head_dim = sizes[3];
    };
  });
}

// Any mention of a script is held to the permission, however it is spelt.
Choice mask_kind_choice(const Node& value, const std::filesystem::path& folder, bool allows_code) {
  const std::string word = folded(value.scalar());
  if (!names_a_mask_mod(word) && !word.ends_with(".py")) return axis_choice("mask", value);
  return [function = find_mask_mod(value, folder, allows_code)](Draft& draft) {
    find_axis("mask")->parse(draft.c, function);
  };
}

Choice mask_choice(const Node& value, const std::filesystem::path& folder, bool allows_code) {
  if (!value.is_map()) return mask_kind_choice(value, folder, allows_code);
  constexpr std::array<std::string_view, 5> kParts{"kind", "shape", "density", "dtype", "pattern"};
  std::vector<Choice> parts;
  for (const Node& part : value.entries(kParts)) {
    parts.push_back(
        part.key == "kind"
            ? mask_kind_choice(part, folder, allows_code)
            : axis_choice("mask_" + part.key, part.key == "shape" ? sizes_as_text(part) : part));
  }
  if (!value.find("kind")) value.fail("the key kind is missing");
  return [parts](Draft& draft) {
    for (const Choice& part : parts) part(draft);
  };
}

LengthDistribution read_distribution(const Node& value) {
  constexpr std::array<std::string_view, 6> kParts{"min",    "max",   "distribution",
                                                   "decode", "chunk", "seed"};
  constexpr auto kKinds = std::to_array<Named<bool>>({{false, "uniform"}, {true, "log_uniform"}});
  LengthDistribution drawn;
  for (const Node& part : value.entries(kParts)) {
    if (part.key == "min") drawn.min = part.integer(1, kMaxSize);
    if (part.key == "max") drawn.max = part.integer(1, kMaxSize);
    if (part.key == "chunk") drawn.chunk = part.integer(1, kMaxSize);
    if (part.key == "seed") drawn.seed = part.integer(0, kMaxSeed);
    if (part.key == "distribution") {
      drawn.logarithmic = part.read([&](auto& text) { return parse_name(text, kKinds); });
    }
    if (part.key == "decode") {
      drawn.decode = part.read(parse_number);
      if (drawn.decode < 0 || drawn.decode > 1) part.fail("takes a share between 0 and 1");
    }
  }
  if (drawn.max < drawn.min) value.fail("needs a max that is at least its min");
  return drawn;
}

Choice lengths_choice(const Node& value) {
  std::optional<LengthDistribution> distribution;
  Case parsed;
  if (value.is_map()) distribution = read_distribution(value);
  for (const Node& pair : value.is_map() ? std::span<const Node>() : value.one_or_more()) {
    const Node written = sizes_as_text(pair);
    if (value.is_list() && std::ranges::count(folded(written.text), 'x') != 1) {
      pair.fail("takes a [seq_q, seq_kv] pair for each batch entry, as in [[1, 900], [64, 64]]");
    }
    Draft part;
    axis_choice("lengths", written)(part);
    parsed.lengths.insert(parsed.lengths.end(), part.c.lengths.begin(), part.c.lengths.end());
  }
  return [distribution, lengths = parsed.lengths](Draft& draft) {
    draft.distribution = distribution;
    draft.c.lengths = lengths;
  };
}

template <class T, class Read>
std::shared_ptr<const T> read_once(std::map<std::string, std::shared_ptr<const T>>& known,
                                   const Node& value, Read read) {
  if (is_none(value.scalar())) return nullptr;
  auto& entry = known[value.text];
  if (!entry) entry = std::make_shared<T>(value.read(read));
  return entry;
}

// "0,5" is one number in some languages.
void refuse_decimal_comma(const Node& list, const std::string& text) {
  if (list.items.size() != 2 || text.find_first_not_of("-0123456789,") != std::string::npos) return;
  list.fail(fmt::format(
      "'{0}' could be one number or several; decimals take a point, and a list is '[{0}]'", text));
}

// Whether two lengths read as a usual one, such as "16,384": up to 15 times a large power of two.
bool joins_to_usual_length(const Node& before, const Node& item) {
  constexpr auto kLengths =
      std::to_array<std::string_view>({"seq", "seq_q", "seq_kv", "window", "window_left",
                                       "window_right", "attention_chunk", "prefix", "topk"});
  if (std::ranges::count(kLengths, item.key) == 0 || before.text == "0") return false;
  const auto joined = std::strtoul((before.text + item.text).c_str(), nullptr, 10);
  return joined > 0 && joined % 512 == 0 && joined >> std::countr_zero(joined) < 16;
}

// In "[512, 1,024]" the bare comma may be inside a number. In "[64,128]" it is like all the others.
void refuse_comma_in_number(const Node& list, bool takes_fractions) {
  const auto is_whole = [](const std::string& text) {
    return !text.empty() && text.find_first_not_of("-0123456789") == std::string::npos;
  };
  const auto has = [&](Node::Gap gap) {
    return std::ranges::count(list.items, gap, &Node::gap) > 0;
  };
  // A line break is a space too, but for one that only wraps a run of bare commas.
  const bool has_run =
      !std::ranges::search_n(list.items, 2, Node::Gap::bare_comma, {}, &Node::gap).empty();
  const bool has_spaces = has(Node::Gap::space) || (has(Node::Gap::line) && !has_run);
  for (std::size_t i = 0; i < list.items.size(); ++i) {
    const Node& item = list.items[i];
    refuse_comma_in_number(item, takes_fractions);
    const std::string digits = item.text.substr(0, item.text.find_last_not_of("kK") + 1);
    if (item.gap != Node::Gap::bare_comma || !is_whole(digits) || !is_whole(list.items[i - 1].text))
      continue;
    const std::string& before = list.items[i - 1].text;
    const bool is_padded = digits.size() > 1 && digits[0] == '0';
    const bool is_group = item.text.size() == 3 && digits == item.text && before.size() <= 3;
    const bool is_usual = is_group && joins_to_usual_length(list.items[i - 1], item);
    if (!is_padded && !is_usual && !(has_spaces && (takes_fractions || is_group))) continue;
    item.fail(
        fmt::format("'{0},{1}' could be one number or several; write '{0}{2}{1}' for one, or put a "
                    "space after the comma",
                    before, item.text, takes_fractions ? "." : ""));
  }
}

}  // namespace

std::span<const SweepKey> sweep_keys() { return kSweepKeys; }

const std::vector<std::string_view>& case_keys() {
  static const auto keys = [] {
    std::vector<std::string_view> names;
    names.reserve(std::size(kSweepKeys) + axes().size());
    for (const SweepKey& key : kSweepKeys) names.push_back(key.name);
    for (const Axis& axis : axes()) names.push_back(axis.name);
    return names;
  }();
  return keys;
}

Choice KeyReader::read_choice(const std::string& key, const Node& value) {
  if (key == "shape") return shape_choice(value);
  if (key == "kv_dtype") return kv_dtype_choice(value);
  if (key == "lengths") return lengths_choice(value);
  if (key == "mask") return mask_choice(value, folder_, allows_code_);
  if (key == "mask_shape") return axis_choice(key, sizes_as_text(value));
  if (key == "model") {
    const auto model = is_none(value.scalar())
                           ? nullptr
                           : value.read([&](auto& text) { return models_->find(text, folder_); });
    return [model](Draft& draft) { draft.model = model; };
  }
  if (key == "inputs") {
    const auto stored = read_once(
        files_, value, [&](auto& text) { return read_stored_case(folder_ / expand_home(text)); });
    return [stored](Draft& draft) { draft.stored = stored; };
  }
  if (key == "mla") {
    constexpr auto kForms = std::to_array<Named<LatentForm>>({{LatentForm::automatic, "auto"},
                                                              {LatentForm::expanded, "expanded"},
                                                              {LatentForm::absorbed, "absorbed"}});
    const auto form = value.read([&](auto& text) { return parse_name(text, kForms); });
    return [form](Draft& draft) { draft.latent_form = form; };
  }
  if (find_axis(key)) return axis_choice(key, value);
  const std::int64_t number = value.integer(1, kMaxSize);
  if (key == "seq") return [number](Draft& draft) { draft.c.seq_q = draft.c.seq_kv = number; };
  if (key == "shapes") return [number](Draft& draft) { draft.shapes = number; };
  if (key == "calls") return [number](Draft& draft) { draft.calls = number; };
  return [number](Draft& draft) { draft.tensor_parallel = number; };
}

Dimension KeyReader::read(const Node& entry) {
  const Axis* axis = find_axis(entry.key);
  refuse_comma_in_number(entry, axis && axis->type == Axis::Type::number);
  Dimension dimension{entry.key};
  if (entry.key == "calls" || entry.key == "shapes") entry.scalar();
  for (const Node& value :
       is_one_value(entry.key, entry) ? std::span(&entry, 1) : entry.one_or_more()) {
    const Choice& choice = dimension.choices.emplace_back(read_choice(entry.key, value));
    Draft draft;
    if (entry.key == "model") choice(draft);
    dimension.cases += draft.model ? draft.model->layers.size() : 1;
  }
  return dimension;
}

Node parse_axis_flag(const std::string& key, const std::string& text, const std::string& flag) {
  Node node = parse_flag_value(text, key, flag);
  const Axis* axis = find_axis(key);
  const bool holds_commas = key == "shape" || (axis && axis->type == Axis::Type::list);
  std::error_code ignored;
  const bool is_mask_mod = key == "mask" && names_a_mask_mod(text);
  const std::string path = expand_home(is_mask_mod ? text.substr(0, text.rfind(':')) : text);
  const bool is_path = axis && (axis->type == Axis::Type::text || is_mask_mod) &&
                       std::filesystem::exists(path, ignored);
  if (!node.is_scalar() || holds_commas || is_path || !has_any_letter(text, ",")) return node;
  node.kind = Node::Kind::list;
  std::size_t comma = 0;
  for (const std::string& part : split(text, ",")) {
    Node& item = node.items.emplace_back(Node{.text = part, .key = key, .source = node.source});
    if (node.items.size() == 1) continue;
    comma = text.find(',', comma) + 1;
    item.gap = text[comma] == ' ' ? Node::Gap::space : Node::Gap::bare_comma;
  }
  if (axis && axis->type == Axis::Type::number) refuse_decimal_comma(node, text);
  return node;
}

}  // namespace sdpa
