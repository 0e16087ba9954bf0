// Lists a struct's JSON fields once, for reading and for writing:
//
//   void fields(auto&& io, Is<Kernel> auto& kernel) { io("name", kernel.name); ... }
//   void to_json(Json& json, const Kernel& kernel) { fields(Writer{json}, kernel); }
//   void from_json(const Json& json, Kernel& kernel) { fields(Reader{json}, kernel); }
#pragma once

#include <cmath>
#include <concepts>
#include <nlohmann/json.hpp>
#include <optional>

#include "bench/base/enum_table.h"
#include "bench/problem/axes.h"

namespace sdpa {

template <class T, class Struct>
concept Is = std::same_as<std::remove_const_t<T>, Struct>;

struct Writer {
  Json& json;

  template <class T>
  void operator()(const char* key, const T& value) const {
    json[key] = value;
  }
  template <class T>
  void operator()(const char* key, const std::optional<T>& value) const {
    json[key] = value ? Json(*value) : Json();
  }
  template <class Enum>
  void operator()(const char* key, Enum value, const auto& names) const {
    json[key] = row_for(value, names).name;
  }
  // For a word that the first version's files lack.
  template <class Enum>
  void later(const char* key, Enum value, const auto& names) const {
    (*this)(key, value, names);
  }
  Writer operator[](const char* key) const { return {json[key]}; }
};

// A field that is absent keeps its default, so that a later version reads an earlier one's files.
struct Reader {
  const Json& json;

  template <class T>
  void operator()(const char* key, T& value) const {
    if (json.contains(key)) json[key].get_to(value);
  }
  void operator()(const char* key, double& value) const {
    if (json.contains(key)) value = json[key].is_null() ? std::nan("") : json[key].get<double>();
  }
  template <class T>
  void operator()(const char* key, std::optional<T>& value) const {
    if (json.contains(key) && !json[key].is_null()) value = json[key].get<T>();
  }
  template <class Enum>
  void operator()(const char* key, Enum& value, const auto& names) const {
    value = parse_name(json.at(key).get<std::string>(), names);
  }
  template <class Enum>
  void later(const char* key, Enum& value, const auto& names) const {
    if (json.contains(key)) (*this)(key, value, names);
  }
  Reader operator[](const char* key) const { return {json.at(key)}; }
};

}  // namespace sdpa

// Defines to_json and from_json from the struct's `fields`.
#define SDPA_JSON_FROM_FIELDS(Struct)                                            \
  void to_json(Json& json, const Struct& value) { fields(Writer{json}, value); } \
  void from_json(const Json& json, std::type_identity_t<Struct>& value) {        \
    fields(Reader{json}, value);                                                 \
  }
