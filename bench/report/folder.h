// A folder of reports. It replaces or removes only a file that is as this program wrote it.
#pragma once

#include <filesystem>
#include <map>
#include <set>
#include <string>
#include <string_view>

#include "bench/report/text.h"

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
  bool is_replaceable(const std::string& name) const;
  void keep_if_unproven(const std::string& name, std::string_view replacement) const;
  std::string refusal(const std::string& name) const;

  std::filesystem::path path_;
  std::map<std::string, std::set<std::string>> written_;  // the digests that each name has had
};

// Says that sdpa-bench did not write the file, and what to do.
std::string foreign_file_text(const std::filesystem::path& file);

}  // namespace sdpa
