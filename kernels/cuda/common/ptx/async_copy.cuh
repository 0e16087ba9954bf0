// cp.async: copies from global to shared memory that pass no register.
#pragma once

#include "kernels/cuda/common/basics.cuh"

namespace sdpa::kernels::cuda {

// Copies 16 bytes or, unless `present`, writes zeros and reads nothing. Both addresses are aligned.
SDPA_DEVICE void copy_async(std::uint32_t to, const void* from, bool present = true) {
  asm volatile("cp.async.cg.shared.global.L2::128B [%0], [%1], 16, %2;" ::"r"(to),
               "l"(__cvta_generic_to_global(from)), "r"(present ? 16 : 0)
               : "memory");
}

// The same for 4 bytes.
SDPA_DEVICE void copy_word_async(std::uint32_t to, const void* from, bool present) {
  asm volatile("cp.async.ca.shared.global [%0], [%1], 4, %2;" ::"r"(to),
               "l"(__cvta_generic_to_global(from)), "r"(present ? 4 : 0)
               : "memory");
}

// Makes a group, which may be empty, of this thread's copies since the last one.
SDPA_DEVICE void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }

// Waits for all but the thread's newest `Pending` groups. Other threads also need a barrier.
template <int Pending>
SDPA_DEVICE void await_copies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(Pending) : "memory");
}

}  // namespace sdpa::kernels::cuda
