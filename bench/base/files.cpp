#include "bench/base/files.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <openssl/evp.h>
#include <openssl/sha.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <functional>
#include <memory>

#include "bench/base/errors.h"

namespace sdpa {
namespace {

namespace fs = std::filesystem;

constexpr std::uintmax_t kMaxStreamBytes = 128 << 20;

using File = std::unique_ptr<std::FILE, decltype([](std::FILE* file) { std::fclose(file); })>;

[[noreturn]] void cannot_read(const fs::path& path) {
  throw InputError(fmt::format("cannot read {}: {}", path.string(), std::strerror(errno)));
}

void for_each_chunk(const fs::path& path, const std::function<void(std::string_view)>& take) {
  const File file(std::fopen(path.c_str(), "rbe"));
  if (!file) cannot_read(path);
  std::array<char, 1 << 16> chunk{};
  while (std::feof(file.get()) == 0) {
    const std::size_t count = std::fread(chunk.data(), 1, chunk.size(), file.get());
    if (std::ferror(file.get()) != 0) cannot_read(path);
    take({chunk.data(), count});
  }
}

}  // namespace

std::string read_file(const fs::path& path, std::uintmax_t max_bytes) {
  // A pipe or a device does not tell its size, and may never end.
  std::error_code is_stream;
  const std::uintmax_t size = fs::file_size(path, is_stream);
  const std::uintmax_t limit = is_stream ? std::min(max_bytes, kMaxStreamBytes) : max_bytes;
  const auto require_fit = [&](std::uintmax_t count) {
    if (count <= limit) return;
    throw InputError(fmt::format("{} is larger than the limit of {} MiB{}", path.string(),
                                 limit >> 20, limit < max_bytes ? " for a pipe" : ""));
  };
  if (!is_stream) require_fit(size);
  std::string bytes;
  for_each_chunk(path, [&](std::string_view chunk) {
    require_fit(bytes.size() + chunk.size());
    bytes += chunk;
  });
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

bool is_there(const fs::path& path) {
  std::error_code ignored;
  return fs::exists(fs::symlink_status(path, ignored));
}

std::vector<fs::path> entries_of(const fs::path& folder) {
  if (!fs::is_directory(fs::symlink_status(folder))) return {};
  return {fs::directory_iterator(folder), fs::directory_iterator()};
}

void remove_if_empty(const fs::path& folder) { rmdir(folder.c_str()); }

std::string file_name_for(const std::string& text) {
  constexpr std::size_t kLongest = 100;
  std::string name = text.substr(0, kLongest);
  for (char& letter : name) {
    if (std::isalnum(letter & 0xff) == 0 && letter != '-' && letter != '.') letter = '_';
  }
  if (name.starts_with('.') || name.starts_with('-')) name[0] = '_';
  return name == text && !name.empty() ? name : name + "-" + digest(text).substr(0, 8);
}

std::string foreign_file_text(const fs::path& file) {
  return fmt::format(
      "{} was not written by sdpa-bench, as far as it can tell; move it, or choose another --out",
      file.string());
}

std::string digest(std::string_view bytes) {
  std::array<unsigned char, SHA256_DIGEST_LENGTH> sum{};
  SHA256(reinterpret_cast<const unsigned char*>(bytes.data()), bytes.size(), sum.data());
  return fmt::format("{:02x}", fmt::join(sum, ""));
}

std::string file_digest(const fs::path& path) {
  const std::unique_ptr<EVP_MD_CTX, decltype(&EVP_MD_CTX_free)> hash(EVP_MD_CTX_new(),
                                                                     EVP_MD_CTX_free);
  EVP_DigestInit(hash.get(), EVP_sha256());
  for_each_chunk(path, [&](std::string_view chunk) {
    EVP_DigestUpdate(hash.get(), chunk.data(), chunk.size());
  });
  std::array<unsigned char, SHA256_DIGEST_LENGTH> sum{};
  EVP_DigestFinal(hash.get(), sum.data(), nullptr);
  return fmt::format("{:02x}", fmt::join(sum, ""));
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
