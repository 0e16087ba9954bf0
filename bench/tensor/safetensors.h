// The safetensors format: a JSON header, then contiguous little-endian tensors.
#pragma once

#include <filesystem>
#include <map>
#include <string>

#include "bench/tensor/tensor.h"

namespace sdpa {

struct StoredTensor {
  std::string dtype;  // the format's name, such as "BF16"
  std::vector<std::int64_t> sizes;
  std::uint64_t begin = 0;  // in the file
  std::uint64_t end = 0;
};

// These throw InputError, naming the file and the cause.
class Safetensors {
 public:
  explicit Safetensors(std::filesystem::path path);

  const std::map<std::string, StoredTensor>& tensors() const { return tensors_; }
  const std::string& mark() const { return mark_; }
  // With leading axes of size 1 added to make four.
  Shape shape(const std::string& name) const;
  Tensor read(const std::string& name) const;

 private:
  [[noreturn]] void fail(const std::string& cause) const;

  std::filesystem::path path_;
  std::string mark_;
  std::map<std::string, StoredTensor> tensors_;
};

// A contiguous float64 tensor.
struct Doubles {
  std::vector<std::int64_t> sizes;
  std::vector<double> values;
};

void write_safetensors(const std::filesystem::path& path,
                       const std::map<std::string, const Tensor*>& tensors,
                       const std::map<std::string, Doubles>& doubles = {});

// Whether `write_safetensors` made the file under this name. A renamed copy is the user's.
bool was_written_here(const std::filesystem::path& path);

}  // namespace sdpa
