// A file without a name, so that nothing is left behind.
#pragma once

#include <string>

#include "bench/base/file_descriptor.h"

namespace sdpa {

class TemporaryFile {
 public:
  TemporaryFile();

  // By which any of the user's processes can open it, as long as this object lasts.
  const std::string& path() const { return path_; }

 private:
  FileDescriptor file_;
  std::string path_;
};

}  // namespace sdpa
