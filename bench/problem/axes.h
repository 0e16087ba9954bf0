// Each axis of a Case is declared once, here. Its config key, flag, part of the id, JSON field,
// CSV column and schema entry all follow from the declaration.
#pragma once

#include <functional>
#include <nlohmann/json_fwd.hpp>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "bench/problem/case.h"

namespace sdpa {

using Json = nlohmann::ordered_json;

struct Axis {
  enum class Type : std::uint8_t { integer, number, boolean, word, list, text };

  std::string_view name;
  std::string_view help;
  Type type = Type::text;
  std::vector<std::string_view> words;  // what a word may be, or may stand for a value
  // Reads a value as a user writes it. Throws InputError, saying what was expected.
  std::function<void(Case&, std::string_view)> parse;
  // The value in the one spelling that `parse` reads back, such as "none", "8192" or "default".
  std::function<std::string(const Case&)> text;
};

std::span<const Axis> axes();
const Axis* find_axis(std::string_view name);

// Whether a value of `mask` is FILE.py:NAME, and that NAME.
bool names_a_mask_mod(std::string_view text);
std::string mask_mod_name(const std::string& function);

// Such as "token", even where that is the default. Empty unless the case is quantised.
std::string kv_scale_name(const Case& c);

// Whether leaving the axis out of a config gives this case's value.
bool is_default(const Axis& axis, const Case& c);

// Such as "bf16/1x32x4096x128/kv_heads=8/causal=top_left".
std::string id_of(const Case& c);

// The command-line arguments that give this case, unquoted.
std::vector<std::string> flags_of(const Case& c);

// An object with a field per axis, but for later ones that are not set. An axis that is "none" and
// not a word is null.
Json case_to_json(const Case& c);
Case case_from_json(const Json& json);

}  // namespace sdpa
