// Change points of a noisy sequence: the level and sloping stretches that explain it most cheaply.
#pragma once

#include <cstddef>
#include <span>
#include <vector>

namespace sdpa {

struct ChangePoint {
  std::size_t first = 0;  // the last value before it
  std::size_t last = 0;   // the first value with all of it
  double size = 0;
  bool is_gradual = false;
};

// A shorter sequence has no change points.
inline constexpr std::size_t kFewestValues = 6;

// The standard deviation of the noise, from neighbours' differences, so that changes do not count.
double noise_deviation(std::span<const double> logs);

// In order. `chance` is that of finding any in noise alone. A level counts once it has lasted for
// three values; one or two that stand out are passed over.
std::vector<ChangePoint> change_points_of(std::span<const double> logs, double chance);

}  // namespace sdpa
