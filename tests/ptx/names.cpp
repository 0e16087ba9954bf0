#include "tests/ptx/names.h"

#include <cctype>

namespace sdpa::ptx {
namespace {

// Moves `end` past the variable, and returns where it starts.
std::uint32_t place(const Variable& variable, std::uint32_t& end) {
  const std::uint32_t start = (end + variable.alignment - 1) & -variable.alignment;
  end = start + variable.bytes;
  return start;
}

std::uint64_t bits_of_constant(const std::string& text) {
  if (text.starts_with("0f") || text.starts_with("0F")) {
    return std::stoull(text.substr(2), nullptr, 16);
  }
  return std::stoull(text, nullptr, 0);  // a negative one wraps round
}

}  // namespace

Names::Names(const Entry& entry, Kernel& kernel) : entry_(entry), kernel_(kernel) {
  std::uint32_t end = 0;
  for (const Variable& parameter : entry.parameters) {
    const std::uint32_t offset = parameters_[parameter.name] = place(parameter, end);
    kernel.parameters.push_back({offset, static_cast<std::size_t>(parameter.bytes)});
  }
  end = kSharedBase;
  for (const bool dynamic : {false, true}) {
    for (const Variable& variable : entry.shared) {
      if (dynamic == (variable.bytes == 0)) shared_[variable.name] = place(variable, end);
    }
  }
  kernel.dynamic_shared_base = end;
}

Register Names::find(const std::string& name, int scope, int bytes) {
  const std::string family = name.substr(0, name.find_last_not_of("0123456789") + 1);
  for (; scope >= 0; scope = entry_.scopes[scope].parent) {
    const auto& sizes = entry_.scopes[scope].register_bytes;
    const auto size = sizes.contains(name) ? sizes.find(name) : sizes.find(family);
    if (size == sizes.end()) continue;
    const auto [known, is_new] = declared_.try_emplace({name, scope});
    if (is_new) known->second = kernel_.registers.add(size->second);
    return known->second;
  }
  const auto [known, is_new] = others_.try_emplace({name, bytes});
  if (is_new) known->second = add_undeclared(name, bytes);
  return known->second;
}

Register Names::add_undeclared(const std::string& name, int bytes) {
  using enum Special::Kind;
  static const std::map<std::string, Special::Kind> specials{{"%tid.x", thread},
                                                             {"%laneid", lane},
                                                             {"%ctaid.x", block},
                                                             {"%ntid.x", threads},
                                                             {"%nctaid.x", blocks}};
  const Register added = kernel_.registers.add(bytes);
  if (std::isdigit(name[0]) != 0 || name[0] == '-') {
    const std::uint64_t bits = bits_of_constant(name);
    kernel_.registers.fill(added, bytes == sizeof(Predicate) ? bits != 0 : bits);
  } else if (parameters_.contains(name)) {
    kernel_.registers.fill(added, parameters_.at(name));
  } else if (shared_.contains(name)) {
    kernel_.specials.push_back({shared_address, added, shared_.at(name)});
  } else if (specials.contains(name)) {
    kernel_.specials.push_back({specials.at(name), added});
  } else if (name != "_") {
    throw Fault("the interpreter does not know the name " + name);
  }
  return added;
}

int Names::label(const std::string& name, int scope) const {
  for (; scope >= 0; scope = entry_.scopes[scope].parent) {
    const auto& labels = entry_.scopes[scope].labels;
    if (labels.contains(name)) return labels.at(name);
  }
  throw Fault("there is no label " + name);
}

}  // namespace sdpa::ptx
