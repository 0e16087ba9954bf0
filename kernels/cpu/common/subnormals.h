// Probabilities below 1e-38 add nothing, and Intel's cores take a hundred cycles to make each.
#pragma once

#ifdef __x86_64__
#include <xmmintrin.h>
#endif

namespace sdpa::kernels::cpu {

// Calls body() with such results flushed to zero on this thread.
template <class Body>
void without_subnormals(const Body& body) {
#ifdef __x86_64__
  const unsigned saved = _mm_getcsr();
  _mm_setcsr(saved | _MM_FLUSH_ZERO_ON);
  body();
  _mm_setcsr(saved);
#else
  body();
#endif
}

}  // namespace sdpa::kernels::cpu
