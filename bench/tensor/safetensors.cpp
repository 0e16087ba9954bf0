#include "bench/tensor/safetensors.h"

#include <fmt/format.h>

#include <algorithm>
#include <fstream>
#include <nlohmann/json.hpp>

#include "bench/base/errors.h"
#include "bench/base/files.h"

namespace sdpa {
namespace {

constexpr std::uint64_t kMaxHeaderBytes = 16 << 20;
constexpr const char* kMark = "sdpa-bench";  // in the metadata: the file's folder and name

std::string mark_of(const std::filesystem::path& path) {
  return path.parent_path().filename() / path.filename();
}

}  // namespace

void Safetensors::fail(const std::string& cause) const {
  throw InputError(fmt::format("{}: {}", path_.string(), cause));
}

Safetensors::Safetensors(std::filesystem::path path) : path_(std::move(path)) {
  std::error_code error;
  const std::uint64_t file_bytes = std::filesystem::file_size(path_, error);
  if (error) fail(error.message());
  std::ifstream file(path_, std::ios::binary);
  if (!file) fail("cannot be opened for reading");
  std::uint64_t header_bytes = 0;
  if (!file.read(reinterpret_cast<char*>(&header_bytes), sizeof header_bytes) ||
      header_bytes > std::min(kMaxHeaderBytes, file_bytes - sizeof header_bytes)) {
    fail("not a safetensors file: it does not start with the length of a header");
  }
  std::string header(header_bytes, '\0');
  file.read(header.data(), static_cast<std::streamsize>(header_bytes));

  const std::uint64_t data_begin = sizeof header_bytes + header_bytes;
  try {
    const auto entries = nlohmann::json::parse(header);
    for (const auto& [name, entry] : entries.items()) {
      if (name == "__metadata__") {
        if (entry.contains(kMark) && entry[kMark].is_string()) mark_ = entry[kMark];
        continue;
      }
      const auto [begin, end] = entry.at("data_offsets").get<std::array<std::uint64_t, 2>>();
      if (begin > end || end > file_bytes - data_begin) {
        fail(fmt::format("the file is cut short: tensor '{}' lies outside it", name));
      }
      tensors_[name] = {entry.at("dtype"), entry.at("shape").get<std::vector<std::int64_t>>(),
                        data_begin + begin, data_begin + end};
    }
  } catch (const nlohmann::json::exception& problem) {
    fail(fmt::format("not a safetensors header: {}", problem.what()));
  }
}

Shape Safetensors::shape(const std::string& name) const {
  const StoredTensor& stored = tensors_.at(name);
  const auto type = std::ranges::find(dtypes(), stored.dtype, &DTypeTraits::safetensors_name);
  if (type == dtypes().end()) {
    fail(
        fmt::format("tensor '{}' is {}; save it as float32, float16, bfloat16 or, for a mask, bool",
                    name, stored.dtype));
  }
  const auto dtype = type->value;
  if (stored.sizes.size() > 4) {
    fail(fmt::format("tensor '{}' has more than four axes: {}", name, text_of(stored.sizes)));
  }
  std::uint64_t bytes = size_of(dtype);
  for (const std::int64_t size : stored.sizes) {
    if (size < 1 || __builtin_mul_overflow(bytes, size, &bytes)) {
      fail(fmt::format("tensor '{}' has the shape {}", name, text_of(stored.sizes)));
    }
  }
  if (bytes != stored.end - stored.begin) {
    fail(fmt::format("tensor '{}' has {} bytes, but its shape needs {}", name,
                     stored.end - stored.begin, bytes));
  }
  Extents size{1, 1, 1, 1};
  std::ranges::copy_backward(stored.sizes, size.end());
  return contiguous(dtype, size);
}

Tensor Safetensors::read(const std::string& name) const {
  Tensor tensor(shape(name));
  std::ifstream file(path_, std::ios::binary);
  file.seekg(static_cast<std::streamoff>(tensors_.at(name).begin));
  if (!file.read(reinterpret_cast<char*>(tensor.bytes().data()), std::ssize(tensor.bytes()))) {
    fail(fmt::format("cannot read tensor '{}'", name));
  }
  return tensor;
}

void write_safetensors(const std::filesystem::path& path,
                       const std::map<std::string, const Tensor*>& tensors,
                       const std::map<std::string, Doubles>& doubles) {
  nlohmann::json entries;
  entries["__metadata__"][kMark] = mark_of(path);
  std::string data;
  const auto add = [&](const std::string& name, std::string_view dtype,
                       const std::vector<std::int64_t>& sizes, std::span<const std::byte> bytes) {
    entries[name] = {{"dtype", dtype},
                     {"shape", sizes},
                     {"data_offsets", {data.size(), data.size() + bytes.size()}}};
    data.append(reinterpret_cast<const char*>(bytes.data()), bytes.size());
  };
  // First, where they are aligned.
  for (const auto& [name, tensor] : doubles)
    add(name, "F64", tensor.sizes, std::as_bytes(std::span(tensor.values)));
  for (const auto& [name, tensor] : tensors) {
    const Shape& shape = tensor->shape();
    Tensor packed(contiguous(shape.dtype, shape.size, shape.rank));
    copy_elements(tensor->bytes().data(), shape, packed);
    add(name, traits_of(shape.dtype).safetensors_name,
        {shape.size.begin(), shape.size.begin() + shape.rank}, packed.bytes());
  }
  std::string header = entries.dump();
  header.resize((header.size() + 7) / 8 * 8, ' ');
  const std::uint64_t header_bytes = header.size();
  data.insert(0, header).insert(0, reinterpret_cast<const char*>(&header_bytes), 8);
  write_file(path, data);
}

bool was_written_here(const std::filesystem::path& path) {
  try {
    return !std::filesystem::is_symlink(path) && Safetensors(path).mark() == mark_of(path);
  } catch (const InputError&) {
    return false;
  }
}

}  // namespace sdpa
