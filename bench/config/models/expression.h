// The expressions of types.yaml: a small part of Python's, over JSON values.
//
//   a if b else c    or  and  not    ==  !=  <  <=  >  >=  in    +  -  *  /  //  %
//   a[i]  a.key  [a, b]  len(a)  log(a)  sqrt(a)    12  0.5  'text'  true  false  null
//
// Unlike in Python, a key that is absent is null, as is any key of null.
#pragma once

#include <functional>
#include <memory>
#include <nlohmann/json.hpp>
#include <string>
#include <string_view>

namespace sdpa {

// Shared, since a value may be a whole config.
using Value = std::shared_ptr<const nlohmann::json>;
using Names = std::function<Value(const std::string&)>;
// Throws InputError where a value is of the wrong kind or a list too short.
using Expression = std::function<Value(const Names&)>;

// Throws std::logic_error: the text is ours.
Expression parse_expression(std::string_view text);

Value value_of(nlohmann::json json);
Value member_of(const Value& object, const std::string& key);
bool is_true(const Value& value);

}  // namespace sdpa
