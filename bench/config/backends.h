// Backends as configs and flags name them.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "bench/config/node.h"
#include "bench/config/options.h"
#include "bench/results/run.h"

namespace sdpa {

enum class BackendKind : std::uint8_t { native, python, library, script };

BackendKind kind_of(const BackendInfo& backend);
bool runs_in_python(const BackendInfo& backend);
// For a peer that cannot stand in for PyTorch's function: what a program calls instead. Else empty.
std::string library_call_of(const BackendInfo& backend);
// Whether it is a Python backend for GPUs, with no option that gives it a device of its own.
bool needs_cuda(const BackendInfo& backend);
// The library or script of a user's own backend.
std::filesystem::path file_of(const BackendInfo& backend);

// The built-in ones, and the native ones among them for a device, in the order of the catalog.
std::vector<std::string_view> known_backends();
std::vector<BackendInfo> own_backends(bool cuda);
bool is_own_backend(std::string_view use, bool cuda);

// The usual spelling of a known backend's name; any other name as it is.
std::string usual_backend_name(const std::string& name);

// What a command may do with paths to code.
enum class Code : std::uint8_t { ignored, refused, allowed };

// Paths start from `folder`.
std::vector<NamedBackend> read_backends(const Node& list, const std::filesystem::path& folder,
                                        Code code, const std::vector<NamedBackend>& defined = {});
// A name that a config defines keeps its meaning.
std::vector<NamedBackend> read_backend_flags(const std::vector<std::string>& flags,
                                             const std::vector<NamedBackend>& defined = {},
                                             Code code = Code::allowed);

// Each is BACKEND.KEY=VALUE.
void apply_option_flags(const std::vector<std::string>& flags, std::vector<NamedBackend>& backends);

// Throws InputError, in which `place` says who asked.
const BackendInfo& find_backend(const std::vector<BackendInfo>& backends, const std::string& name,
                                std::string_view place);

}  // namespace sdpa
