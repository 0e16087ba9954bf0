#include "bench/problem/simplified.h"

#include <algorithm>

#include "bench/problem/topk.h"

namespace sdpa {
namespace {

template <class Holds>
bool in_all_entries(const Case& c, Holds holds) {
  return c.lengths.empty() ? holds(Lengths{c.seq_q, c.seq_kv})
                           : std::ranges::all_of(c.lengths, holds);
}

// What is dropped has no effect on the shorter entries of the second check either.
void drop_idle_rules(Case& c) {
  // One more than the last row's diagonal.
  const std::int64_t reach = c.causal == Causal::top_left ? c.seq_q : c.seq_kv;
  if (c.window >= reach) c.window = 0;
  if (c.window_left >= reach - 1) c.window_left.reset();
  if (c.window_right >= c.seq_q - 1) c.window_right.reset();
  // A chunk leaves nothing to a row whose diagonal is before the first key.
  const auto has_no_such_row = [](Lengths l) { return l.seq_q <= l.seq_kv; };
  if (c.attention_chunk >= reach &&
      (c.causal != Causal::none || in_all_entries(c, has_no_such_row)))
    c.attention_chunk = 0;
  if (!topk_hides_keys(c)) c.topk = 0, c.topk_block = 1;
}

}  // namespace

Case simplified(Case c) {
  if (c.causal != Causal::none) {
    if (c.window_left) c.window = sides_of(c).left + 1;
    c.window_left = c.window_right = std::nullopt;
  }
  if (c.prefix >= c.seq_kv) {
    c.window = c.attention_chunk = 0;
    c.window_left = c.window_right = std::nullopt;
    if (!c.alibi || c.causal == Causal::bottom_right) c.causal = Causal::none;
  }
  drop_idle_rules(c);
  if (c.causal == Causal::bottom_right) {
    if (c.seq_q == 1 && c.window == 0 && c.attention_chunk == 0) {
      c.causal = Causal::none;
    } else if (in_all_entries(c, [](Lengths l) { return l.seq_q == l.seq_kv; })) {
      c.causal = Causal::top_left;
    }
  }
  // The entries of a ragged batch get other diagonals in the second check.
  if (!has_band(c) || (c.lengths.size() < 2 && !prefix_adds_keys(c))) c.prefix = 0;
  return c;
}

}  // namespace sdpa
