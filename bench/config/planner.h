// From a command's arguments to a plan.
#pragma once

#include <functional>

#include "bench/config/arguments.h"
#include "bench/config/plan.h"

namespace sdpa {

// `choose_device` gets --device, and returns "cpu" or "cuda:N". It may have to start a process, so
// it is called only once the configs have been found sound. Throws InputError.
Plan make_plan(const Arguments& arguments,
               const std::function<std::string(const std::string&)>& choose_device);

}  // namespace sdpa
