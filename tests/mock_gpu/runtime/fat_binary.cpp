#include "tests/mock_gpu/runtime/fat_binary.h"

#include <lz4.h>
#include <zstd.h>

#include <algorithm>
#include <cstdint>
#include <stdexcept>
#include <vector>

namespace mock {
namespace {

struct Header {
  std::uint32_t magic;
  std::uint16_t version, header_bytes;
  std::uint64_t bytes;  // of the images that follow
};

struct Image {
  static constexpr std::uint16_t kPtx = 1, kMachineCode = 2;
  static constexpr std::uint64_t kLz4 = 0x2000, kZstd = 0x8000;

  std::uint16_t kind, version;
  std::uint32_t header_bytes;
  std::uint64_t bytes;
  std::uint32_t compressed_bytes, options_offset, code_version;
  int capability;
  std::uint32_t name_offset, name_bytes;
  std::uint64_t flags, unused, whole_bytes;

  const char* contents() const { return reinterpret_cast<const char*>(this) + header_bytes; }
};

std::vector<const Image*> images_of(const void* fat_binary) {
  const auto& header = *static_cast<const Header*>(fat_binary);
  if (header.magic != 0xba55ed50) throw std::runtime_error("this is no fat binary");
  const char* first = static_cast<const char*>(fat_binary) + header.header_bytes;
  std::vector<const Image*> images;
  for (const char* at = first; at < first + header.bytes;) {
    const Image* image = images.emplace_back(reinterpret_cast<const Image*>(at));
    at = image->contents() + image->bytes;
  }
  return images;
}

// CUDA 12 compresses with LZ4, and 13 with Zstandard.
std::string text_of(const Image& image) {
  if ((image.flags & (Image::kLz4 | Image::kZstd)) == 0) return image.contents();
  std::string text(image.whole_bytes, '\0');
  const std::size_t size =
      (image.flags & Image::kZstd) != 0
          ? ZSTD_decompress(text.data(), text.size(), image.contents(), image.compressed_bytes)
          : LZ4_decompress_safe(image.contents(), text.data(), image.compressed_bytes, text.size());
  if (size != text.size()) throw std::runtime_error("the fat binary's PTX cannot be decompressed");
  return text;
}

}  // namespace

bool has_machine_code(const void* fat_binary, int capability) {
  return std::ranges::any_of(images_of(fat_binary), [&](const Image* image) {
    return image->kind == Image::kMachineCode && image->capability / 10 == capability / 10 &&
           image->capability <= capability;
  });
}

std::optional<std::string> ptx_of(const void* fat_binary, int capability) {
  std::vector<const Image*> images = images_of(fat_binary);
  std::erase_if(images, [&](const Image* image) {
    return image->kind != Image::kPtx || image->capability > capability;
  });
  if (images.empty()) return std::nullopt;
  return text_of(*std::ranges::max(images, {}, &Image::capability));
}

}  // namespace mock
