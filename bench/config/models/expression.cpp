#include "bench/config/models/expression.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <stdexcept>

#include "bench/base/errors.h"
#include "bench/base/text.h"

namespace sdpa {
namespace {

double number_in(const Value& value) {
  if (value->is_number()) return value->get<double>();
  throw InputError(fmt::format("{} is not a number", clip(value->dump(), 40)));
}

bool holds(const nlohmann::json& whole, const nlohmann::json& part) {
  if (whole.is_array()) return std::find(whole.begin(), whole.end(), part) != whole.end();
  if (!part.is_string()) return false;
  const auto& text = part.get_ref<const std::string&>();
  return whole.is_string() ? whole.get_ref<const std::string&>().find(text) != std::string::npos
                           : whole.contains(text);
}

nlohmann::json operate(const std::string& sign, const Value& left, const Value& right) {
  if (sign == "==" || sign == "!=") return (*left == *right) == (sign == "==");
  if (sign == "in") return holds(*right, *left);
  const double a = number_in(left);
  const double b = number_in(right);
  if (sign == "<" || sign == ">=") return (a < b) == (sign == "<");
  if (sign == ">" || sign == "<=") return (a > b) == (sign == ">");
  if (sign == "+" || sign == "-") return sign == "+" ? a + b : a - b;
  if (sign == "*") return a * b;
  if (b == 0) throw InputError("it divides by 0");
  if (sign == "/") return a / b;
  return sign == "//" ? std::floor(a / b) : a - b * std::floor(a / b);
}

double length_of(const Value& value) {
  if (value->is_string()) return value->get_ref<const std::string&>().size();
  if (value->is_structured()) return value->size();
  throw InputError(fmt::format("{} is not a list", clip(value->dump(), 40)));
}

Value item_of(const Value& list, double place) {
  if (list->is_object()) throw InputError(fmt::format("{} is not a list", clip(list->dump(), 40)));
  if (place < 0 || place >= length_of(list)) throw InputError("the list is too short");
  const auto i = static_cast<std::size_t>(place);
  if (list->is_string()) return value_of(list->get_ref<const std::string&>().substr(i, 1));
  return {list, &(*list)[i]};
}

Words tokens_of(std::string_view text) {
  Words tokens;
  for (std::size_t at = 0, end = 1; at < text.size(); at = end++) {
    const bool is_number = is_among(text[at], "0123456789");
    const auto goes_on = [&](char c) {
      return is_alphanumeric(c) || c == '_' || (is_number && c == '.');
    };
    if (is_among(text[at], " \n")) continue;
    if (text[at] == '\'') {
      end = std::min(text.find('\'', end), text.size() - 1) + 1;
    } else if (goes_on(text[at])) {
      while (end < text.size() && goes_on(text[end])) ++end;
    } else if (end < text.size() && is_among(text[at], "=!<>/") && is_among(text[end], "=/")) {
      ++end;
    }
    tokens.emplace_back(text.substr(at, end - at));
  }
  return tokens;
}

// One function for each level of precedence, from the loosest.
class ExpressionParser {
 public:
  explicit ExpressionParser(std::string_view text) : text_(text), tokens_(tokens_of(text)) {}

  Expression whole() {
    Expression all = choice();
    if (at_ < tokens_.size()) fail();
    return all;
  }

 private:
  using Level = Expression (ExpressionParser::*)();

  [[noreturn]] void fail() const {
    throw std::logic_error(fmt::format("token {} of `{}` is unexpected", at_ + 1, text_));
  }
  const std::string& next() {
    if (at_ == tokens_.size()) fail();
    return tokens_[at_++];
  }
  bool take(std::string_view token) {
    const bool is_there = at_ < tokens_.size() && tokens_[at_] == token;
    at_ += is_there;
    return is_there;
  }
  Expression choice_before(std::string_view token) {
    Expression inner = choice();
    if (!take(token)) fail();
    return inner;
  }

  Expression choice() {
    Expression yes = either();
    if (!take("if")) return yes;
    const Expression test = choice_before("else");
    return [yes, test, no = choice()](const Names& n) { return is_true(test(n)) ? yes(n) : no(n); };
  }
  Expression logical(std::string_view word, Level operand) {
    Expression left = (this->*operand)();
    if (!take(word)) return left;
    return [left, right = logical(word, operand), stops_at = word == "or"](const Names& n) {
      const Value first = left(n);
      return is_true(first) == stops_at ? first : right(n);
    };
  }
  Expression either() { return logical("or", &ExpressionParser::both); }
  Expression both() { return logical("and", &ExpressionParser::negation); }
  Expression negation() {
    if (!take("not"))
      return binary({"==", "!=", "<", "<=", ">", ">=", "in"}, &ExpressionParser::sum);
    return [inner = negation()](const Names& n) { return value_of(!is_true(inner(n))); };
  }
  Expression binary(const Words& signs, Level operand) {
    Expression left = (this->*operand)();
    while (at_ < tokens_.size() && std::ranges::count(signs, tokens_[at_]) > 0) {
      const std::string sign = next();
      left = [left, sign, right = (this->*operand)()](const Names& n) {
        return value_of(operate(sign, left(n), right(n)));
      };
    }
    return left;
  }
  Expression sum() { return binary({"+", "-"}, &ExpressionParser::product); }
  Expression product() { return binary({"*", "/", "//", "%"}, &ExpressionParser::selection); }
  Expression selection() {
    for (Expression of = atom();;) {
      if (take(".")) {
        of = [of, key = next()](const Names& n) { return member_of(of(n), key); };
      } else if (take("[")) {
        of = [of, i = choice_before("]")](const Names& n) {
          return item_of(of(n), number_in(i(n)));
        };
      } else {
        return of;
      }
    }
  }
  Expression list() {
    std::vector<Expression> items{choice()};
    while (take(",")) items.push_back(choice());
    if (!take("]")) fail();
    return [items](const Names& n) {
      auto all = nlohmann::json::array();
      for (const Expression& item : items) all.push_back(*item(n));
      return value_of(all);
    };
  }
  Expression call(const std::string& name) {
    if (name != "len" && name != "log" && name != "sqrt") fail();
    return [name, inner = choice_before(")")](const Names& n) {
      if (name == "len") return value_of(length_of(inner(n)));
      const double number = number_in(inner(n));
      return value_of(name == "log" ? std::log(number) : std::sqrt(number));
    };
  }
  Expression atom() {
    if (take("(")) return choice_before(")");
    if (take("[")) return list();
    const std::string word = next();
    if (take("(")) return call(word);
    const auto literal = word[0] == '\'' ? nlohmann::json(word.substr(1, word.size() - 2))
                                         : nlohmann::json::parse(word, nullptr, false);
    if (literal.is_discarded()) return [word](const Names& n) { return n(word); };
    return [value = value_of(literal)](const Names&) { return value; };
  }

  std::string_view text_;
  Words tokens_;
  std::size_t at_ = 0;
};

}  // namespace

Expression parse_expression(std::string_view text) { return ExpressionParser(text).whole(); }

Value value_of(nlohmann::json json) {
  return std::make_shared<const nlohmann::json>(std::move(json));
}

Value member_of(const Value& object, const std::string& key) {
  return object->contains(key) ? Value(object, &(*object)[key]) : value_of(nullptr);
}

bool is_true(const Value& value) {
  if (value->is_boolean()) return value->get<bool>();
  if (value->is_number()) return value->get<double>() != 0;
  return value->is_string() ? !value->get_ref<const std::string&>().empty() : !value->empty();
}

}  // namespace sdpa
