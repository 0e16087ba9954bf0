#include "plan.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <new>

#include "blocks.h"

namespace sdpa::ggml {
namespace {

constexpr std::size_t kMostTensors = 8;
#ifdef GGML_KQ_MASK_PAD
constexpr int64_t kMaskRowMultiple = GGML_KQ_MASK_PAD;
#else
constexpr int64_t kMaskRowMultiple = 1;
#endif

char* row_of(const DLTensor& tensor, int64_t entry, int64_t head, int64_t row) {
  const int64_t* strides = tensor.strides;
  return static_cast<char*>(tensor.data) +
         (entry * strides[0] + head * strides[1] + row * strides[2]) * (tensor.dtype.bits / 8);
}

// ggml lists its axes from the innermost.
template <typename T>
T* row_of(const ggml_tensor& tensor, int64_t i3, int64_t i2, int64_t i1) {
  return reinterpret_cast<T*>(static_cast<char*>(tensor.data) + i3 * tensor.nb[3] +
                              i2 * tensor.nb[2] + i1 * tensor.nb[1]);
}

template <typename Visit>
void for_each_row(int64_t entries, int64_t heads, int64_t rows, Visit visit) {
  for (int64_t entry = 0; entry < entries; ++entry) {
    for (int64_t head = 0; head < heads; ++head) {
      for (int64_t row = 0; row < rows; ++row) visit(entry, head, row);
    }
  }
}

bool has(const SdpaProblem& p, uint64_t features) { return (p.features & features) != 0; }

// By every rule but top-k and the mask.
bool sees(const SdpaProblem& p, int64_t entry, int64_t row, int64_t key) {
  const int64_t seq_q = p.lengths ? p.lengths[2 * entry] : p.seq_q;
  const int64_t seq_kv = p.lengths ? p.lengths[2 * entry + 1] : p.seq_kv;
  if (key >= seq_kv) return false;
  if (has(p, SDPA_FEATURE_PREFIX) && key < p.prefix) return true;
  const int64_t diagonal = p.causal == SDPA_CAUSAL_TOP_LEFT ? row : row + seq_kv - seq_q;
  if (has(p, SDPA_FEATURE_CHUNK) &&
      (diagonal < 0 || key / p.attention_chunk != diagonal / p.attention_chunk))
    return false;
  if (has(p, SDPA_FEATURE_WINDOW_SIDES)) {
    return (p.window_left < 0 || key >= diagonal - p.window_left) &&
           (p.window_right < 0 || key <= diagonal + p.window_right);
  }
  if (p.causal == SDPA_CAUSAL_NONE) return true;
  return key <= diagonal && (p.window == 0 || key > diagonal - p.window);
}

void fill_mask(const SdpaProblem& p, const ggml_tensor& mask) {
  const DLTensor* given = sdpa_tensor(&p, SDPA_ROLE_MASK);
  const DLTensor* indices = sdpa_tensor(&p, SDPA_ROLE_INDICES);
  const ggml_fp16_t zero = ggml_fp32_to_fp16(0);
  const ggml_fp16_t hidden = ggml_fp32_to_fp16(-INFINITY);
  for_each_row(mask.ne[3], mask.ne[2], mask.ne[1], [&](int64_t entry, int64_t head, int64_t row) {
    auto* values = row_of<ggml_fp16_t>(mask, entry, head, row);
    std::fill_n(values, p.seq_kv, hidden);
    if (row >= p.seq_q) return;
    const auto value_at = [&](int64_t key) {
      if (!given) return zero;
      const char* terms = row_of(*given, entry, head, row);
      if (is_bool(*given)) return terms[key * given->strides[3]] != 0 ? zero : hidden;
      return reinterpret_cast<const ggml_fp16_t*>(terms)[key * given->strides[3]];
    };
    if (indices) {
      const auto* keys =
          static_cast<const int32_t*>(indices->data) + (entry * p.seq_q + row) * p.topk;
      for (int64_t i = 0; i < p.topk && keys[i] >= 0; ++i) values[keys[i]] = value_at(keys[i]);
      return;
    }
    for (int64_t key = 0; key < p.seq_kv; ++key) {
      if (sees(p, entry, row, key)) values[key] = value_at(key);
    }
  });
}

}  // namespace

std::optional<ggml_type> type_of(const DLTensor& tensor) {
  const auto [code, bits, lanes] = tensor.dtype;
  if (lanes != 1) return {};
  if (code == kDLFloat && bits == 32) return GGML_TYPE_F32;
  if (code == kDLFloat && bits == 16) return GGML_TYPE_F16;
  if (code == kDLBfloat && bits == 16) return GGML_TYPE_BF16;
  return {};
}

bool is_bool(const DLTensor& tensor) { return tensor.dtype.code == SDPA_DL_BOOL; }

std::string axes_as_mask(const SdpaProblem& p) {
  const bool has_sides = has(p, SDPA_FEATURE_WINDOW_SIDES);
  const std::pair<bool, const char*> axes[] = {{has_sides && p.window_left >= 0, "window_left"},
                                               {has_sides && p.window_right >= 0, "window_right"},
                                               {has(p, SDPA_FEATURE_CHUNK), "attention_chunk"},
                                               {has(p, SDPA_FEATURE_PREFIX), "prefix"},
                                               {has(p, SDPA_FEATURE_TOPK), "topk"}};
  std::string names;
  for (const auto& [is_set, name] : axes) {
    if (is_set) names += (names.empty() ? "" : ", ") + std::string(name);
  }
  return names;
}

Plan::Plan(const SdpaProblem& problem)
    : problem_(problem),
      type_(type_of(*sdpa_tensor(&problem, SDPA_ROLE_Q)).value()),
      block_type_(block_type_of(*sdpa_tensor(&problem, SDPA_ROLE_K))),
      context_(ggml_init({.mem_size = kMostTensors * ggml_tensor_overhead() +
                                      ggml_graph_overhead_custom(kMostTensors, false),
                          .mem_buffer = nullptr,
                          .no_alloc = true})) {
  const SdpaProblem& p = problem;
  ggml_context* context = context_.get();
  if (!context) throw std::bad_alloc();
  q_ = type_ == GGML_TYPE_F32
           ? view_of(SDPA_ROLE_Q)
           : ggml_new_tensor_4d(context, GGML_TYPE_F32, p.head_dim, p.seq_q, p.heads, p.batch);
  k_ = cache_of(SDPA_ROLE_K, p.head_dim);
  v_ = cache_of(SDPA_ROLE_V, p.head_dim_v);
  ggml_tensor* mask = new_mask();
  out_ = ggml_flash_attn_ext(context, q_, k_, v_, mask, static_cast<float>(p.scale), 0,
                             static_cast<float>(p.softcap));
  ggml_flash_attn_ext_set_prec(out_, GGML_PREC_F32);
  if (const DLTensor* given = sdpa_tensor(&p, SDPA_ROLE_SINKS)) {
    ggml_tensor* sinks = ggml_new_tensor_1d(context, GGML_TYPE_F32, p.heads);
    sinks->data = given->data;
    ggml_flash_attn_ext_add_sinks(out_, sinks);
  }
  buffer_.reset(ggml_backend_alloc_ctx_tensors_from_buft(context, ggml_backend_cpu_buffer_type()));
  if (!buffer_) throw std::bad_alloc();
  if (mask) fill_mask(p, *mask);
  graph_ = ggml_new_graph_custom(context, kMostTensors, false);
  ggml_build_forward_expand(graph_, out_);
}

ggml_tensor* Plan::view_of(int32_t role) {
  const DLTensor& given = *sdpa_tensor(&problem_, role);
  const int64_t* shape = given.shape;
  ggml_tensor* view =
      ggml_new_tensor_4d(context_.get(), type_, shape[3], shape[2], shape[1], shape[0]);
  view->data = given.data;
  for (int axis = 1; axis < 4; ++axis) view->nb[axis] = given.strides[3 - axis] * view->nb[0];
  return view;
}

ggml_tensor* Plan::cache_of(int32_t role, int64_t dim) {
  if (!block_type_) return view_of(role);
  const SdpaProblem& p = problem_;
  return ggml_new_tensor_4d(context_.get(), *block_type_, dim, p.seq_kv, p.kv_heads, p.batch);
}

// Null if nothing is hidden. Its rows and keys do not broadcast.
ggml_tensor* Plan::new_mask() {
  const SdpaProblem& p = problem_;
  const DLTensor* given = sdpa_tensor(&p, SDPA_ROLE_MASK);
  if (!given && !p.lengths && p.causal == SDPA_CAUSAL_NONE && axes_as_mask(p).empty())
    return nullptr;
  const int64_t entries = p.lengths || has(p, SDPA_FEATURE_TOPK) ? p.batch
                          : given                                ? given->shape[0]
                                                                 : 1;
  return ggml_new_tensor_4d(context_.get(), GGML_TYPE_F16, p.seq_kv,
                            GGML_PAD(p.seq_q, kMaskRowMultiple), given ? given->shape[1] : 1,
                            entries);
}

void Plan::upload() {
  if (type_ != GGML_TYPE_F32) widen_queries();
  if (!block_type_) return;
  const SdpaProblem* p = &problem_;
  pack_blocks(*sdpa_tensor(p, SDPA_ROLE_K), *sdpa_tensor(p, SDPA_ROLE_K_SCALE), *k_);
  pack_blocks(*sdpa_tensor(p, SDPA_ROLE_V), *sdpa_tensor(p, SDPA_ROLE_V_SCALE), *v_);
}

void Plan::widen_queries() {
  const SdpaProblem& p = problem_;
  const DLTensor& q = *sdpa_tensor(&p, SDPA_ROLE_Q);
  const ggml_to_float_t widen = ggml_get_type_traits(type_)->to_float;
  for_each_row(p.batch, p.heads, p.seq_q, [&](int64_t entry, int64_t head, int64_t row) {
    widen(row_of(q, entry, head, row), row_of<float>(*q_, entry, head, row), p.head_dim);
  });
}

void Plan::store_output() const {
  const SdpaProblem& p = problem_;
  const DLTensor& out = *sdpa_tensor(&p, SDPA_ROLE_OUT);
  const ggml_from_float_t narrow = ggml_get_type_traits(type_)->from_float_ref;
  for_each_row(p.batch, p.heads, p.seq_q, [&](int64_t entry, int64_t head, int64_t row) {
    const auto* values = row_of<float>(*out_, entry, row, head);  // ggml's output is bshd
    char* stored = row_of(out, entry, head, row);
    if (type_ == GGML_TYPE_F32) {
      std::memcpy(stored, values, p.head_dim_v * sizeof(float));
    } else {
      narrow(values, stored, p.head_dim_v);
    }
  });
}

}  // namespace sdpa::ggml
