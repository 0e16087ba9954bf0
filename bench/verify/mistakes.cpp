#include "bench/verify/mistakes.h"

#include <algorithm>
#include <numbers>

#include "bench/problem/alibi.h"
#include "bench/problem/topk.h"

namespace sdpa {
namespace {

// `change` takes the keys that a row should see, and seq_kv.
Mistake seeing(const char* name, bool possible,
               const std::function<KeyRange(KeyRange, std::int64_t)>& change) {
  return {name, possible, [=](Attempt& a) { a.options.keys = change; }};
}

std::vector<Mistake> mistakes_in_keys(const Case& c) {
  const bool causal = c.causal != Causal::none;
  std::vector<Mistake> mistakes{
      seeing("each row misses the last key that it should see", true,
             [](KeyRange k, std::int64_t) { return KeyRange{k.begin, k.end - 1}; }),
      seeing("each row sees one key past its diagonal", causal,
             [](KeyRange k, std::int64_t) { return KeyRange{k.begin, k.end + 1}; }),
      seeing("the first key is lost", true, [](KeyRange k, std::int64_t) {
        return KeyRange{std::max<std::int64_t>(k.begin, 1), k.end};
      })};
  for (const std::int64_t tile : {64, 128, 32, 16, 256, 512}) {
    const auto before = [=](std::int64_t key) {
      return std::max<std::int64_t>(key, 0) / tile * tile;
    };
    // A tile that holds all keys is lost in the same way as any fault that gives zeros.
    const bool possible = c.seq_kv > tile;
    mistakes.insert(
        mistakes.end(),
        {seeing("the last tile of keys is lost", possible,
                [=](KeyRange k, std::int64_t keys) {
                  return KeyRange{k.begin, std::min(k.end, before(keys - 1))};
                }),
         seeing("the last tile of keys is lost", possible && !c.lengths.empty(),
                [=](KeyRange k, std::int64_t keys) {
                  return KeyRange{k.begin, std::min(k.end, before(keys))};
                }),
         seeing("the tile of keys on the diagonal is lost", possible && causal,
                [=](KeyRange k, std::int64_t) { return KeyRange{k.begin, before(k.end - 1)}; }),
         seeing(
             "the tile of keys on the diagonal is not masked", causal,
             [=](KeyRange k, std::int64_t) { return KeyRange{k.begin, before(k.end + tile - 1)}; }),
         seeing("the first tile of keys is lost", possible, [=](KeyRange k, std::int64_t) {
           return KeyRange{before(k.begin) + tile, k.end};
         })});
  }
  return mistakes;
}

std::function<void(Attempt&)> reading(Role role, const std::function<void(Tensor&)>& misread) {
  return [=](Attempt& a) {
    a.misread = [=](Tensors& inputs) { misread(inputs.at(role)); };
    a.misread_roles = {role};
  };
}

void put_in_order(Tensor& page_table) {
  for (std::int64_t page = 0; page < page_table.shape().rows(); ++page)
    store(DType::int32, page, page_table.bytes().data() + page_table.shape().offset(page));
}

// Each part of so many bytes takes the place of the one before it, or of the one after.
std::function<void(Tensor&)> rotation(std::int64_t bytes, bool forward) {
  return [=](Tensor& tensor) {
    const std::span<std::byte> all = tensor.bytes();
    std::ranges::rotate(all, forward ? all.begin() + bytes : all.end() - bytes);
  };
}

std::vector<Mistake> mistakes_in_rules(const Case& c) {
  const bool causal = c.causal != Causal::none;
  const bool left = c.window_left.has_value();
  const bool right = c.window_right && !causal;
  const bool chunk = c.attention_chunk > 0;
  const auto widen = [](std::optional<std::int64_t> Case::* side, std::int64_t by) {
    return [=](Attempt& a) { a.c.*side = (a.c.*side).value() + by; };
  };
  const auto move_chunk = [size = c.attention_chunk](std::int64_t KeyRange::* edge, int by) {
    return [=](KeyRange k, std::int64_t) {
      if (k.*edge % size == 0) k.*edge += by;
      return k;
    };
  };
  const auto diagonal_at_top = [shift = c.seq_kv - c.seq_q](KeyRange k, std::int64_t) {
    return KeyRange{k.begin - shift, k.end - shift};
  };
  return {
      {"window_left is ignored", left, [](Attempt& a) { a.c.window_left.reset(); }},
      {"window_left is one key too wide", left, widen(&Case::window_left, 1)},
      {"window_left is one key too narrow", c.window_left > 0, widen(&Case::window_left, -1)},
      {"window_right is ignored", right, [](Attempt& a) { a.c.window_right.reset(); }},
      {"window_right is one key too wide", right, widen(&Case::window_right, 1)},
      {"window_right is one key too narrow", right, widen(&Case::window_right, -1)},
      {"both sides of the window are ignored", left && right,
       [](Attempt& a) { a.c.window_left = a.c.window_right = std::nullopt; }},
      {"window_left and window_right are swapped", left || right,
       [](Attempt& a) { std::swap(a.c.window_left, a.c.window_right); }},
      seeing("the window's diagonal is at the top left, not at the bottom right",
             left && right && !chunk && c.seq_q != c.seq_kv, diagonal_at_top),
      {"the chunks are ignored", chunk, [](Attempt& a) { a.c.attention_chunk = 0; }},
      seeing("each row sees one key before its chunk", chunk, move_chunk(&KeyRange::begin, -1)),
      seeing("each row misses the first key of its chunk", chunk, move_chunk(&KeyRange::begin, 1)),
      seeing("each row misses the last key of its chunk", chunk, move_chunk(&KeyRange::end, -1)),
      seeing("each row sees one key past its chunk", chunk && !causal,
             move_chunk(&KeyRange::end, 1)),
      {"the prefix is ignored", c.prefix > 0, [](Attempt& a) { a.c.prefix = 0; }},
      {"the prefix is one key too long", c.prefix > 0, [](Attempt& a) { ++a.c.prefix; }},
      {"the prefix is one key too short", c.prefix > 1, [](Attempt& a) { --a.c.prefix; }}};
}

std::vector<Mistake> mistakes_in_indices(const Case& c) {
  if (!topk_hides_keys(c)) return {};
  // `change` takes a row's indices without the padding.
  const auto in_each_row = [](auto change) {
    return reading(Role::indices, [=](Tensor& indices) {
      const Extents& size = indices.shape().size;
      for (std::int64_t i = 0; i < size[0] * size[1]; ++i) {
        const std::vector<std::int64_t> listed = listed_keys(indices, i / size[1], i % size[1]);
        std::vector<double> keys(listed.begin(), listed.end());
        if (!keys.empty()) change(keys);
        keys.resize(size[2], -1);
        store(DType::int32, keys.data(), size[2], indices.row(i / size[1], i % size[1], 0));
      }
    });
  };
  const std::int64_t row_bytes = c.topk * size_of(DType::int32);
  // A shorter entry would get keys that it does not have.
  const bool has_others = c.batch * c.seq_q > 1 && c.lengths.empty();
  return {{"the indices are ignored", true, [](Attempt& a) { a.c.topk = 0; }},
          {"each row's last index is lost", true, in_each_row([](auto& keys) { keys.pop_back(); })},
          {"each row's first index is lost", true,
           in_each_row([](auto& keys) { keys.erase(keys.begin()); })},
          {"the padding of the indices is read as key 0", true,
           in_each_row([](auto& keys) { keys.push_back(0); })},
          {"each row reads the next row's indices", has_others,
           reading(Role::indices, rotation(row_bytes, true))},
          {"each row reads the indices of the row before it", has_others,
           reading(Role::indices, rotation(row_bytes, false))}};
}

std::vector<Mistake> mistakes_in_alibi(const Case& c) {
  if (!c.alibi) return {};
  const auto at = [](const Distance& distance) {
    return [=](Attempt& a) { a.options.distance = distance; };
  };
  const auto shifted = [&](std::int64_t by) {
    return at([=](std::int64_t offset) { return std::abs(offset + by); });
  };
  const std::int64_t slope_bytes = size_of(DType::fp32);
  const std::int64_t excess = c.seq_kv - c.seq_q;
  return {{"ALiBi is ignored", true, [](Attempt& a) { a.c.alibi = false; }},
          {"ALiBi's slopes are the paper's, not those of the tensor that is given", true,
           reading(Role::alibi_slopes, fill_usual_slopes)},
          {"ALiBi's bias has the wrong sign", true,
           at([](std::int64_t offset) { return -std::abs(offset); })},
          {"ALiBi's distance lacks its absolute value", true,
           at([](std::int64_t offset) { return offset; })},
          {"ALiBi's bias is multiplied by the scale", true,
           at([scale = scale_of(c)](std::int64_t offset) { return scale * std::abs(offset); })},
          {"each head takes the next head's ALiBi slope", c.heads > 1,
           reading(Role::alibi_slopes, rotation(slope_bytes, true))},
          {"each head takes the ALiBi slope of the head before it", c.heads > 2,
           reading(Role::alibi_slopes, rotation(slope_bytes, false))},
          {"ALiBi's diagonal is one key too far right", true, shifted(1)},
          {"ALiBi's diagonal is one key too far left", true, shifted(-1)},
          {"ALiBi's diagonal has the other alignment", excess != 0,
           shifted(c.causal == Causal::top_left ? excess : -excess)}};
}

}  // namespace

std::vector<Mistake> mistakes_in(const Case& c, Role role) {
  const bool causal = c.causal != Causal::none;
  const auto align = [](Causal alignment) { return [=](Attempt& a) { a.c.causal = alignment; }; };
  const auto tile = [](Attempt& a) {
    for (Group& group : a.groups) group.kv_head = group.rows[0].h % a.c.kv_heads;
  };
  std::vector<Mistake> mistakes{
      {"the other causal alignment: the diagonal is at the top left",
       c.causal == Causal::bottom_right, align(Causal::top_left)},
      {"the other causal alignment: the diagonal is at the bottom right",
       c.causal == Causal::top_left, align(Causal::bottom_right)},
      {"the window is ignored", c.window > 0, [](Attempt& a) { a.c.window = 0; }},
      {"the window is one key too wide", c.window > 0, [](Attempt& a) { ++a.c.window; }},
      {"the window is one key too narrow", c.window > 1, [](Attempt& a) { --a.c.window; }},
      {"causality is ignored", causal, align(Causal::none)},
      {"the scale is missing", scale_of(c) != 1, [](Attempt& a) { a.c.scale = 1; }},
      {"the scale is ignored: it is 1/√head_dim", c.scale.has_value(),
       [](Attempt& a) { a.c.scale.reset(); }},
      {"GQA heads are tiled: head h reads key head h % kv_heads, not h / group size",
       c.kv_heads > 1 && c.kv_heads < c.heads, tile},
      {"the mask is ignored", c.mask != MaskKind::none,
       [](Attempt& a) { a.c.mask = MaskKind::none; }},
      {"the softcap is ignored", c.softcap > 0, [](Attempt& a) { a.c.softcap = 0; }},
      {"the sinks are ignored", c.sinks, [](Attempt& a) { a.c.sinks = false; }},
      {"the lengths are ignored", !c.lengths.empty(), [](Attempt& a) { a.c.lengths.clear(); }},
      {"the page table is ignored", c.page_size > 0, reading(Role::page_table, put_in_order)},
      {"the logarithm is to base 2, not natural", role == Role::lse,
       [](Attempt& a) { a.factor = std::numbers::log2e; }},
  };
  for (const auto more : {mistakes_in_dequantising, mistakes_in_rules, mistakes_in_indices,
                          mistakes_in_alibi, mistakes_in_keys})
    std::ranges::move(more(c), std::back_inserter(mistakes));
  std::erase_if(mistakes, [](const Mistake& mistake) { return !mistake.possible; });
  return mistakes;
}

}  // namespace sdpa
