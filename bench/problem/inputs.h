// The tensors of a case.
#pragma once

#include "bench/problem/layout.h"
#include "bench/problem/quantised.h"

namespace sdpa {

Tensors make_inputs(const Case& c, std::uint64_t seed);
// What those were quantised from, before they were multiplied by `magnitudes_of(c)`.
Tensors make_unquantised_inputs(const Case& c, std::uint64_t seed);
Magnitudes magnitudes_of(const Case& c);
// All poison.
Tensors blank_inputs(const Case& c);

// Makes V the first dims of K. The dims before `from_v` take K's values, and the others V's.
void share_latent_values(Tensors& inputs, std::int64_t from_v);

// Whether a file's mask hides all of a row with a large finite value, as models hide padding. The
// row's scores are lost in rounding, so its dout is zero, as in a model. Otherwise their error
// would excuse any dK and dV.
bool is_padding_row(const Case& c, const Tensors& inputs, std::int64_t b, std::int64_t h,
                    std::int64_t row);

// Draws every input of an unquantised case afresh: normal values, the mask, the sinks, the page
// table and the indices.
void draw_inputs(const Case& c, Tensors& inputs, std::uint64_t seed);

}  // namespace sdpa
