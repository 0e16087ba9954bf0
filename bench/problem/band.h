// Which keys a row may see by its position alone, before any mask or top-k choice.
#pragma once

#include "bench/problem/case.h"
#include "bench/problem/key_set.h"

namespace sdpa {

// It may lie outside the keys.
std::int64_t diagonal_of(const Case& c, std::int64_t b, std::int64_t row);

// Whether causality, a window or a chunk is set.
bool has_band(const Case& c);

// How many keys on each side of its diagonal causality and the windows leave a row.
struct Sides {
  static constexpr std::int64_t kUnbounded = 4 * kMaxSize;
  std::int64_t left = kUnbounded;
  std::int64_t right = kUnbounded;
};
Sides sides_of(const Case& c);

// What those, the chunk and the lengths leave a row. Both ends grow with the row.
KeyRange band_of(const Case& c, std::int64_t b, std::int64_t row);
// No row's band has more keys.
std::int64_t widest_band(const Case& c);

// The row whose diagonal begins the last chunk that has both rows and keys. It may be negative.
std::int64_t last_chunk_row(const Case& c, std::int64_t b);

KeyRange prefix_of(const Case& c, std::int64_t b);

// Whether some row sees a key for no other reason.
bool prefix_adds_keys(const Case& c);

// The prefix and the band.
KeySet keys_of(const Case& c, std::int64_t b, std::int64_t row);

// No row sees more keys, whatever its top-k choice.
std::int64_t most_keys(const Case& c);

}  // namespace sdpa
