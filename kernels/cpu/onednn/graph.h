// One form of a case as oneDNN's attention pattern, compiled.
#pragma once

#include <memory>
#include <string>

#include "kernels/common/plugin.h"
#include "kernels/cpu/onednn/forms.h"

namespace sdpa::kernels::onednn {

std::string library_version();

// Throws Refusal where oneDNN does not implement the form. Its other errors are faults.
std::unique_ptr<Plan> compile(const Problem& problem, Form form);

}  // namespace sdpa::kernels::onednn
