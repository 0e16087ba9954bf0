// Chooses the products for a quantised cache. They are called through tables, so the decode kernel
// is compiled once for all formats.
#pragma once

#include "kernels/cpu/flash/simd/code_sums.h"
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
  using Product = void (*)(const CodeTile&, const Operands&);

  Product of_rows[kCodeRows];
  void (*reorder)(float* floats, int count);  // the queries, or the sums back
  Product of_most_rows = nullptr;

  HWY_INLINE void operator()(int rows, const CodeTile& tile, const Operands& operands) const {
    (rows <= kCodeRows ? of_rows[rows - 1] : of_most_rows)(tile, operands);
  }
};

template <class Span, bool kHasBlocks>
inline constexpr CodeKernel<KeyOperands> kKeyKernel{
    {multiply_codes<Span, kHasBlocks, 1>, multiply_codes<Span, kHasBlocks, 2>,
     multiply_codes<Span, kHasBlocks, 3>, multiply_codes<Span, kHasBlocks, 4>},
    reorder<Span, false>};

// Runs that lie within a block need no kernel of their own.
template <class Span, bool kHasBlocks, int kRows>
inline constexpr auto kAddCodes =
    add_codes<Span, kHasBlocks && (kRunSpans<Span, kRows> * Span::kValues > kScaleBlock), kRows>;

template <class Span, bool kHasBlocks>
inline constexpr CodeKernel<ValueOperands> kValueKernel{
    {kAddCodes<Span, kHasBlocks, 1>, kAddCodes<Span, kHasBlocks, 2>, kAddCodes<Span, kHasBlocks, 3>,
     kAddCodes<Span, kHasBlocks, 4>},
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

template <class Span, bool kHasBlocks>
inline constexpr CodeKernel<KeyOperands> kColumnKernel{
    {multiply_columns<Span, kHasBlocks, 1>, multiply_columns<Span, kHasBlocks, 2>,
     multiply_columns<Span, kHasBlocks, 3>, multiply_columns<Span, kHasBlocks, 4>},
    reorder<Span, false>};

template <const auto& kKernel, auto kProduct>
inline constexpr std::remove_cvref_t<decltype(kKernel)> kWithMostRows{
    {kKernel.of_rows[0], kKernel.of_rows[1], kKernel.of_rows[2], kKernel.of_rows[3]},
    kKernel.reorder,
    kProduct};

// The tables' conversion is the dearest, so it is the one that more rows share.
template <class Span, bool kHasBlocks>
void take_tables(const Job& job, CodeKernels& kernels) {
  if (!job.extensions.vbmi) return;
  const bool has_whole_spans = job.problem.head_dim_v % Span::kValues == 0;
  using Column = Fp8Column<Span>;
  if constexpr (kHasBlocks) {
    kernels.keys = &kColumnKernel<Column, true>;
    if (has_whole_spans) kernels.values = &kValueKernel<InBlocks<Span>, true>;
  } else {
    kernels.keys = &kWithMostRows<kColumnKernel<Column, false>,
                                  multiply_columns<Column, false, kMostCodeRows> >;
    if (has_whole_spans)
      kernels.values = &kWithMostRows<kValueKernel<Span, false>, add_codes_twice<Span> >;
  }
}

template <class Span, bool kHasBlocks>
void take_shorts(const Job& job, CodeKernels& kernels) {
  if (job.problem.head_dim > kMostShortDims) return;
  kernels.short_keys = job.extensions.vnni ? &kColumnKernel<WithVnni<Span>, kHasBlocks>
                                           : &kColumnKernel<Span, kHasBlocks>;
}

template <bool kHasBlocks>
void take_faster(const Job& job, CodeKernels& kernels) {
  const Problem& p = job.problem;
  if (p.k.dtype == DType::e4m3) take_tables<E4m3TableSpan, kHasBlocks>(job, kernels);
  if (p.k.dtype == DType::e5m2) take_tables<E5m2TableSpan, kHasBlocks>(job, kernels);
  if (p.k.dtype == DType::int8) take_shorts<Int8Column, kHasBlocks>(job, kernels);
  if (p.k.dtype == DType::int4 && p.head_dim % (2 * ColumnPair::kBytes) == 0)
    take_shorts<Int4Column, kHasBlocks>(job, kernels);
}

#elif HWY_TARGET == HWY_AVX2

template <bool kHasBlocks>
void take_faster(const Job& job, CodeKernels& kernels) {
  const Problem& p = job.problem;
  if (p.head_dim > kMostShortDims) return;
  if (p.k.dtype == DType::int8) kernels.short_keys = &kKeyKernel<Int8Shorts, kHasBlocks>;
  if (p.k.dtype == DType::int4) kernels.short_keys = &kKeyKernel<Int4Shorts, kHasBlocks>;
}

#else

template <bool kHasBlocks>
void take_faster(const Job& /*job*/, CodeKernels& /*kernels*/) {}

#endif

template <bool kHasBlocks>
CodeKernels choose_code_kernels(const Job& job) {
  CodeKernels kernels = with_span(job.problem.k.dtype, []<class Span>(std::type_identity<Span>) {
    return CodeKernels{&kKeyKernel<Span, kHasBlocks>, &kValueKernel<Span, kHasBlocks>};
  });
  take_faster<kHasBlocks>(job, kernels);
  return kernels;
}

inline CodeKernels code_kernels_for(const Job& job) {
  return job.problem.kv_scale == SDPA_KV_SCALE_BLOCK32 ? choose_code_kernels<true>(job)
                                                       : choose_code_kernels<false>(job);
}

#endif

SDPA_END_PATH
