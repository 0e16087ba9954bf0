// What each tensor of a case is for. All that the harness knows of a role is its row in roles.cpp.
#pragma once

#include <sdpa_bench/backend.h>

#include <array>
#include <map>
#include <string_view>

#include "bench/problem/case.h"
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
  grad_v = SDPA_ROLE_GRAD_V,
  alibi_slopes = SDPA_ROLE_ALIBI_SLOPES,
  indices = SDPA_ROLE_INDICES,
  q_scale = SDPA_ROLE_Q_SCALE,
  k_scale = SDPA_ROLE_K_SCALE,
  v_scale = SDPA_ROLE_V_SCALE
};

inline constexpr std::array kOperands{Role::q, Role::k, Role::v};
inline constexpr std::array kGradients{Role::grad_q, Role::grad_k, Role::grad_v};

// As in safetensors files and messages: "q", "out", "dq".
std::string_view name_of(Role role);
// That of PyTorch's parameter, where it has one.
std::string_view pytorch_name_of(Role role);

bool is_output(Role role);
bool is_gradient(Role role);      // an output of the backward pass
bool is_key_gradient(Role role);  // one of those, with a row for each key

DType dtype_of(const Case& c, Role role);

// The scale of Q, K or V, and the reverse. Any other role is its own operand.
Role scale_role_of(Role operand);
Role operand_of(Role role);

using Shapes = std::map<Role, Shape>;
using Tensors = std::map<Role, Tensor>;

}  // namespace sdpa
