// What was read of each model.
#pragma once

#include <string>
#include <vector>

#include "bench/report/table.h"
#include "bench/results/model.h"

namespace sdpa {

// A row for each kind of layer. A model's first row says how it was read and what is left out.
Table models_table(const std::vector<Model>& models);

// The same for a terminal, in lines that wrap where a table would be clipped.
std::string models_text(const std::vector<Model>& models);

}  // namespace sdpa
