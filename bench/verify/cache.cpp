#include "bench/verify/cache.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <system_error>

namespace sdpa {
namespace {

// The file is sparse, so a slot costs only what it holds.
constexpr off_t kSlotBytes = off_t{1} << 40;

// Screens take the first slots, one for each of the ABI's role numbers.
constexpr off_t kFirstReferenceSlot = 64;

struct Part {
  Role role{};
  std::size_t rows = 0;  // 0: unused
  std::size_t values = 0;
};
// Written last, so that a worker that dies while writing leaves the slot empty.
using Header = std::array<Part, kFirstReferenceSlot>;

// `move` is pread or pwrite, which move at most 2 GiB at a time.
template <class Move, class Byte>
bool move_bytes(Move move, int file, off_t offset, std::span<Byte> bytes) {
  while (!bytes.empty()) {
    const ssize_t count = move(file, bytes.data(), bytes.size(), offset);
    if (count <= 0) return false;
    bytes = bytes.subspan(count);
    offset += count;
  }
  return true;
}

template <class Move>
bool move_rows(Move move, int file, off_t offset, Reference& reference) {
  const auto move_all = [&](auto& items) {
    const auto bytes = std::as_writable_bytes(std::span(items));
    const bool whole = move_bytes(move, file, offset, bytes);
    offset += std::ssize(bytes);
    return whole;
  };
  for (auto& [role, rows] : reference) {
    if (!move_all(rows.index) || !move_all(rows.values) || !move_all(rows.limits) ||
        !move_all(rows.honest))
      return false;
  }
  return true;
}

}  // namespace

void clear_references(int file) {
  if (ftruncate(file, 0) == 0) return;
  throw std::system_error(errno, std::generic_category(), "cannot clear the references");
}

// The first byte says whether the rest is whole.
void store_screen(int file, Role role, const Tensor& output) {
  const off_t start = static_cast<off_t>(role) * kSlotBytes;
  const auto mark = [&](char whole) { return pwrite(file, &whole, 1, start) == 1; };
  if (mark(0) && move_bytes(pwrite, file, start + 1, output.bytes())) mark(1);
}

void clear_screens(int file) {
  if (fallocate(file, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0,
                kFirstReferenceSlot * kSlotBytes) != 0)
    clear_references(file);
}

std::optional<Tensor> load_screen(int file, Role role, const Shape& shape) {
  const off_t start = static_cast<off_t>(role) * kSlotBytes;
  char whole = 0;
  if (pread(file, &whole, 1, start) != 1 || whole == 0) return std::nullopt;
  Tensor output(shape);
  if (!move_bytes(pread, file, start + 1, output.bytes())) return std::nullopt;
  return output;
}

Reference cached_reference(int file, Checked inputs, Accuracy accuracy,
                           const std::function<Reference()>& compute) {
  const off_t start =
      (kFirstReferenceSlot + 3 * static_cast<off_t>(accuracy) + static_cast<off_t>(inputs)) *
      kSlotBytes;
  const off_t body = start + static_cast<off_t>(sizeof(Header));
  Header header;
  Reference reference;
  if (pread(file, &header, sizeof header, start) == sizeof header) {
    for (const auto& [role, rows, values] : header) {
      if (rows == 0) continue;
      reference[role] = {std::vector<RowIndex>(rows), std::vector<double>(values),
                         std::vector<double>(rows), std::vector<double>(rows)};
    }
    if (!reference.empty() && move_rows(pread, file, body, reference)) return reference;
  }
  reference = compute();
  header = {};
  std::ranges::transform(reference, header.begin(), [](const auto& part) {
    return Part{part.first, part.second.index.size(), part.second.values.size()};
  });
  if (move_rows(pwrite, file, body, reference)) {
    [[maybe_unused]] const auto written = pwrite(file, &header, sizeof header, start);
  }
  return reference;
}

}  // namespace sdpa
