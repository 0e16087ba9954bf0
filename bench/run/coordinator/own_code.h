// Which of the files that a worker loads are the user's code, and how it came by them.
#pragma once

#include <sys/types.h>

#include <filesystem>
#include <string>
#include <vector>

namespace sdpa {

// Those of a process's libraries that are the user's own. Not so are installed packages, hidden
// folders and, outside the backend's `folder`, those of the system and of the interpreter.
std::vector<std::string> own_libraries(std::vector<std::string> libraries,
                                       const std::filesystem::path& folder, pid_t process);

// The name that leads to the file along LD_LIBRARY_PATH, or along the backend's `folder` and
// PYTHONPATH. Empty where none does.
std::string searched_name(const std::filesystem::path& file, const std::filesystem::path& folder);

}  // namespace sdpa
