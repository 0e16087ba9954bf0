// The tensors of a case.
#pragma once

#include <sdpa_bench/backend.h>

#include <map>
#include <string_view>

#include "bench/problem/case.h"
#include "bench/tensor/safetensors.h"
#include "bench/tensor/tensor.h"

namespace sdpa {

enum class Role : std::uint8_t {
  q = SDPA_ROLE_Q,
  k = SDPA_ROLE_K,
  v = SDPA_ROLE_V,
  mask = SDPA_ROLE_MASK,
  out = SDPA_ROLE_OUT,
  lse = SDPA_ROLE_LSE,
  sinks = SDPA_ROLE_SINKS,
  lengths = SDPA_ROLE_LENGTHS,
  page_table = SDPA_ROLE_PAGE_TABLE,
  grad_out = SDPA_ROLE_GRAD_OUT,
  grad_q = SDPA_ROLE_GRAD_Q,
  grad_k = SDPA_ROLE_GRAD_K,
  grad_v = SDPA_ROLE_GRAD_V
};

// As in safetensors files and messages: "q", "out", "dq".
std::string_view name_of(Role role);
bool is_output(Role role);

inline constexpr std::array kGradients{Role::grad_q, Role::grad_k, Role::grad_v};
inline bool is_key_gradient(Role role) { return role == Role::grad_k || role == Role::grad_v; }
inline bool is_gradient(Role role) { return role == Role::grad_q || is_key_gradient(role); }

using Shapes = std::map<Role, Shape>;
using Tensors = std::map<Role, Tensor>;

Tensors make_inputs(const Case& c, std::uint64_t seed);

// Whether V is the first dims of K, as in absorbed latent attention, whose kernels read only K.
bool has_latent_values(const Case& c);
// Makes them so. The dims before `from_v` take K's values, and the others V's.
void share_latent_values(Tensors& inputs, std::int64_t from_v);

// Draws every input afresh: normal values, the mask, the sinks and the page table.
void draw_inputs(const Case& c, Tensors& inputs, std::uint64_t seed);

// The offset in bytes of a key's row in K or V, paged or not.
std::int64_t key_offset(const Case& c, const Tensors& inputs, Role role, std::int64_t b,
                        std::int64_t kv_head, std::int64_t key);

// The name under which a file holds q, k, v or mask. Empty where it has none.
std::string stored_name(const Safetensors& file, Role role);
Tensor read_stored(const Case& c, Role role);

}  // namespace sdpa
