// The instruction sets that the kernels are compiled for, and the choice among them.
#pragma once

#include <span>
#include <string_view>

#include "kernels/cpu/flash/job.h"

namespace sdpa::kernels::cpu {

struct Path {
  const char* name = nullptr;  // as in SDPA_CPU_ISA
  bool (*usable)() = nullptr;
  const Pass* forward = nullptr;
  const Pass* backward = nullptr;
  const Path* unless_bf16 = nullptr;  // set where the passes take bf16 alone

  // Codes are exact in bf16, but not once they have the scales of their blocks.
  const Path& serving(const Problem& p) const {
    const bool is_bf16 = p.out.dtype == DType::bf16 && p.kv_scale != SDPA_KV_SCALE_BLOCK32;
    return unless_bf16 != nullptr && !is_bf16 ? *unless_bf16 : *this;
  }
};

// The path with this name, or the fastest usable one where `name` is empty. Throws a Refusal.
const Path& choose_path(std::string_view name);

// Each is defined by the file of its name in paths/.
namespace portable {
extern const Pass kForward, kBackward;
}
namespace avx2 {
extern const Pass kForward, kBackward;
}
namespace avx512 {
extern const Pass kForward, kBackward;
}
namespace avx512_bf16 {
extern const Pass kForward, kBackward;
}
namespace amx {
extern const Pass kForward;
namespace backward {
extern const Pass kBackward;
}
bool tiles_usable();
}  // namespace amx

}  // namespace sdpa::kernels::cpu
