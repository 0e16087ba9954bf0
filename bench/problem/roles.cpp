#include "bench/problem/roles.h"

#include <algorithm>

#include "bench/base/enum_table.h"

namespace sdpa {
namespace {

enum class Flow : std::uint8_t { input, output, query_gradient, key_gradient };

struct RoleTraits {
  Role value;
  std::string_view name;
  Flow flow;
  DType (*dtype)(const Case&);
  std::string_view pytorch_name;
};

DType as_the_case(const Case& c) { return c.dtype; }

template <DType kDType>
DType always(const Case& /*c*/) {
  return kDType;
}

constexpr auto kRoles = std::to_array<RoleTraits>({
    {Role::q, "q", Flow::input, as_the_case, "query"},
    {Role::k, "k", Flow::input, kv_dtype_of, "key"},
    {Role::v, "v", Flow::input, kv_dtype_of, "value"},
    {Role::mask, "mask", Flow::input, mask_dtype_of, "attn_mask"},
    {Role::out, "out", Flow::output, output_dtype_of},
    {Role::lse, "lse", Flow::output, always<DType::fp32>},
    {Role::sinks, "sinks", Flow::input, always<DType::fp32>},
    {Role::lengths, "lengths", Flow::input, always<DType::int32>},
    {Role::page_table, "page_table", Flow::input, always<DType::int32>},
    {Role::grad_out, "dout", Flow::input, as_the_case},
    {Role::grad_q, "dq", Flow::query_gradient, as_the_case},
    {Role::grad_k, "dk", Flow::key_gradient, as_the_case},
    {Role::grad_v, "dv", Flow::key_gradient, as_the_case},
    {Role::alibi_slopes, "alibi_slopes", Flow::input, always<DType::fp32>},
    {Role::indices, "indices", Flow::input, always<DType::int32>},
    {Role::q_scale, "q_scale", Flow::input, always<DType::fp32>},
    {Role::k_scale, "k_scale", Flow::input, always<DType::fp32>},
    {Role::v_scale, "v_scale", Flow::input, always<DType::fp32>},
});

Flow flow_of(Role role) { return row_for(role, kRoles).flow; }

}  // namespace

std::string_view name_of(Role role) { return row_for(role, kRoles).name; }
std::string_view pytorch_name_of(Role role) { return row_for(role, kRoles).pytorch_name; }

bool is_output(Role role) { return flow_of(role) != Flow::input; }
bool is_gradient(Role role) {
  return flow_of(role) == Flow::query_gradient || is_key_gradient(role);
}
bool is_key_gradient(Role role) { return flow_of(role) == Flow::key_gradient; }

DType dtype_of(const Case& c, Role role) { return row_for(role, kRoles).dtype(c); }

Role scale_role_of(Role operand) {
  if (operand == Role::q) return Role::q_scale;
  return operand == Role::k ? Role::k_scale : Role::v_scale;
}

Role operand_of(Role role) {
  const auto* found = std::ranges::find(kOperands, role, scale_role_of);
  return found == kOperands.end() ? role : *found;
}

}  // namespace sdpa
