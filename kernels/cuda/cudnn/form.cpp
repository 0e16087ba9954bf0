#include "kernels/cuda/cudnn/form.h"

#include "kernels/common/plugin.h"

namespace sdpa::kernels::cuda::cudnn {
namespace {

constexpr int kAlignment = 8;  // elements in 16 bytes

void refuse_the_impossible(const Problem& p) {
  refuse_if(!kDTypes.has(p.dtype()), "cuDNN's fused attention has no " + name_of(p.dtype()));
  refuse_if(p.head_dim % kAlignment != 0 || p.head_dim_v % kAlignment != 0,
            "cuDNN needs dims in multiples of 8");
  refuse_if(!(p.scale > 0), "cuDNN gives NaN unless the scale is positive");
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

// A lone query sees one run of keys. Told of a diagonal, cuDNN passes over its decode kernel.
void simplify_decode(Form& form) {
  Problem& p = form.problem;
  if (p.seq_q != 1 || p.causal != SDPA_CAUSAL_BOTTOM_RIGHT) return;
  if (p.window != 0) {
    if (p.lengths || p.page_size != 0 || p.pass != SDPA_PASS_FORWARD) return;
    const KeyRange keys = p.host_band(0).keys(0);
    cut(p.k, keys);
    cut(p.v, keys);
    form.first_key = keys.begin;
    p.seq_kv = keys.end - keys.begin;
  }
  p.causal = SDPA_CAUSAL_NONE;
  p.window = 0;
}

bool mask_serves(const Problem& p) {
  const Tensor& mask = p.mask;
  return mask.dtype != DType::boolean && mask.shape[3] == p.seq_kv && mask.stride[3] == 1 &&
         (mask.stride[0] | mask.stride[1] | mask.stride[2]) % kAlignment == 0;
}

// Broadcast along each axis on which it does not depend, with aligned rows.
Tensor bias_for(const Problem& p, bool with_band) {
  const bool additive = p.mask && p.mask.dtype != DType::boolean;
  Tensor bias{.dtype = additive ? p.mask.dtype : p.dtype(),
              .shape = {with_band && p.lengths ? p.batch : p.mask.shape[0], p.mask.shape[1],
                        with_band ? p.seq_q : p.mask.shape[2], p.seq_kv},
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
    const Band band = p.host_band(b);
    for (const KeyRange keys : {band.keys(0), band.keys(band.seq_q - 1)}) {
      if (keys.begin == keys.end) return true;
    }
  }
  return false;
}

}  // namespace

bool needs_lengths(const Problem& p) {
  const bool rows_overhang =
      p.seq_q > p.seq_kv && (p.causal == SDPA_CAUSAL_BOTTOM_RIGHT || p.window != 0);
  return p.lengths || p.page_size != 0 || rows_overhang;
}

Form form_of(const Problem& p) {
  refuse_the_impossible(p);
  // cuDNN does not say what its statistics are for a row that sees no key.
  Form form{.problem = p, .returns_lse = p.lse && !p.mask && !has_empty_row(p)};
  simplify_decode(form);

  Problem& given = form.problem;
  form.band_in_bias = given.causal == SDPA_CAUSAL_BOTTOM_RIGHT && (p.mask || p.dropout != 0);
  form.makes_bias = form.band_in_bias || (p.mask && !mask_serves(given));
  if (form.makes_bias) given.mask = bias_for(given, form.band_in_bias);
  if (form.band_in_bias) {
    given.causal = SDPA_CAUSAL_NONE;
    given.window = 0;
  }

  if (form.returns_lse) return form;
  given.lse = {};
  if (p.pass != SDPA_PASS_FORWARD) {
    given.lse = {.dtype = DType::fp32,
                 .shape = {p.batch, p.heads, p.seq_q, 1},
                 .stride = {std::int64_t{p.heads} * p.seq_q, p.seq_q, 1, 0}};
  }
  return form;
}

}  // namespace sdpa::kernels::cuda::cudnn
