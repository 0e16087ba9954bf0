#include "bench/config/random_case.h"

#include "bench/tensor/random.h"

namespace sdpa {
namespace {

template <class T>
T pick(Draws& draws, std::initializer_list<T> values) {
  return values.begin()[draws.between(0, std::ssize(values) - 1)];
}

// Often one off a tile's size.
std::int64_t random_length(Draws& draws) {
  if (draws.chance(0.15)) return draws.between(1, 4);
  if (draws.chance(0.4)) return pick(draws, {16, 32, 64, 128, 256}) + draws.between(-1, 1);
  return draws.between(1, 200);
}

void add_variants(Draws& draws, Case& c) {
  const auto side = [&] { return draws.chance(0.15) ? 0 : random_length(draws) / 2; };
  if (draws.chance(0.3)) c.window_left = side();
  if (draws.chance(0.3)) c.window_right = side();
  if (draws.chance(0.25)) c.attention_chunk = random_length(draws);
  if (draws.chance(0.3)) c.prefix = (random_length(draws) + 3) / 4;
  c.alibi = draws.chance(0.3);
  if (!draws.chance(0.25)) return;
  c.topk_block = pick(draws, {1, 1, 3, 8, 16, 64});
  c.topk = c.prefix + c.topk_block + draws.between(0, 2 * c.topk_block + 30);
}

}  // namespace

Case random_case(std::uint64_t seed, std::uint64_t index, bool variants) {
  Draws draws({seed, Stream::cases}, index);
  Case c;
  // Not every floating type: a longer list would give a seed other cases than it has now.
  c.dtype = pick(draws, {DType::bf16, DType::fp16, DType::fp32});
  c.batch = draws.between(1, 3);
  c.kv_heads = draws.between(1, 3);
  c.heads = c.kv_heads * pick(draws, {1, 1, 2, 3, 4});
  c.seq_q = random_length(draws);
  c.seq_kv = draws.chance(0.5) ? c.seq_q : random_length(draws);
  c.head_dim = draws.chance(0.75) ? pick(draws, {16, 32, 40, 64, 80, 128}) : draws.between(1, 100);
  c.head_dim_v = draws.chance(0.8) ? c.head_dim : pick(draws, {1, 8, 24, 33, 64});
  c.causal = pick(draws, {Causal::none, Causal::none, Causal::top_left, Causal::bottom_right});
  if (c.causal != Causal::none && draws.chance(0.25)) c.window = random_length(draws);
  if (draws.chance(0.15)) c.dropout = pick(draws, {0.1, 0.2, 0.5});
  if (draws.chance(0.2)) c.scale = pick(draws, {1.0, 0.01, 0.3, 0.0, -0.2});
  if (draws.chance(0.1)) c.softcap = pick(draws, {2.0, 50.0});
  c.sinks = draws.chance(0.08);
  if (draws.chance(0.35)) {
    c.mask =
        pick(draws, {MaskKind::boolean, MaskKind::additive, MaskKind::padding, MaskKind::document});
    c.mask_pattern = pick(draws, {MaskPattern::none, MaskPattern::none, MaskPattern::none,
                                  MaskPattern::empty_rows, MaskPattern::hidden_prefix});
  }
  c.layout = pick(draws, {Layout::bhsd, Layout::bhsd, Layout::bshd, Layout::strided});
  c.pass = pick(draws, {Pass::forward, Pass::forward, Pass::forward, Pass::backward, Pass::train});
  if (draws.chance(0.1)) c.page_size = pick(draws, {1, 5, 16, 64});
  if (draws.chance(0.12)) {
    c.lengths.push_back({c.seq_q, c.seq_kv});
    while (std::ssize(c.lengths) < c.batch) {
      c.lengths.push_back({draws.between(1, c.seq_q), draws.between(1, c.seq_kv)});
    }
    draws.shuffle(c.lengths);
  }
  if (variants) add_variants(draws, c);
  return c;
}

}  // namespace sdpa
