// A folder of reports. It replaces or removes only a file that is as this program wrote it.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <set>
#include <string>
#include <string_view>

#include "bench/base/text.h"

namespace sdpa {

class ReportFolder {
 public:
  explicit ReportFolder(std::filesystem::path path);

  // Throws InputError, naming the first file that is in the way.
  void require_replaceable(const Words& names) const;
  // Throws std::runtime_error.
  void write(const std::string& name, std::string_view text);
  // Leaves a file of the user's.
  void remove(const std::string& name) const;

 private:
  // Looks and formats cannot prove that a file is unedited, so one that is known only by them is
  // `presumed` to be ours, and a copy of it is kept. An absent or empty file is as good as `ours`.
  enum class Origin : std::uint8_t { ours, presumed, foreign };

  Origin origin_of(const std::string& name) const;
  void keep_copy(const std::string& name, const std::string& sum) const;
  std::string refusal(const std::string& name) const;

  std::filesystem::path path_;
  std::map<std::string, std::set<std::string>> written_;  // the digests that each name has had
};

}  // namespace sdpa
