#include "tests/ptx/syntax.h"

#include <fmt/core.h>

#include <algorithm>
#include <cctype>
#include <filesystem>
#include <utility>

#include "tests/ptx/fault.h"

namespace sdpa::ptx {
namespace {

// A token is a word, a quoted string or one mark. Words hold dots and `::`.
class Tokens {
 public:
  explicit Tokens(std::string_view text) : rest_(text) { advance(); }

  std::string_view peek() const { return next_; }
  std::string take() {
    require(!next_.empty(), "the PTX ends too soon");
    std::string token(next_);
    advance();
    return token;
  }
  bool take_if(std::string_view token) {
    if (next_ != token) return false;
    advance();
    return true;
  }
  void expect(std::string_view token) {
    if (!take_if(token)) throw Fault(fmt::format("expected '{}' before '{}'", token, next_));
  }
  std::int64_t take_number() { return std::stoll(take(), nullptr, 0); }
  // Drops the next token, and what follows it on its line.
  void skip_line() {
    drop_through_line();
    advance();
  }

 private:
  void drop_through_line() { rest_.remove_prefix(std::min(rest_.find('\n'), rest_.size())); }

  void advance() {
    for (;; drop_through_line()) {
      rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t\r\n"), rest_.size()));
      if (!rest_.starts_with("//")) break;
    }
    std::size_t size = rest_.starts_with('"') ? rest_.find('"', 1) + 1 : word_size();
    next_ = rest_.substr(0, std::max<std::size_t>(size, 1));
    rest_.remove_prefix(next_.size());
  }

  std::size_t word_size() const {
    std::size_t size = 0;
    while (size < rest_.size()) {
      const char c = rest_[size];
      if (rest_.substr(size, 2) == "::") {
        size += 2;
      } else if (std::isalnum(c) != 0 || std::string_view("_$%.-").find(c) != std::string::npos) {
        ++size;
      } else {
        break;
      }
    }
    return size;
  }

  std::string_view rest_, next_;
};

int bytes_of(const std::string& type) {
  return type == ".pred" ? 1 : std::stoi(type.substr(2)) / 8;
}

// After its state space: [.align N] .TYPE NAME [ '[' [COUNT] ']' ]
Variable take_variable(Tokens& tokens) {
  const int alignment = tokens.take_if(".align") ? static_cast<int>(tokens.take_number()) : 0;
  const int element = bytes_of(tokens.take());
  // What a pointer points to has no bearing on the pointer's own place.
  if (tokens.take_if(".ptr")) {
    tokens.take_if(".global");
    if (tokens.take_if(".align")) tokens.take();
  }
  Variable variable{tokens.take(), std::max(alignment, element), element};
  if (tokens.take_if("[")) {
    variable.bytes *= tokens.peek() == "]" ? 0 : static_cast<int>(tokens.take_number());
    tokens.expect("]");
  }
  return variable;
}

// Calls `read` with what follows each `directive` of the module.
void each_directive(std::string_view module, std::string_view directive, const auto& read) {
  for (auto at = module.find(directive); at != std::string::npos;
       at = module.find(directive, at + 1)) {
    if (at > 0 && std::isspace(module[at - 1]) == 0) continue;
    Tokens tokens(module.substr(at));
    if (tokens.take_if(directive)) read(tokens);
  }
}

class BodyParser {
 public:
  BodyParser(std::string_view module, Tokens& tokens, Entry& entry)
      : tokens_(tokens), entry_(entry) {
    each_directive(module, ".file", [&](Tokens& file) {
      const std::int64_t number = file.take_number();
      const std::string quoted = file.take();
      files_[number] = std::filesystem::path(quoted.substr(1, quoted.size() - 2)).filename();
    });
  }

  void parse() {
    do {
      if (tokens_.take_if("{")) {
        entry_.scopes.push_back({std::exchange(scope_, static_cast<int>(entry_.scopes.size()))});
      } else if (tokens_.take_if("}")) {
        scope_ = entry_.scopes.at(scope_).parent;
      } else if (tokens_.peek().starts_with('.')) {
        take_directive();
      } else {
        take_statement();
      }
    } while (scope_ >= 0);
  }

 private:
  void take_directive() {
    const std::string directive = tokens_.take();
    if (directive == ".loc") {
      const std::string& file = files_[tokens_.take_number()];
      origin_ = fmt::format("{}:{}", file, tokens_.take());
      tokens_.skip_line();
    } else if (directive == ".reg") {
      take_registers();
    } else if (directive == ".pragma" || directive == ".shared") {
      while (tokens_.take() != ";") {
      }
    } else {
      throw Fault("the interpreter does not know the directive " + directive);
    }
  }

  void take_registers() {
    const int bytes = bytes_of(tokens_.take());
    do {
      entry_.scopes.at(scope_).register_bytes[tokens_.take()] = bytes;
      if (!tokens_.take_if("<")) continue;
      tokens_.take();
      tokens_.expect(">");
    } while (tokens_.take_if(","));
    tokens_.expect(";");
  }

  void take_statement() {
    Statement statement{.scope = scope_, .origin = origin_};
    if (tokens_.take_if("@")) {
      statement.negated = tokens_.take_if("!");
      statement.guard = tokens_.take();
    }
    statement.opcode = tokens_.take();
    if (tokens_.take_if(":")) {
      entry_.scopes.at(scope_).labels[statement.opcode] =
          static_cast<int>(entry_.statements.size());
      return;
    }
    while (!tokens_.take_if(";")) {
      take_names(statement.operands.emplace_back());
      tokens_.take_if(",");
    }
    entry_.statements.push_back(std::move(statement));
  }

  void take_names(Operand& operand) {
    const char* close = tokens_.take_if("{") ? "}" : tokens_.take_if("[") ? "]" : nullptr;
    if (close != nullptr) {
      do take_names(operand);
      while (tokens_.take_if(","));
      tokens_.expect(close);
      return;
    }
    do operand.names.push_back(tokens_.take());
    while (tokens_.take_if("|"));
    if (tokens_.take_if("+")) operand.offset = tokens_.take_number();
  }

  Tokens& tokens_;
  Entry& entry_;
  std::map<std::int64_t, std::string> files_;
  std::string origin_;
  int scope_ = -1;
};

bool mentions(const Entry& entry, const std::string& name) {
  return std::ranges::any_of(entry.statements, [&](const Statement& statement) {
    return std::ranges::any_of(statement.operands,
                               [&](const Operand& operand) { return operand.names[0] == name; });
  });
}

}  // namespace

Entry parse_entry(std::string_view module, const std::string& name) {
  const std::string head = ".entry " + name + "(";
  const std::size_t at = module.find(head);
  if (at == std::string::npos) throw Fault("the PTX has no kernel " + name);
  Tokens tokens(module.substr(at + head.size()));
  Entry entry;
  while (tokens.take_if(".param")) {
    entry.parameters.push_back(take_variable(tokens));
    tokens.take_if(",");
  }
  tokens.expect(")");
  while (tokens.peek() != "{") {
    if (tokens.take() == ".maxntid") entry.most_threads = static_cast<int>(tokens.take_number());
  }
  BodyParser(module, tokens, entry).parse();
  each_directive(module, ".shared", [&](Tokens& declaration) {
    const Variable variable = take_variable(declaration);
    if (mentions(entry, variable.name)) entry.shared.push_back(variable);
  });
  return entry;
}

}  // namespace sdpa::ptx
