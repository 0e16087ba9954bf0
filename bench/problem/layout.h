// Where a case's tensors lie: compactly on the host, and as the backend is given them.
#pragma once

#include <optional>
#include <vector>

#include "bench/problem/roles.h"

namespace sdpa {

// On the host. Inputs and outputs alike.
Shapes shapes_of(const Case& c);

// Whether V is the first dims of K, as in absorbed latent attention, whose kernels read only K.
bool has_latent_values(const Case& c);

// The offset in bytes of a key's row in K, V or their scales, paged or not.
std::int64_t key_offset(const Case& c, const Tensors& inputs, Role role, std::int64_t b,
                        std::int64_t kv_head, std::int64_t key);
// The same, or that of a row of Q or its scale.
std::int64_t row_offset(const Case& c, const Tensors& inputs, Role role, std::int64_t b,
                        std::int64_t h, std::int64_t row);

// A tensor as the backend sees it. It differs from the host's only to put offsets past 2³¹, and the
// memory in between is never touched.
struct Placement {
  Shape shape;
  // The host's bytes lie in pieces of `piece_bytes`: the first at `first_byte`, and then one every
  // `step_bytes`.
  std::int64_t first_byte = 0;
  std::int64_t piece_bytes = 0;
  std::int64_t step_bytes = 0;

  std::int64_t offset_of(std::int64_t host_offset) const {
    return first_byte + host_offset / piece_bytes * step_bytes + host_offset % piece_bytes;
  }
};

std::map<Role, Placement> placements_of(const Case& c);

// An input with NaN in its unused slots. Empty where the case asks for none in it.
std::optional<Tensor> with_unused_slots(const Case& c, const Tensors& inputs, Role role);
// The same, or the page table with the numbers of a sparse pool. Empty where nothing differs.
std::optional<Tensor> as_placed(const Case& c, const Tensors& inputs, Role role);

}  // namespace sdpa
