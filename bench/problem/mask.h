// The values of a case's mask, a row at a time, so that counting needs no room for all of it.
#pragma once

#include <optional>
#include <span>

#include "bench/problem/mask_values.h"
#include "bench/tensor/tensor.h"

namespace sdpa {

class MaskSource {
 public:
  MaskSource(const Case& c, std::uint64_t seed);

  // The keys that a row shows, by its indices in the mask's own shape. The lowest value of an
  // additive mask hides a key too.
  KeySet shown(std::int64_t b, std::int64_t h, std::int64_t index);

  void fill(Tensor& mask);

 private:
  // As terms to add: hidden is −∞.
  void row(std::int64_t b, std::int64_t h, std::int64_t index, std::span<double> terms) const;
  void generate(std::int64_t plane, std::int64_t index, std::span<double> terms) const;
  bool has_one_run() const;
  KeyRange run(std::int64_t plane, std::int64_t index) const;
  KeyRange document(std::int64_t plane, std::int64_t index) const;
  void lay_pattern(std::int64_t index, std::span<double> terms) const;

  const Case& case_;
  std::uint64_t seed_;
  Extents size_;
  Tensor stored_;
  std::optional<MaskValues> values_;
};

// One row of a mask tensor, from key `first` on, as terms to add.
void load_terms(const Tensor& mask, std::int64_t b, std::int64_t h, std::int64_t row,
                std::int64_t first, std::span<double> terms);
// The same for any keys.
std::vector<double> mask_terms(const Tensor& mask, std::int64_t b, std::int64_t h, std::int64_t row,
                               const KeySet& keys);

// The places of the terms that are above `hidden`, or are NaN.
KeySet places_above(std::span<const double> terms, double hidden);

}  // namespace sdpa
