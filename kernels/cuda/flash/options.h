// The backend's options, which exist for tuning and for tests.
#pragma once

#include <string>
#include <string_view>

#include "kernels/cuda/flash/shapes.h"

namespace sdpa::kernels::cuda::hopper {

inline constexpr std::string_view kAuto = "auto";
inline constexpr std::string_view kMma = "mma";      // the mma.sync kernels
inline constexpr std::string_view kWgmma = "wgmma";  // the best Hopper variant, whatever the size

enum class Schedule {
  automatic,
  strided,  // block b has tiles b, b + blocks, ...
  drawn,    // a block draws its next tile from a counter
  paired,   // strided, in clusters of two that share each load of K and V
};

struct Options {
  std::string forward{kAuto};  // one of the three above, or a variant's name
  std::string backward{kAuto};
  Schedule schedule = Schedule::automatic;
  int l2_percent = 25;  // how much of L2 a section of heads may fill
  int shares = 0;       // for the backward pass, as far as they divide a group; 0 chooses
};

std::string name_of(const ForwardShape& shape);
std::string name_of(const BackwardShape& shape);
std::string name_of(Schedule schedule);

// The variants' names, with spaces between them.
std::string forward_names();
std::string backward_names();

// Throws a Refusal that lists the valid values.
Options read_options(const char* (*option)(const char* key));

}  // namespace sdpa::kernels::cuda::hopper
