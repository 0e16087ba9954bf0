#include "bench/config/draft.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "bench/base/errors.h"
#include "bench/base/files.h"
#include "bench/base/text.h"
#include "bench/base/values.h"
#include "bench/config/mask_mods.h"
#include "bench/problem/axes.h"
#include "bench/problem/stored.h"
#include "bench/tensor/random.h"

namespace sdpa {
namespace {

constexpr std::int64_t kMaxDrawnLengths = 1 << 16;
// A mask and top-k are counted with a whole row in memory.
constexpr std::int64_t kMaxMaskKeys = 1 << 24;

void draw_lengths(const LengthDistribution& distribution, Case& c) {
  if (c.batch > kMaxDrawnLengths) throw InputError("lengths can be drawn for a batch of up to 64k");
  Draws draws({distribution.seed, Stream::lengths});
  const auto decoding = std::llround(distribution.decode * c.batch);
  const double ratio = (distribution.max + 1.0) / distribution.min;
  c.lengths.clear();
  for (std::int64_t b = 0; b < c.batch; ++b) {
    const std::int64_t keys =
        distribution.logarithmic
            ? std::min<std::int64_t>(distribution.min * std::pow(ratio, draws.uniform()),
                                     distribution.max)
            : draws.between(distribution.min, distribution.max);
    const std::int64_t rows = distribution.chunk > 0 ? std::min(distribution.chunk, keys) : keys;
    c.lengths.push_back({b < decoding ? 1 : rows, keys});
  }
  draws.shuffle(c.lengths);
}

void take_fixed(const Lengths& fixed, Case& c) {
  for (Lengths& lengths : c.lengths) {
    if (fixed.seq_q > 0) lengths.seq_q = fixed.seq_q;
    lengths.seq_kv = fixed.seq_kv;
  }
  if (fixed.seq_q > 0) c.seq_q = fixed.seq_q;
  c.seq_kv = fixed.seq_kv;
}

void take_operands(const Case& stored, Case& c) {
  if (c.page_size > 0) throw InputError("page_size cannot be combined with inputs of q, k and v");
  if (c.layout == Layout::broadcast)
    throw InputError("layout: broadcast cannot be combined with inputs of q, k and v");
  const auto take = [&](const char* name, std::int64_t Case::* size) {
    if (c.*size != 0 && c.*size != stored.*size) {
      throw InputError(
          fmt::format("{} is {}, but {} has {}", name, c.*size, stored.inputs, stored.*size));
    }
    c.*size = stored.*size;
  };
  take("batch", &Case::batch);
  take("heads", &Case::heads);
  take("kv_heads", &Case::kv_heads);
  take("seq_q", &Case::seq_q);
  take("seq_kv", &Case::seq_kv);
  take("head_dim", &Case::head_dim);
  take("head_dim_v", &Case::head_dim_v);
  if (c.dtype != stored.dtype && !is_quantised(c.dtype)) {
    throw InputError(fmt::format("dtype is {}, but {} has {}", name_of(c.dtype), stored.inputs,
                                 name_of(stored.dtype)));
  }
}

void take_stored(const Case& stored, Case& c) {
  if (holds_operands(stored)) take_operands(stored, c);
  c.inputs = stored.inputs;
  c.inputs_digest = stored.inputs_digest;
  if (stored.mask == MaskKind::none) {
    if (c.mask == MaskKind::file) throw InputError(stored.inputs + " holds no mask");
    return;
  }
  if (c.mask != MaskKind::file) {
    throw InputError(stored.inputs + " holds a mask; leave the key mask out");
  }
  c.mask_shape = stored.mask_shape;
  c.mask_dtype = stored.mask_dtype;
  const Extents mask = mask_shape_of(c);
  if (c.heads == 0 && mask[1] > 1) c.heads = mask[1];
  if (c.seq_q == 0 && c.lengths.empty() && mask[2] > 1) c.seq_q = mask[2];
  if (c.seq_kv == 0 && c.lengths.empty() && mask[3] > 1) c.seq_kv = mask[3];
}

// Key heads are copied where there are more ranks than key heads.
void take_one_rank(std::int64_t ranks, Case& c) {
  if (c.kv_heads == 0) c.kv_heads = c.heads;
  if (c.heads % ranks != 0 || (c.kv_heads % ranks != 0 && ranks % c.kv_heads != 0)) {
    throw InputError(fmt::format("tensor_parallel {} does not divide {} heads and {} key heads",
                                 ranks, c.heads, c.kv_heads));
  }
  c.heads /= ranks;
  c.kv_heads = std::max<std::int64_t>(c.kv_heads / ranks, 1);
  if (!c.model.empty()) c.model += fmt::format(":tp{}", ranks);
}

}  // namespace

Case read_stored_case(const std::filesystem::path& path) {
  const Safetensors file(path);
  const auto fail = [&](const std::string& cause) {
    throw InputError(fmt::format("{}: {}", path.string(), cause));
  };
  const auto shape = [&](Role role) {
    const std::string name = stored_name(file, role);
    if (name.empty()) fail(fmt::format("it has no tensor named '{}'", name_of(role)));
    const Shape found = file.shape(name);
    const auto [least, most] = std::ranges::minmax(found.size);
    if (least < 1 || most > kMaxSize) fail(fmt::format("{} is {}", name, text_of(found.size)));
    return found;
  };
  const auto has = [&](Role role) { return !stored_name(file, role).empty(); };
  Case c{.inputs = std::filesystem::absolute(path).lexically_normal()};
  if (!has(Role::mask) || file.tensors().size() > 1) {
    const Shape q = shape(Role::q);
    const Shape k = shape(Role::k);
    const Shape v = shape(Role::v);
    if (!is_floating(q.dtype) || k.dtype != q.dtype || v.dtype != q.dtype) {
      Words names;
      for (const DType dtype : floating_dtypes()) names.emplace_back(name_of(dtype));
      fail(fmt::format("q, k and v are {}, {} and {}; they must share one of {}{}",
                       name_of(q.dtype), name_of(k.dtype), name_of(v.dtype), listing(names),
                       is_quantised(k.dtype)
                           ? ". Save them as they were before quantising, and set kv_dtype"
                           : ""));
    }
    if (k.size[0] != q.size[0] || k.size[3] != q.size[3] ||
        !std::equal(k.size.begin(), k.size.begin() + 3, v.size.begin())) {
      fail(fmt::format("q {}, k {} and v {} do not fit [batch, heads, seq, dim]", text_of(q.size),
                       text_of(k.size), text_of(v.size)));
    }
    c.dtype = q.dtype;
    c.batch = q.size[0];
    c.heads = q.size[1];
    c.kv_heads = k.size[1];
    c.seq_q = q.size[2];
    c.seq_kv = k.size[2];
    c.head_dim = q.size[3];
    c.head_dim_v = v.size[3];
  }
  c.inputs_digest = file_digest(path).substr(0, 8);
  if (!has(Role::mask)) {
    for (const auto& [name, tensor] : file.tensors()) {
      if (!folded(name).ends_with("mask") && !folded(name).ends_with("bias")) continue;
      fail(fmt::format("'{}' would not be applied; name it mask, or leave it out", name));
    }
    return c;
  }
  const Shape mask = shape(Role::mask);
  if (mask.dtype != DType::boolean && !is_floating(mask.dtype))
    fail("the mask must be bool or of a floating type");
  c.mask = MaskKind::file;
  c.mask_shape = mask.size;
  c.mask_dtype = mask.dtype;
  return c;
}

Case finish(const Draft& draft) {
  Case c = draft.c;
  if (draft.format_scale) c.kv_scale = draft.format_scale;
  if (draft.distribution) draw_lengths(*draft.distribution, c);
  if (draft.fixed.seq_kv > 0) take_fixed(draft.fixed, c);
  if (draft.stored) take_stored(*draft.stored, c);
  if (draft.tensor_parallel > 1 && c.heads > 0) {
    if (draft.stored && holds_operands(*draft.stored))
      throw InputError("tensor_parallel cannot be combined with inputs of q, k and v");
    take_one_rank(draft.tensor_parallel, c);
  }
  complete(c);
  if (is_quantised(c) && draft.stored && holds_operands(*draft.stored)) require_quantisable(c);
  if (draft.bias_per_head && c.mask == MaskKind::additive && !c.mask_shape)
    c.mask_shape = Extents{1, c.heads, c.seq_q, c.seq_kv};
  const Extents mask = mask_shape_of(c);
  if (c.mask != MaskKind::none && 1.0 * mask[0] * mask[1] * mask[2] * mask[3] > kMaxMaskElements) {
    throw InputError(fmt::format("a mask of {} is past the limit of 2^34 elements", text_of(mask)));
  }
  if (c.mask != MaskKind::none && c.seq_kv > kMaxMaskKeys) {
    throw InputError(fmt::format("a mask over {} keys is past the limit of 2^24", c.seq_kv));
  }
  if (c.topk > 0 && c.seq_kv > kMaxMaskKeys)
    throw InputError(fmt::format("topk over {} keys is past the limit of 2^24", c.seq_kv));
  return c;
}

}  // namespace sdpa
