#include "bench/problem/mask.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "bench/base/parallel.h"
#include "bench/problem/stored.h"
#include "bench/tensor/random.h"

namespace sdpa {
namespace {

constexpr double kHidden = -std::numeric_limits<double>::infinity();

void show_only(KeyRange keys, std::span<double> terms) {
  std::ranges::fill(terms, kHidden);
  std::ranges::fill(terms.subspan(keys.begin, keys.size()), 0);
}

}  // namespace

MaskSource::MaskSource(const Case& c, std::uint64_t seed)
    : case_(c), seed_(seed), size_(mask_shape_of(c)) {
  if (c.mask == MaskKind::file) stored_ = read_stored(c, Role::mask);
  if (c.mask == MaskKind::mod) values_.emplace(c);
}

KeyRange MaskSource::document(std::int64_t plane, std::int64_t index) const {
  const std::int64_t keys = size_[3];
  const double documents =
      std::min<double>(keys, std::round(1 / case_.mask_density.value_or(0.25)));
  // Rows stand at the end of the keys, or are spread over them where there are more rows.
  const std::int64_t position =
      size_[2] <= keys ? index + keys - size_[2] : index * keys / size_[2];
  Draws draws({seed_, Stream::mask}, plane);
  KeyRange range{0, keys};
  for (std::int64_t cut = 1; cut < documents; ++cut) {
    const auto border = static_cast<std::int64_t>((cut + draws.uniform() - 0.5) * keys / documents);
    if (border > position) return {range.begin, border};
    range.begin = border;
  }
  return range;
}

bool MaskSource::has_one_run() const {
  return case_.mask == MaskKind::document || case_.mask == MaskKind::padding;
}

KeyRange MaskSource::run(std::int64_t plane, std::int64_t index) const {
  if (case_.mask == MaskKind::document) return document(plane, index);
  const std::int64_t keys = size_[3];
  const auto least = static_cast<std::int64_t>(std::ceil(keys * case_.mask_density.value_or(0.5)));
  return {0, Draws({seed_, Stream::mask}, plane).between(least, keys)};
}

void MaskSource::generate(std::int64_t plane, std::int64_t index, std::span<double> terms) const {
  if (has_one_run()) return show_only(run(plane, index), terms);

  const std::int64_t keys = size_[3];
  const std::int64_t row = plane * size_[2] + index;
  std::vector<std::uint16_t> draws(keys);
  const bool additive = case_.mask == MaskKind::additive;
  if (additive) {
    draw_row({seed_, Stream::mask}, row, draws);
    std::ranges::transform(draws, terms.begin(), normal_of);
  } else {
    std::ranges::fill(terms, 0);
  }
  const auto threshold = std::lround(case_.mask_density.value_or(additive ? 1 : 0.5) * 65536);
  draw_row({seed_, Stream::mask_holes}, row, draws);
  const std::array<double, 2> holes{0, kHidden};  // a table, since a branch would be a coin toss
  for (std::int64_t key = 0; key < keys; ++key) terms[key] += holes[draws[key] >= threshold];
}

void MaskSource::lay_pattern(std::int64_t index, std::span<double> terms) const {
  const std::int64_t middle = size_[2] / 2;
  if (case_.mask_pattern == MaskPattern::empty_rows && index >= middle) {
    std::ranges::fill(terms, kHidden);
  } else if (case_.mask_pattern == MaskPattern::lowest_row && index == middle) {
    std::ranges::fill(terms, lowest_value(mask_dtype_of(case_)));
  } else if (case_.mask_pattern == MaskPattern::hidden_prefix) {
    std::ranges::fill(terms.first(terms.size() * 3 / 4), kHidden);
  }
}

void MaskSource::row(std::int64_t b, std::int64_t h, std::int64_t index,
                     std::span<double> terms) const {
  if (case_.mask == MaskKind::file) return load_terms(stored_, b, h, index, 0, terms);
  generate(b * size_[1] + h, index, terms);
  lay_pattern(index, terms);
}

KeySet MaskSource::shown(std::int64_t b, std::int64_t h, std::int64_t index) {
  const std::int64_t plane = b * size_[1] + h;
  if (values_) return values_->row(plane * size_[2] + index);
  if (has_one_run() && case_.mask_pattern == MaskPattern::none && size_[3] > 1)
    return KeySet(run(plane, index));
  // A case's own lowest value hides a pair in a wider mask too.
  const DType dtype = mask_dtype_of(case_);
  const DType own = output_dtype_of(case_);
  const double hidden =
      std::max(lowest_value(dtype == DType::boolean ? own : dtype), lowest_value(own));
  std::vector<double> terms(size_[3]);
  row(b, h, index, terms);
  const KeySet places = places_above(terms, hidden);
  return size_[3] > 1 ? places : KeySet(KeyRange{0, places.size() * case_.seq_kv});
}

void MaskSource::fill(Tensor& mask) {
  const Shape& shape = mask.shape();
  if (values_) {
    std::ranges::fill(mask.bytes(), std::byte{0});
    for (std::int64_t i = 0; i < shape.rows(); ++i) {
      const KeySet keys = intersection_of(values_->row(i), KeySet(KeyRange{0, size_[3]}));
      for (const KeyRange range : keys.ranges())
        std::fill_n(mask.bytes().data() + shape.offset(i) + range.begin, range.size(),
                    std::byte{1});
    }
    return;
  }
  if (case_.mask == MaskKind::file) {
    return copy_elements(stored_.bytes().data(), stored_.shape(), mask);
  }
  parallel_for(shape.rows(), 5.0 * size_[3], [&](std::int64_t begin, std::int64_t end) {
    std::vector<double> terms(size_[3]);
    for (std::int64_t i = begin; i < end; ++i) {
      row(i / size_[2] / size_[1], i / size_[2] % size_[1], i % size_[2], terms);
      if (shape.dtype == DType::boolean) {
        for (double& term : terms) term = term == 0;
      }
      store(shape.dtype, terms.data(), size_[3], mask.bytes().data() + shape.offset(i));
    }
  });
}

void load_terms(const Tensor& mask, std::int64_t b, std::int64_t h, std::int64_t row,
                std::int64_t first, std::span<double> terms) {
  const DType dtype = mask.shape().dtype;
  if (mask.shape().size[3] == 1) {
    std::ranges::fill(terms, load(dtype, mask.row(b, h, row)));
  } else {
    load(dtype, mask.row(b, h, row) + first * size_of(dtype), std::ssize(terms), terms.data());
  }
  if (dtype != DType::boolean) return;
  const std::array<double, 2> term_of{kHidden, 0};
  for (double& term : terms) term = term_of[term != 0];
}

std::vector<double> mask_terms(const Tensor& mask, std::int64_t b, std::int64_t h, std::int64_t row,
                               const KeySet& keys) {
  std::vector<double> terms(keys.size());
  std::span<double> rest = terms;
  for (const KeyRange range : keys.ranges()) {
    load_terms(mask, b, h, row, range.begin, rest.first(range.size()));
    rest = rest.subspan(range.size());
  }
  return terms;
}

// Without a branch for each term, which a random mask would make a coin toss.
KeySet places_above(std::span<const double> terms, double hidden) {
  std::vector<std::int64_t> edges(terms.size() + 1);
  std::size_t count = 0;
  for (std::int64_t place = 0; place < std::ssize(terms); ++place) {
    edges[count] = place;
    count += (count % 2 == 0) != (terms[place] <= hidden) ? 1 : 0;
  }
  edges[count] = std::ssize(terms);
  KeySet places;
  for (std::size_t i = 0; i < count; i += 2) places.append({edges[i], edges[i + 1]});
  return places;
}

}  // namespace sdpa
