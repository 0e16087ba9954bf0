// Chooses the products for a quantised cache. They are called through tables, so the decode kernel
// is compiled once for all formats.
#pragma once

#include "kernels/cpu/flash/simd/column_products.h"

SDPA_BEGIN_PATH

// Brings whole spans of floats into the span's order, or back, and divides them by its gain.
template <class Span, bool kBack>
void reorder(float* floats, int count) {
  static constexpr auto kSources = [] {
    std::array<std::uint8_t, Span::kValues> sources{};
    for (int i = 0; i < Span::kValues; ++i)
      sources[kBack ? Span::place(i) : i] = kBack ? i : Span::place(i);
    return sources;
  }();
  const auto divide = [=]() SDPA_INLINE_LAMBDA {
    for (int at = 0; Span::gain(0) != 1 && at < count; at += kLanes)
      store(load(floats + at) * splat(1 / Span::gain(at / kLanes % 2)), floats + at);
  };
  if constexpr (kBack) divide();
  for (int at = 0; Span::place(1) != 1 && at < count; at += Span::kValues) {
    float before[Span::kValues];
    std::memcpy(before, floats + at, sizeof before);
    SDPA_UNROLL_4 for (int i = 0; i < Span::kValues; ++i) floats[at + i] = before[kSources[i]];
  }
  if constexpr (!kBack) divide();
}

// One product for one kind of span.
template <class Operands>
struct CodeKernel {
  void (*of_rows[3])(const CodeTile&, const Operands&);  // 1, 2 and kCodeRows
  void (*reorder)(float* floats, int count);             // the queries, or the sums back

  // Three rows are taken as four.
  HWY_INLINE void operator()(int rows, const CodeTile& tile, const Operands& operands) const {
    of_rows[std::min(rows - 1, 2)](tile, operands);
  }
};

template <class Span, bool kHasBlocks = false>
inline constexpr CodeKernel<KeyOperands> kKeyKernel{
    {multiply_codes<Span, kHasBlocks, 1>, multiply_codes<Span, kHasBlocks, 2>,
     multiply_codes<Span, kHasBlocks, kCodeRows>},
    reorder<Span, false>};

template <class Span, bool kHasBlocks = false>
inline constexpr CodeKernel<ValueOperands> kValueKernel{
    {add_codes<Span, kHasBlocks, 1>, add_codes<Span, kHasBlocks, 2>,
     add_codes<Span, kHasBlocks, kCodeRows>},
    reorder<Span, true>};

struct CodeKernels {
  const CodeKernel<KeyOperands>* keys = nullptr;
  const CodeKernel<ValueOperands>* values = nullptr;
  const CodeKernel<KeyOperands>* short_keys = nullptr;  // on 16-bit queries, where there is one
};

inline constexpr int kMostShortDims = 1000;  // whose products, in two sums, fit in 32 bits

#ifdef SDPA_BF16_PAIRS

// Such a path leaves tasks of few rows to `avx512`.
inline CodeKernels code_kernels_for(const Job& /*job*/) { return {}; }

#else
#if HWY_TARGET == HWY_AVX3

template <class Span>
inline constexpr CodeKernel<KeyOperands> kColumnKernel{
    {multiply_columns<Span, 1>, multiply_columns<Span, 2>, multiply_columns<Span, kCodeRows>},
    reorder<Span, false>};

template <class Span>
void take_tables(const Problem& p, CodeKernels& kernels) {
  kernels.keys = &kColumnKernel<Fp8Column<Span> >;
  if (p.head_dim_v % Span::kValues == 0) kernels.values = &kValueKernel<Span>;
}

inline void take_faster(const Job& job, CodeKernels& kernels) {
  const Problem& p = job.problem;
  if (job.extensions.vbmi && p.k.dtype == DType::e4m3) take_tables<E4m3TableSpan>(p, kernels);
  if (job.extensions.vbmi && p.k.dtype == DType::e5m2) take_tables<E5m2TableSpan>(p, kernels);
  if (!job.extensions.vnni || p.head_dim > kMostShortDims) return;
  if (p.k.dtype == DType::int8) kernels.short_keys = &kColumnKernel<Int8Column>;
  if (p.k.dtype == DType::int4 && p.head_dim % (2 * ColumnPair::kBytes) == 0)
    kernels.short_keys = &kColumnKernel<Int4Column>;
}

#elif HWY_TARGET == HWY_AVX2

inline void take_faster(const Job& job, CodeKernels& kernels) {
  const Problem& p = job.problem;
  if (p.head_dim > kMostShortDims) return;
  if (p.k.dtype == DType::int8) kernels.short_keys = &kKeyKernel<Int8Shorts>;
  if (p.k.dtype == DType::int4) kernels.short_keys = &kKeyKernel<Int4Shorts>;
}

#else

inline void take_faster(const Job& /*job*/, CodeKernels& /*kernels*/) {}

#endif

inline CodeKernels code_kernels_for(const Job& job) {
  const bool has_blocks = job.problem.kv_scale == SDPA_KV_SCALE_BLOCK32;
  CodeKernels kernels = with_span(job.problem.k.dtype, [&]<class Span>(std::type_identity<Span>) {
    return has_blocks ? CodeKernels{&kKeyKernel<Span, true>, &kValueKernel<Span, true>}
                      : CodeKernels{&kKeyKernel<Span>, &kValueKernel<Span>};
  });
  if (!has_blocks) take_faster(job, kernels);
  return kernels;
}

#endif

SDPA_END_PATH
