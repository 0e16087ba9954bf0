// A file without a name, so that nothing is left behind.
#pragma once

#include <string>

namespace sdpa {

class TemporaryFile {
 public:
  TemporaryFile();
  TemporaryFile(const TemporaryFile&) = delete;
  TemporaryFile& operator=(const TemporaryFile&) = delete;
  ~TemporaryFile();

  // By which any of the user's processes can open it, as long as this object lasts.
  const std::string& path() const { return path_; }

 private:
  int descriptor_;
  std::string path_;
};

}  // namespace sdpa
