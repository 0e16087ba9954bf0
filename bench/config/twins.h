// --against: the old side of a paired run.
#pragma once

#include <filesystem>
#include <vector>

#include "bench/config/arguments.h"
#include "bench/results/run.h"

namespace sdpa {

// Puts a backend NAME@base, with the same options, before each backend that `against` has another
// version of: the built-in ones for a build folder, or the Python ones for an interpreter or its
// environment. Throws InputError where that is none.
void add_twins(std::vector<BackendInfo>& backends, const std::filesystem::path& against, bool cuda);

// Makes each plugin and script run from the project's copy, after a twin from the copy `against`
// unless that is empty. Throws InputError where one lies outside the project or was not built, or
// where none gets a twin.
void place_in_copies(std::vector<BackendInfo>& backends, const ProjectArguments& project,
                     const std::filesystem::path& against);

}  // namespace sdpa
