#include "bench/results/accuracy.h"

#include <algorithm>
#include <array>

#include "bench/base/enum_table.h"

namespace sdpa {
namespace {

struct Traits {
  Accuracy value;
  std::string_view name;
  double unit_roundoff;
};

// The finest first. tf32 has fp16's precision and a wider range, and int8's errors are relative to
// a value some times larger than most.
constexpr std::array<Traits, 5> kCoarser{{{Accuracy::tf32, "tf32", 0x1p-11},
                                          {Accuracy::fp16, "fp16", 0x1p-11},
                                          {Accuracy::bf16, "bf16", 0x1p-8},
                                          {Accuracy::int8, "int8", 1.0 / 254},
                                          {Accuracy::fp8, "fp8", 0x1p-4}}};

auto find(Accuracy accuracy) { return std::ranges::find(kCoarser, accuracy, &Traits::value); }

}  // namespace

const char* name_of(Accuracy accuracy) {
  return accuracy == Accuracy::exact ? "exact" : find(accuracy)->name.data();
}

Accuracy parse_accuracy(std::string_view text) { return parse_name(text, kCoarser); }

double unit_roundoff(Accuracy accuracy) {
  return accuracy == Accuracy::exact ? 0 : find(accuracy)->unit_roundoff;
}

Accuracy declared_accuracy(const Facts& options, DType dtype) {
  const auto option = options.find(kAccuracyOption);
  if (option == options.end()) return Accuracy::exact;
  const Accuracy accuracy = parse_accuracy(option->second);
  return unit_roundoff(accuracy) > unit_roundoff(dtype) ? accuracy : Accuracy::exact;
}

Accuracy coarser_of(Accuracy first, Accuracy second) {
  if (first == Accuracy::exact) return second;
  return second != Accuracy::exact && find(second) > find(first) ? second : first;
}

std::vector<Accuracy> coarser_than(Accuracy accuracy, DType dtype) {
  std::vector<Accuracy> coarser;
  const auto* first = accuracy == Accuracy::exact ? kCoarser.begin() : find(accuracy) + 1;
  for (const Traits& traits : std::span(first, kCoarser.end())) {
    if (traits.unit_roundoff > unit_roundoff(dtype)) coarser.push_back(traits.value);
  }
  return coarser;
}

}  // namespace sdpa
