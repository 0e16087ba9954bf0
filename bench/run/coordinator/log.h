// What a worker prints. It writes to the file itself, so that a kill loses nothing.
#pragma once

#include <filesystem>
#include <string>

#include "bench/base/file_descriptor.h"

namespace sdpa {

class Log {
 public:
  // In memory.
  Log();
  // Goes on after what the file holds, under a heading.
  explicit Log(std::filesystem::path path);
  Log(const Log&) = delete;
  Log& operator=(const Log&) = delete;
  // Where nothing was printed, the file is as it was before.
  ~Log();

  // Whether the file starts with such a heading, or is empty.
  static bool is_log(const std::filesystem::path& path);

  int file() const { return file_.get(); }

  void mark() { mark_ = size(); }
  std::string since_mark(off_t most_bytes) const;

  // Keeps only the end of a log that has grown very long.
  void bound();
  // Removes what the file held before, or what has been added to that.
  void drop_earlier();
  void withdraw();

 private:
  off_t size() const;
  std::string text_from(off_t offset) const;
  void add(const std::string& text);
  void start_again_with(const std::string& text);

  std::filesystem::path path_;
  FileDescriptor file_;
  std::string heading_;
  off_t earlier_ = 0;  // the bytes before this heading
  off_t mark_ = 0;
};

}  // namespace sdpa
