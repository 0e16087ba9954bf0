#include "bench/problem/band.h"

#include <algorithm>

namespace sdpa {

std::int64_t diagonal_of(const Case& c, std::int64_t b, std::int64_t row) {
  const auto [seq_q, seq_kv] = lengths_of(c, b);
  return c.causal == Causal::top_left ? row : row + seq_kv - seq_q;
}

bool has_band(const Case& c) {
  return c.causal != Causal::none || c.window_left || c.window_right || c.attention_chunk > 0;
}

Sides sides_of(const Case& c) {
  Sides sides{c.window_left.value_or(Sides::kUnbounded),
              c.window_right.value_or(Sides::kUnbounded)};
  if (c.causal == Causal::none) return sides;
  return {c.window > 0 ? std::min(sides.left, c.window - 1) : sides.left, 0};
}

KeyRange band_of(const Case& c, std::int64_t b, std::int64_t row) {
  const std::int64_t diagonal = diagonal_of(c, b, row);
  const auto [left, right] = sides_of(c);
  KeyRange band{diagonal - left, diagonal + right + 1};
  if (c.attention_chunk > 0) {
    if (diagonal < 0) return {};
    const std::int64_t first = diagonal - diagonal % c.attention_chunk;
    band = common_part(band, {first, first + c.attention_chunk});
  }
  const std::int64_t keys = lengths_of(c, b).seq_kv;
  return {std::clamp<std::int64_t>(band.begin, 0, keys),
          std::clamp<std::int64_t>(band.end, 0, keys)};
}

std::int64_t widest_band(const Case& c) {
  const auto [left, right] = sides_of(c);
  return std::min(
      {c.seq_kv, left + right + 1, c.attention_chunk > 0 ? c.attention_chunk : c.seq_kv});
}

std::int64_t last_chunk_row(const Case& c, std::int64_t b) {
  const auto [seq_q, seq_kv] = lengths_of(c, b);
  const std::int64_t last = std::min(diagonal_of(c, b, seq_q), seq_kv) - 1;
  return last / c.attention_chunk * c.attention_chunk - diagonal_of(c, b, 0);
}

KeyRange prefix_of(const Case& c, std::int64_t b) {
  return {0, std::min(c.prefix, lengths_of(c, b).seq_kv)};
}

bool prefix_adds_keys(const Case& c) {
  for (std::int64_t b = 0; b < std::max<std::int64_t>(std::ssize(c.lengths), 1); ++b) {
    const std::int64_t rows = lengths_of(c, b).seq_q;
    const std::int64_t end = prefix_of(c, b).end;
    if (rows > 0 && end > 0 && (band_of(c, b, 0).end < end || band_of(c, b, rows - 1).begin > 0))
      return true;
  }
  return false;
}

KeySet keys_of(const Case& c, std::int64_t b, std::int64_t row) {
  KeySet keys(prefix_of(c, b));
  keys.append(band_of(c, b, row));
  return keys;
}

std::int64_t most_keys(const Case& c) {
  return std::min({c.seq_kv, c.prefix + widest_band(c), c.topk > 0 ? c.topk : c.seq_kv});
}

}  // namespace sdpa
