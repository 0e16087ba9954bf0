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

// Each changes alone at times, so that watching some of them does not tell when the others change.
// Before a backward pass alone none does, and dout changes whenever there is one.
struct Renewed {
  bool q = true;
  bool k = true;
  bool v = true;
};

struct Variation {
  RowIndex row;  // whose outputs change most
  // Has a large share in that row. All rows of its key head change with it.
  std::optional<std::int64_t> key;
  std::vector<Patch> patches;
};

// So many key heads also get another last bit in one value or scale, so that none can be recognised
// whole.
Variation draw_variation(const Case& c, const Tensors& inputs, Renewed renewed,
                         std::int64_t marked_heads, Draws& draws);

// Each exchanges the patches' bytes with those of the inputs.
void apply(Variation& variation, Tensors& inputs);
void undo(Variation& variation, Tensors& inputs);

}  // namespace sdpa
