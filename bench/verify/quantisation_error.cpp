#include "bench/verify/quantisation_error.h"

#include <cmath>

#include "bench/verify/cache.h"

namespace sdpa {

double quantisation_error(const Case& c, std::uint64_t seed, const ReferenceRows& out, int cache) {
  Reference before = cached_reference(cache, Checked::unquantised, Accuracy::exact, [&] {
    return compute_reference(unquantised(c), make_unquantised_inputs(c, seed),
                             groups_of(c, out.index));
  });
  const std::vector<double>& values = before[Role::out].values;
  const double magnitude = magnitudes_of(c).v;
  double errors = 0;
  double squares = 0;
  for (std::size_t i = 0; i < out.values.size(); ++i) {
    const double wanted = magnitude * values.at(i);
    if (std::isnan(wanted)) continue;  // the row of a NaN query
    errors += std::pow(out.values[i] - wanted, 2);
    squares += wanted * wanted;
  }
  return errors == 0 ? 0 : std::sqrt(errors / squares);
}

}  // namespace sdpa
