#include "bench/tensor/files.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <openssl/sha.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <limits>
#include <memory>

#include "bench/tensor/errors.h"

namespace sdpa {
namespace {

namespace fs = std::filesystem;

constexpr std::uintmax_t kMaxStreamBytes = 128 << 20;

using File = std::unique_ptr<std::FILE, decltype([](std::FILE* file) { std::fclose(file); })>;

[[noreturn]] void cannot_read(const fs::path& path) {
  throw InputError(fmt::format("cannot read {}: {}", path.string(), std::strerror(errno)));
}

}  // namespace

std::string read_file(const fs::path& path, std::uintmax_t max_bytes) {
  const File file(std::fopen(path.c_str(), "rbe"));
  if (!file) cannot_read(path);
  // A pipe or a device does not tell its size, and may never end.
  const bool is_stream = !fs::is_regular_file(path);
  if (is_stream) max_bytes = std::min(max_bytes, kMaxStreamBytes);
  const auto require_fit = [&](std::uintmax_t size) {
    if (size <= max_bytes) return;
    throw InputError(fmt::format("{} is larger than the limit of {} MiB{}", path.string(),
                                 max_bytes >> 20, is_stream ? " for a pipe" : ""));
  };
  if (!is_stream) require_fit(fs::file_size(path));
  std::string bytes;
  std::array<char, 1 << 16> chunk{};
  while (std::feof(file.get()) == 0) {
    const std::size_t count = std::fread(chunk.data(), 1, chunk.size(), file.get());
    if (std::ferror(file.get()) != 0) cannot_read(path);
    require_fit(bytes.size() + count);
    bytes.append(chunk.data(), count);
  }
  return bytes;
}

void write_file(const fs::path& path, std::string_view bytes) {
  const std::string draft = fmt::format("{}.{}.part", path.string(), getpid());
  const File file(std::fopen(draft.c_str(), "wbe"));
  if (file && std::fwrite(bytes.data(), 1, bytes.size(), file.get()) == bytes.size() &&
      std::fflush(file.get()) == 0 && fsync(fileno(file.get())) == 0 &&
      std::rename(draft.c_str(), path.c_str()) == 0) {
    return;
  }
  const int cause = errno;
  std::remove(draft.c_str());
  throw std::runtime_error(fmt::format("cannot write {}: {}", path.string(), std::strerror(cause)));
}

std::string digest(std::string_view bytes) {
  std::array<unsigned char, SHA256_DIGEST_LENGTH> sum{};
  SHA256(reinterpret_cast<const unsigned char*>(bytes.data()), bytes.size(), sum.data());
  return fmt::format("{:02x}", fmt::join(sum, ""));
}

std::string file_digest(const fs::path& path) {
  return digest(read_file(path, std::numeric_limits<std::uintmax_t>::max()));
}

std::string home_folder() {
  const char* variable = std::getenv("HOME");
  std::string home = variable && variable[0] == '/' ? variable : "";
  return home.erase(home.find_last_not_of('/') + 1);
}

std::string expand_home(const std::string& path) {
  return path.starts_with("~/") && !home_folder().empty() ? home_folder() + path.substr(1) : path;
}

// A rebuild replaces the program, and the link then leads nowhere.
fs::path library_folder() {
  return fs::read_symlink("/proc/self/exe").parent_path().parent_path() / "lib/sdpa-bench";
}

}  // namespace sdpa
