// A shared library that is loaded only by the process that needs it, and stays loaded.
#pragma once

#include <string>

namespace sdpa::cuda {

class Library {
 public:
  // Throws where it cannot be loaded.
  explicit Library(const std::string& name);

  std::string path() const;
  // Null where it has no such symbol.
  void* find(const char* name) const;
  // Throws where it has none.
  template <class Function>
  Function get(const char* name) const {
    return reinterpret_cast<Function>(require(name));
  }

 private:
  void* require(const char* name) const;

  void* handle_;
};

// The library's function of this name, with the type that its header declares.
#define SDPA_FROM(library, function) (library).get<decltype(&(function))>(#function)

// A part of the CUDA toolkit, in any major version that the driver can run.
struct ToolkitPart {
  std::string stem;       // "libcupti"
  std::string wheel;      // its folder among NVIDIA's wheels for CUDA 12
  std::string preferred;  // a file to try before the search path, or empty
};

// A process must not hold two, so this is the one that it has loaded, or else the one that belongs
// to the wheels of its CUDA runtime, which a framework may load later. Only then is the search path
// tried, and NVIDIA's wheels after it, for the build's own major version first. Throws where there
// is none.
Library load_toolkit_part(const ToolkitPart& part, int driver_version);

}  // namespace sdpa::cuda
