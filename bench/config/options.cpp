#include "bench/config/options.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "bench/base/files.h"
#include "bench/base/values.h"
#include "bench/results/pairing.h"

namespace sdpa {
namespace {

// YAML's two truth values have one spelling each. "on" and "no" may be words of the backend's own.
std::string option_value(const std::string& written) {
  const std::string word = folded(written);
  return word == "true" || word == "false" ? word : expand_home(written);
}

// What needs no quotes in a shell, in YAML or as a file's name. A path's folders stay private.
std::string name_part(std::string_view text) {
  constexpr std::size_t kLongest = 24;
  std::string part;
  for (const char letter : text.substr(text.rfind('/') + 1)) {
    if (is_alphanumeric(letter) || is_among(letter, "_.-")) {
      part += letter;
    } else if (!part.empty() && !part.ends_with('-')) {
      part += '-';
    }
  }
  part.resize(std::min(part.size(), kLongest));
  return part.substr(0, part.find_last_not_of('-') + 1);
}

// Values that look alike in a name also get their place in the list.
Words name_parts(const Words& values) {
  Words parts(values.size());
  std::ranges::transform(values, parts.begin(), name_part);
  const std::set distinct(parts.begin(), parts.end());
  if (distinct.size() == parts.size() && !distinct.contains("")) return parts;
  for (std::size_t i = 0; i < parts.size(); ++i)
    parts[i] += fmt::format("{}no{}", parts[i].empty() ? "" : "-", i + 1);
  return parts;
}

struct Combination {
  std::string suffix;
  Facts options;
};

std::vector<Combination> combinations_of(const NamedBackend& backend) {
  std::vector<Combination> all(1);
  for (const auto& [key, values] : backend.lists) {
    if (all.size() * values.size() > kMaxVariants) {
      throw InputError(
          fmt::format("backend {}: its options' lists make more than the limit of {} backends",
                      backend.info.name, kMaxVariants));
    }
    const Words parts = name_parts(values);
    for (const Combination& start : std::exchange(all, {})) {
      for (std::size_t i = 0; i < values.size(); ++i) {
        Combination& longer = all.emplace_back(start);
        longer.suffix += fmt::format("-{}-{}", name_part(key), parts[i]);
        longer.options[key] = values[i];
      }
    }
  }
  return all;
}

// Old code without lists of its own is run beside each variant as it is.
std::vector<Combination> combinations_of_twin(const NamedBackend& twin, const NamedBackend& next) {
  if (twin.lists == next.lists) return combinations_of(twin);
  if (!twin.lists.empty()) {
    throw InputError(fmt::format("backend {}: give it the same lists of values as {}, or none",
                                 twin.info.name, next.info.name));
  }
  std::vector<Combination> all = combinations_of(next);
  for (Combination& combination : all) combination.options.clear();
  return all;
}

}  // namespace

void set_option(NamedBackend& backend, const std::string& key, const Node& values) {
  const auto items = values.one_or_more();
  if (items.size() > kMaxVariants)
    values.fail(fmt::format("the list makes more than the limit of {} backends", kMaxVariants));
  Words list;
  for (const Node& item : items) {
    const std::string value = option_value(item.scalar());
    if (std::ranges::count(list, value) > 0)
      values.fail(fmt::format("'{}' is in the list twice", item.text));
    list.push_back(value);
  }
  backend.info.options.erase(key);
  backend.lists.erase(key);
  if (list.size() == 1) {
    backend.info.options[key] = list.front();
  } else {
    backend.lists[key] = std::move(list);
  }
}

Node parse_option_value(const std::string& text, const std::string& place) {
  if (text.starts_with('[')) return parse_flag_value(text, "", place);
  Words parts(1);
  int depth = 0;
  for (const char letter : text) {
    if (is_among(letter, "({")) ++depth;
    if (is_among(letter, ")}") && depth > 0) --depth;
    if (letter == ',' && depth == 0) {
      parts.emplace_back();
    } else {
      parts.back() += letter;
    }
  }
  Node node{.text = text, .source = std::make_shared<std::string>(place)};
  if (parts.size() == 1) return node;
  node.kind = Node::Kind::list;
  for (const std::string& part : parts) {
    const std::string value = split(part, "").front();  // trimmed
    if (value.empty())
      node.fail("the list has an empty value; one value with a comma is written [\"a,b\"]");
    node.items.push_back({.text = value, .source = node.source});
  }
  return node;
}

std::vector<Variant> variants_of(const std::vector<NamedBackend>& backends) {
  std::vector<Variant> variants;
  std::set<std::string> names;
  for (const NamedBackend& backend : backends) {
    const std::string& name = backend.info.name;
    const std::size_t end = name.size() - (name.ends_with(kBaseSuffix) ? kBaseSuffix.size() : 0);
    const auto next = std::ranges::find(backends, name.substr(0, end),
                                        [](const NamedBackend& other) { return other.info.name; });
    for (Combination& combination :
         combinations_of_twin(backend, next == backends.end() ? backend : *next)) {
      BackendInfo info = backend.info;
      info.name.insert(end, combination.suffix);
      info.options.merge(combination.options);
      if (!names.insert(info.name).second) {
        throw InputError(fmt::format(
            "two backends are named '{}', since a list of values makes that name; rename one",
            info.name));
      }
      variants.push_back({name, std::move(info)});
    }
  }
  return variants;
}

}  // namespace sdpa
