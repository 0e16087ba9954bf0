// Known mistakes of kernels, each as a change that makes the reference commit it.
#pragma once

#include <functional>
#include <vector>

#include "bench/verify/reference.h"

namespace sdpa {

struct Attempt {
  Case c;
  std::vector<Group> groups;
  ReferenceOptions options;
  // Where it is set, it makes one input into what the kernel takes it for.
  std::function<void(Tensor&)> misread;
  Role misread_role = Role::q;
  double factor = 1;  // on the result
};

struct Mistake {
  const char* name;
  bool possible;
  std::function<void(Attempt&)> make;
};

// Those that are possible in this output of this case. Of two that fit, the earlier says more.
std::vector<Mistake> mistakes_in(const Case& c, Role role);

}  // namespace sdpa
