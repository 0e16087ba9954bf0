// Known mistakes of kernels, each as a change that makes the reference commit it.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "bench/verify/reference.h"

namespace sdpa {

struct Attempt {
  Case c;
  std::vector<Group> groups;
  ReferenceOptions options;
  // Where it is set, it makes the inputs of these roles into what the kernel takes them for.
  std::function<void(Tensors&)> misread;
  std::vector<Role> misread_roles;
  double factor = 1;  // on the result
};

struct Mistake {
  std::string name;
  bool possible;
  std::function<void(Attempt&)> make;
};

// Those in codes and scales. None unless the case is quantised.
std::vector<Mistake> mistakes_in_dequantising(const Case& c);

// Those that are possible in this output of this case. Of two that fit, the earlier says more.
std::vector<Mistake> mistakes_in(const Case& c, Role role);

}  // namespace sdpa
