// The container in which nvcc embeds a source file's machine code and PTX.
#pragma once

#include <optional>
#include <string>

namespace mock {

// Capabilities are 10 * major + minor.
bool has_machine_code(const void* fat_binary, int capability);
// That of the latest architecture which is not above the capability.
std::optional<std::string> ptx_of(const void* fat_binary, int capability);

}  // namespace mock
