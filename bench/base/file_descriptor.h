// Owns a file descriptor.
#pragma once

#include <unistd.h>

#include <cerrno>
#include <string>
#include <system_error>
#include <utility>

namespace sdpa {

class FileDescriptor {
 public:
  FileDescriptor() = default;
  // Takes what a system call returned, and throws with `failure` and the cause where that is -1.
  FileDescriptor(int file, const std::string& failure) : file_(file) {
    if (file < 0) throw std::system_error(errno, std::generic_category(), failure);
  }
  FileDescriptor(FileDescriptor&& other) noexcept : file_(std::exchange(other.file_, -1)) {}
  FileDescriptor& operator=(FileDescriptor other) noexcept {
    std::swap(file_, other.file_);
    return *this;
  }
  ~FileDescriptor() {
    if (file_ >= 0) close(file_);
  }

  int get() const { return file_; }

 private:
  int file_ = -1;
};

}  // namespace sdpa
