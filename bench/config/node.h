// YAML as a plain tree, with aliases and merges resolved, in which each node knows its place.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "bench/base/errors.h"

namespace sdpa {

inline constexpr std::uintmax_t kMaxConfigBytes = 4 << 20;

struct Node {
  enum class Kind : std::uint8_t { scalar, list, map };
  enum class Gap : std::uint8_t { none, bare_comma, space, line };

  Kind kind = Kind::scalar;
  std::string text;                           // of a scalar; "null" where nothing is written
  std::vector<Node> items;                    // of a list or a map
  std::string key;                            // its own, or that of the list which holds it
  std::shared_ptr<const std::string> source;  // a file's name, or a flag
  Gap gap = Gap::none;                        // between it and the scalar before it in a list
  int line = 0;                               // from 1; 0 in a flag

  bool is_scalar() const { return kind == Kind::scalar; }
  bool is_list() const { return kind == Kind::list; }
  bool is_map() const { return kind == Kind::map; }
  const Node* find(std::string_view name) const;

  // Such as "llm.yaml:12: dtype".
  std::string place() const;
  [[noreturn]] void fail(std::string_view cause) const;

  // These fail where the node is of another kind.
  const std::string& scalar() const;
  const std::vector<Node>& entries() const;
  const std::vector<Node>& entries(std::span<const std::string_view> known_keys) const;
  // A list's items, or the node alone. Fails for an empty list.
  std::span<const Node> one_or_more() const;

  // Returns parse(text), and adds the place to its InputError.
  template <class Parse>
  auto read(Parse parse) const {
    const std::string& value = scalar();
    try {
      return parse(value);
    } catch (const InputError& error) {
      fail(error.what());
    }
  }
  std::int64_t integer(std::int64_t low, std::int64_t high) const;
};

// Throws InputError, with the file and the line.
Node parse_yaml(std::string_view bytes, const std::string& file);

// A flag's value: YAML where it starts with a bracket or a brace, and otherwise one scalar.
Node parse_flag_value(const std::string& text, const std::string& key, const std::string& flag);

}  // namespace sdpa
