// A change of the inputs between two calls. It is small enough to leave the caches as they are, and
// large enough that no earlier answer, nor anything kept from Q, K, V or dout, is right any more.
#pragma once

#include <optional>
#include <vector>

#include "bench/problem/inputs.h"
#include "bench/tensor/random.h"
#include "bench/verify/sample.h"

namespace sdpa {

struct Patch {
  Role role = Role::q;
  std::int64_t offset = 0;  // in bytes
  std::vector<std::byte> bytes;
};

struct Variation {
  RowIndex row;  // is new in Q and dout; in a backward pass alone, in dout only
  // Is new in K and V, and takes most of that row's weight. All rows of its key head change with
  // it.
  std::optional<std::int64_t> key;
  std::vector<Patch> patches;
};

// So many key heads also get another last bit in one value, so that none can be recognised whole.
Variation draw_variation(const Case& c, const Tensors& inputs, bool with_key,
                         std::int64_t marked_heads, Draws& draws);

// Each exchanges the patches' bytes with those of the inputs.
void apply(Variation& variation, Tensors& inputs);
void undo(Variation& variation, Tensors& inputs);

}  // namespace sdpa
