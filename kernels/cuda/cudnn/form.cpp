#include "kernels/cuda/cudnn/form.h"

#include "kernels/common/plugin.h"
#include "kernels/cuda/common/key_rules.h"

namespace sdpa::kernels::cuda::cudnn {
namespace {

constexpr int kAlignment = 8;  // elements in 16 bytes

// cuDNN reads one number for each scale. Given more, its planning accepts them or crashes.
void refuse_impossible_fp8(const Problem& p) {
  refuse_if(!p.q_scale || p.pass != SDPA_PASS_FORWARD, "cuDNN takes fp8 with scales, and forward");
  refuse_if(p.kv_scale != SDPA_KV_SCALE_TENSOR && (p.batch > 1 || p.kv_heads > 1),
            "cuDNN's fp8 attention has one scale for each tensor: set kv_scale: tensor");
  refuse_if(p.head_dim % 16 != 0 || p.head_dim_v % 16 != 0,
            "cuDNN's fp8 attention needs dims in multiples of 16");
}

void refuse_the_impossible(const Problem& p) {
  refuse_if(!kDTypes.has(p.dtype()), "cuDNN's fused attention has no " + name_of(p.dtype()));
  if (p.dtype() == DType::e4m3) refuse_impossible_fp8(p);
  refuse_if(p.head_dim % kAlignment != 0 || p.head_dim_v % kAlignment != 0,
            "cuDNN needs dims in multiples of 8");
  refuse_if(!(p.scale > 0), "cuDNN gives NaN unless the scale is positive");
  for (int b = 0; b < p.batch && p.lengths && p.pass != SDPA_PASS_FORWARD; ++b) {
    refuse_if(p.host_band(b).seq_q == 0, "cuDNN writes no dK or dV for an entry without queries");
  }
  if (p.page_size == 0) return;
  refuse_if(p.pass != SDPA_PASS_FORWARD, "cuDNN has no backward pass over a paged cache");
  refuse_if((p.page_size & (p.page_size - 1)) != 0, "cuDNN needs a page size that is a power of 2");
}

void cut(Tensor& cache, KeyRange keys) {
  if (cache.data != nullptr) {
    cache.data =
        static_cast<char*>(cache.data) + cache.offset(0, 0, keys.begin) * size_of(cache.dtype);
  }
  cache.shape[2] = keys.end - keys.begin;
}

void drop_band(Problem& p) {
  p.causal = SDPA_CAUSAL_NONE;
  p.window_left = p.window_right = -1;
  p.window = p.chunk = p.prefix = 0;
}

// A rule that hides nothing at these lengths would only cost a band or a bias.
void drop_idle_rules(Problem& p) {
  if (p.window_left >= p.seq_kv - 1) p.window_left = -1;
  if (p.window_right >= p.seq_q - 1) p.window_right = -1;
  if (p.prefix >= p.seq_kv || !KeyRules(p).hides()) drop_band(p);
}

// A lone query sees one run of keys, unless a gap follows its prefix. Told of a diagonal, cuDNN
// passes over its decode kernel.
void simplify_decode(Form& form) {
  Problem& p = form.problem;
  if (p.seq_q != 1 || p.causal == SDPA_CAUSAL_TOP_LEFT) return;
  if (const KeyRules rules(p); rules.hides_earlier()) {
    if (p.lengths || p.page_size != 0 || p.pass != SDPA_PASS_FORWARD) return;
    const KeyRange keys = rules.keys({1, p.seq_kv}, 0);
    if (keys.begin > 0 && p.prefix > 0) return;
    cut(p.k, keys);
    cut(p.v, keys);
    form.first_key = keys.begin;
    p.seq_kv = keys.end - keys.begin;
  }
  drop_band(p);
}

// cuDNN's ALiBi is slope * (key - row), which is ours only under top-left causality.
// The backward pass of 9.14 takes a score modifier only with keys in multiples of 128.
bool takes_alibi(const Problem& p) {
  return p.causal == SDPA_CAUSAL_TOP_LEFT && p.prefix == 0 &&
         (p.pass == SDPA_PASS_FORWARD || p.seq_kv % 128 == 0);
}

// Those of `p` that the bias alone stands for. `keeps_band` says that cuDNN has its band as well.
std::string axes_in_bias(const Form& form, const Problem& p, bool keeps_band) {
  std::string axes;
  const auto add = [&axes](bool holds, const char* name) {
    if (holds) axes += (axes.empty() ? "" : ", ") + std::string(name);
  };
  add(!keeps_band && p.causal != SDPA_CAUSAL_NONE, "causal");
  add(!keeps_band && p.window != 0, "window");
  add(!keeps_band && p.window_left >= 0, "window_left");
  add(!keeps_band && p.window_right >= 0, "window_right");
  add(p.chunk != 0, "attention_chunk");
  add(p.prefix != 0, "prefix");
  add(form.alibi_in_bias, "alibi");
  return axes;
}

bool mask_serves(const Problem& p) {
  const Tensor& mask = p.mask;
  return mask.dtype != DType::boolean && mask.shape[3] == p.seq_kv && mask.stride[3] == 1 &&
         (mask.stride[0] | mask.stride[1] | mask.stride[2]) % kAlignment == 0;
}

// Rounded to 16 bits, a bias of 4 would move its weight by up to 8 times the weight's own rounding.
DType bias_type(const Form& form) {
  const Problem& p = form.problem;
  if (form.alibi_in_bias) return DType::fp32;
  return p.mask && p.mask.dtype != DType::boolean ? p.mask.dtype : p.dtype();
}

// Broadcast along each axis on which it does not depend, with aligned rows.
Tensor bias_for(const Form& form) {
  const Problem& p = form.problem;
  const bool by_row = form.band_in_bias || form.alibi_in_bias;
  Tensor bias{.dtype = bias_type(form),
              .shape = {by_row && p.lengths ? p.batch : p.mask.shape[0],
                        form.alibi_in_bias ? p.heads : p.mask.shape[1],
                        by_row ? p.seq_q : p.mask.shape[2], p.seq_kv},
              .stride = {0, 0, 0, 1}};
  std::int64_t extent = (std::int64_t{p.seq_kv} + kAlignment - 1) / kAlignment * kAlignment;
  for (int axis = 2; axis >= 0; --axis) {
    if (bias.shape[axis] > 1) bias.stride[axis] = extent;
    extent *= bias.shape[axis];
  }
  return bias;
}

bool has_empty_row(const Problem& p) {
  for (int b = 0; b < (p.lengths ? p.batch : 1); ++b) {
    const Lengths lengths = Lengths::of(p.host_band(b));
    for (const int row : {0, lengths.seq_q - 1}) {
      const KeyRange keys = KeyRules(p).hull(lengths, row, row);
      if (keys.begin == keys.end) return true;
    }
  }
  return false;
}

}  // namespace

DiagonalBand diagonal_band(const Problem& p) {
  DiagonalBand band;
  if (p.causal != SDPA_CAUSAL_NONE) {
    band.right = 0;
    if (p.window != 0) band.left = p.window;
    band.bottom_right = p.causal == SDPA_CAUSAL_BOTTOM_RIGHT;
  } else {
    if (p.window_left >= 0) band.left = p.window_left + 1;
    if (p.window_right >= 0) band.right = p.window_right;
    band.bottom_right = band && (p.seq_q != p.seq_kv || p.lengths);
  }
  return band;
}

bool needs_lengths(const Problem& p) {
  const DiagonalBand band = diagonal_band(p);
  const bool rows_overhang = p.seq_q > p.seq_kv && (band.bottom_right || band.left);
  return p.lengths || p.page_size != 0 || rows_overhang;
}

Form form_of(const Problem& p) {
  refuse_the_impossible(p);
  // cuDNN does not say what its statistics are for a row that sees no key.
  Form form{.problem = p, .returns_lse = p.lse && !p.mask && !has_empty_row(p)};
  Problem& given = form.problem;
  drop_idle_rules(given);
  simplify_decode(form);

  form.alibi_in_bias = p.alibi_slopes && !takes_alibi(given);
  // cuDNN combines a bottom-right band with no bias or dropout. A prefix shows keys outside a band.
  const bool biased = p.mask || form.alibi_in_bias || given.chunk != 0;
  const bool keeps_band =
      given.prefix == 0 && !(diagonal_band(given).bottom_right && (biased || p.dropout != 0));
  form.band_in_bias = !keeps_band || given.chunk != 0;
  form.makes_bias = form.band_in_bias || form.alibi_in_bias || (p.mask && !mask_serves(given));
  form.as_mask = axes_in_bias(form, given, keeps_band);
  refuse_if(p.q_scale && (form.makes_bias || p.mask),
            "cuDNN's fp8 attention takes no bias, which it would need for " +
                (p.mask ? "the mask" : form.as_mask));
  if (form.makes_bias) given.mask = bias_for(form);
  if (form.alibi_in_bias) given.alibi_slopes = {};
  if (!keeps_band) drop_band(given);
  given.chunk = 0;

  if (form.returns_lse) return form;
  given.lse = {};
  if (p.pass != SDPA_PASS_FORWARD) {
    given.lse = {.dtype = DType::fp32,
                 .shape = {p.batch, p.heads, p.seq_q, 1},
                 .stride = {std::int64_t{p.heads} * p.seq_q, p.seq_q, 1, 0}};
  }
  return form;
}

// An output is a mean of values, so that V's scale cannot saturate it.
void fit_output_to_chip(Form& form, int capability) {
  Problem& p = form.problem;
  if (!p.q_scale || capability / 10 == 10) return;
  const std::int64_t per_head = std::int64_t{p.seq_q} * p.head_dim_v;
  refuse_if((p.out.stride[0] | p.out.stride[1] | p.out.stride[2]) % kAlignment != 0,
            "cuDNN needs the output's rows aligned to 16 bytes");
  refuse_if(per_head > std::int64_t{1} << 31, "a head's output has more than 2^31 elements");
  form.narrows_output = true;
  p.out = {.dtype = DType::e4m3,
           .shape = {p.batch, p.heads, p.seq_q, p.head_dim_v},
           .stride = {p.heads * per_head, per_head, p.head_dim_v, 1}};
  p.v_scale = {.dtype = DType::fp32};
}

}  // namespace sdpa::kernels::cuda::cudnn
