#include "bench/base/temporary_file.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <unistd.h>

#include <cstdlib>
#include <filesystem>
#include <system_error>

namespace sdpa {

TemporaryFile::TemporaryFile() {
  std::error_code ignored;
  const std::filesystem::path folder = std::filesystem::temp_directory_path(ignored);
  std::string name = (folder.empty() ? "/tmp" : folder) / "sdpa-bench-XXXXXX";
  const int made = mkostemp(name.data(), O_CLOEXEC);
  file_ = {made, "cannot make the file " + name};
  unlink(name.c_str());
  path_ = fmt::format("/proc/{}/fd/{}", getpid(), file_.get());
}

}  // namespace sdpa
