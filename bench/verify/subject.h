// A backend as the verifier sees it.
#pragma once

#include <cmath>
#include <functional>
#include <stdexcept>
#include <string>

#include "bench/problem/inputs.h"

namespace sdpa {

// Runs the case on these inputs with this dropout seed. Returns every output, in which what the
// backend did not write is poison.
using Subject = std::function<Tensors(const Tensors& inputs, std::uint64_t seed)>;

// The backend gave a wrong result.
class Wrong : public std::runtime_error {
 public:
  explicit Wrong(const std::string& what, std::string cause = "", double error = HUGE_VAL)
      : std::runtime_error(what), cause(std::move(cause)), error(error) {}

  // The same fault, with the context in which it showed in front.
  Wrong after(const std::string& context) const {
    return Wrong(context + ", " + what(), cause, error);
  }
  std::string reason() const { return what() + (cause.empty() ? "" : "; likely cause: " + cause); }

  std::string cause;  // a known mistake that explains it, or empty
  double error;       // relative, where coarser rounding might explain it; otherwise infinite
};

// The backend refused the case, or its result cannot be verified.
class Unsupported : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

}  // namespace sdpa
