#include "kernels/cpu/flash/mask_survey.h"

#include <cstring>

namespace sdpa::kernels::cpu {
namespace {

constexpr std::uint8_t kVisible = 1, kNonzero = 2, kMixed = kVisible | kNonzero;

using Bytes = std::uint8_t __attribute__((vector_size(16)));
using Words = std::uint32_t __attribute__((vector_size(16)));

bool has_bit(Bytes bytes) {
  std::uint64_t halves[2];
  std::memcpy(halves, &bytes, sizeof halves);
  return (halves[0] | halves[1]) != 0;
}

// Four bytes of a mask that hide their keys.
std::uint32_t hiding_word(DType dtype) {
  static_assert(
      DTypeSet{DType::boolean, DType::fp32, DType::fp16, DType::bf16}.includes(kMaskDTypes));
  if (dtype == DType::fp32) return 0xff800000;
  if (dtype == DType::fp16) return 0xfc00fc00;
  return dtype == DType::bf16 ? 0xff80ff80 : 0;
}

// Rows of a mask that are `step` bytes apart.
struct Strip {
  const char* first;
  std::ptrdiff_t step;
  int rows;
};

// A patch without structure shows it in its first row, and the others are not read.
template <int kSize>
std::uint8_t mark_patch(Strip strip, int key, Bytes hiding) {
  constexpr int kRowsAtOnce = 5;
  Bytes visible{}, nonzero{};
  const char* row = strip.first + std::ptrdiff_t{key} * kSize;
  for (int i = 0; i < strip.rows; ++i, row += strip.step) {
#pragma GCC unroll 16
    for (std::size_t at = 0; at < MaskSurvey::kKeys * kSize; at += sizeof(Bytes)) {
      Bytes bytes;
      std::memcpy(&bytes, row + at, sizeof bytes);
      visible |= bytes ^ hiding;
      nonzero |= kSize == 1 ? reinterpret_cast<Bytes>(bytes == 0) : bytes;
    }
    if (i % kRowsAtOnce == 0 && has_bit(visible) && has_bit(nonzero)) return kMixed;
  }
  return (has_bit(visible) ? kVisible : 0) | (has_bit(nonzero) ? kNonzero : 0);
}

}  // namespace

MaskSurvey::MaskSurvey(const Problem& problem)
    : problem_(problem),
      entries_(problem.mask.stride[0] != 0 ? problem.batch : 1),
      kv_heads_(problem.mask.stride[1] != 0 ? problem.kv_heads : 1),
      strips_(divide_up(problem.seq_q, kQueries)),
      patches_(divide_up(problem.seq_kv, kKeys)),
      marks_(parts() * patches_) {}

void MaskSurvey::take(std::int64_t part) {
  const Problem& p = problem_;
  const auto b = static_cast<int>(part / strips_ / kv_heads_);
  const auto kv_head = static_cast<int>(part / strips_ % kv_heads_);
  const auto first = static_cast<int>(part % strips_) * kQueries;
  const bool has_many_bands = p.host_lengths != nullptr && entries_ < p.batch;
  const Band band = has_many_bands ? Band{p.seq_q, p.seq_kv} : p.host_band(b);
  const int rows = std::min(kQueries, band.seq_q - first);
  if (rows <= 0) return;
  const KeyRange keys = hull_of(band, first, first + rows - 1);
  const int band_begin = band.keys(first).begin;
  const int size = size_of(p.mask.dtype);
  const auto mark = size == 1 ? mark_patch<1> : (size == 2 ? mark_patch<2> : mark_patch<4>);
  const auto hiding = reinterpret_cast<Bytes>(Words{} + hiding_word(p.mask.dtype));
  std::uint8_t* const marks = &marks_[part * patches_];
  for (int member = 0; member < (p.mask.stride[1] != 0 ? p.group() : 1); ++member) {
    const std::int64_t offset = p.mask.offset(b, kv_head * p.group() + member, first);
    const Strip strip{static_cast<const char*>(p.mask.data) + offset * size,
                      p.mask.stride[2] * size, rows};
    for (int key = keys.begin / kKeys * kKeys; key < keys.end; key += kKeys) {
      if (key >= band.prefix_end() && key + kKeys <= band_begin) continue;
      // The last patch reaches back into the one before it, which can only add to its mark.
      const std::uint8_t found = mark(strip, std::min(key, p.seq_kv - kKeys), hiding);
      marks[key / kKeys] = member == 0 ? found : marks[key / kKeys] | found;
    }
  }
}

MaskSurvey::Area MaskSurvey::look(const Task& task, int first, int last, KeyRange keys) const {
  const std::int64_t head =
      (entries_ > 1 ? std::int64_t{task.b} * kv_heads_ : 0) + (kv_heads_ > 1 ? task.kv_head : 0);
  const std::uint8_t* const marks = &marks_[head * strips_ * patches_];
  Area area{{keys.end, keys.begin}, true};
  std::uint8_t since_visible = 0;
  for (int key = keys.begin / kKeys * kKeys; key < keys.end; key += kKeys) {
    std::uint8_t mark = 0;
    for (std::int64_t strip = first / kQueries; strip <= last / kQueries; ++strip) {
      mark |= marks[strip * patches_ + key / kKeys];
    }
    if ((mark & kVisible) != 0) {
      area.keys = {std::min(area.keys.begin, std::max(key, keys.begin)),
                   std::min(key + kKeys, keys.end)};
    }
    if (area.keys.begin < area.keys.end) since_visible |= mark;
    if ((mark & kVisible) != 0) area.is_clear = (since_visible & kNonzero) == 0;
  }
  return area;
}

bool MaskSurvey::copy_pays() const {
  // A reader transposes a whole tile for the sake of one patch.
  constexpr double kSpread = 3;
  const double readers = 1.0 * problem_.batch * problem_.kv_heads / entries_ / kv_heads_;
  const auto in_band = std::ssize(marks_) - std::ranges::count(marks_, 0);
  return kSpread * readers * std::ranges::count(marks_, kMixed) >= in_band;
}

}  // namespace sdpa::kernels::cpu
