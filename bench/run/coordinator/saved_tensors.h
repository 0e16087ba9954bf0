// The files of --save-tensors in an output folder, which may also hold files of the user's.
#pragma once

#include <filesystem>
#include <set>
#include <string>

#include "bench/base/text.h"
#include "bench/results/run.h"

namespace sdpa {

// From the output folder.
std::string tensors_file(const std::string& id, const std::string& backend);

// Throws InputError where a file of the user's has one of the `names`, or where one of the `inputs`
// would be removed with the folder's run.
void require_no_tensors_lost(const std::filesystem::path& folder, const Words& names,
                             const std::set<std::string>& inputs);

// Those of the folder's run, but for the ones that `next` refers to.
void remove_saved_tensors(const std::filesystem::path& folder, const Run& next);

}  // namespace sdpa
