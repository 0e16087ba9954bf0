// The user's project and its copies: which of them a path belongs to, and its place in another.
#pragma once

#include <filesystem>
#include <optional>

#include "bench/results/run.h"

namespace sdpa {

bool is_within(const std::filesystem::path& path, const std::filesystem::path& folder);

// A virtual environment or conda's. What is installed there is no part of a project around it.
bool is_python_environment(const std::filesystem::path& folder);

// Which of the three folders holds the absolute `path`, if any. One may lie within another.
std::filesystem::path holder_of(const std::filesystem::path& path, const ProjectCopy& copy);

// The same place in `copy.folder`, for a path in any of the three.
std::optional<std::filesystem::path> place_in(const ProjectCopy& copy,
                                              const std::filesystem::path& path);

}  // namespace sdpa
