// The inputs of the second check. Random inputs hide a lost key in a long row, so these give most
// of a row's weight to the keys at edges, on both sides of each edge.
#pragma once

#include "bench/problem/inputs.h"
#include "bench/results/accuracy.h"

namespace sdpa {

// Whether the case has inputs that a backend may plan on, such as a mask, lengths, indices or a
// scale per head.
bool has_structure(const Case& c);

// The entries change places, and most get shorter. The longest stay, and so does all that a backend
// may have accepted the case for: which entries are square or empty, and whether queries are
// ragged.
Case with_other_lengths(Case c);

// Draws every input afresh, and plants the keys. Rounding to 8 bits would excuse any error in a
// large score, so under such an accuracy they stand out by their values instead.
void plant(const Case& c, Tensors& inputs, std::uint64_t seed, Accuracy accuracy);

// Then the last column of V is all ones, and so is that of every output row that sees a key.
bool has_column_of_ones(const Case& c);

}  // namespace sdpa
