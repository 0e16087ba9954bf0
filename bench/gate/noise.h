// How far a time can be trusted beyond the process that measured it. Times are logarithms here.
#pragma once

#include "bench/analysis/rounds.h"

namespace sdpa {

// The squared standard error of an estimate.
struct Noise {
  double variance = 0;
  double freedom = 1;  // the degrees of freedom of the variance

  // A standard deviation that is taken as known.
  static Noise assumed(double deviation);
  // The error that is exceeded, in one direction, with this chance.
  double margin(double chance) const;
};

// Of the sum or difference of two independent estimates.
Noise operator+(const Noise& a, const Noise& b);

// Of the median of all values: what the rounds show, or what the sessions show if that is more.
Noise noise_of(const Sessions& sessions);

}  // namespace sdpa
