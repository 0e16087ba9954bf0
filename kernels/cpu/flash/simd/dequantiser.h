// Quantised rows for the kernels of many rows, which pack each tile once anyway.
//
// Floats take their scales as they are packed. Pairs of bf16 would have to round those products, so
// they hold the codes, which are exact in bf16, and the scales go to the scores and the weights.
#pragma once

#include "kernels/cpu/flash/simd/block.h"
#include "kernels/cpu/flash/simd/code_spans.h"

SDPA_BEGIN_PATH

inline constexpr bool kPacksCodes = kPerWord == 2;

// to[row][word], in the order of the dims, with zeros up to a whole span. `scales` has a list of
// rows unless kPacksCodes.
template <class Span>
void dequantise_rows(const RowList codes, const RowList scales, Matrix to) {
  for (int i = 0; i < codes.count; ++i) {
    const std::size_t block_step = scales.dim > 1 ? 1 : 0;
    const auto convert = [&](const std::uint8_t* from, std::size_t first) SDPA_INLINE_LAMBDA {
      const Span span(from);
      Floats values[] = {span.vector(0), span.vector(1)};
      if constexpr (Span::gain(0) != 1) {
        SDPA_UNROLL for (int v = 0; v < 2; ++v) values[v] *= splat(1 / Span::gain(v));
      }
      if constexpr (Span::place(1) != 1) {
        float ordered[Span::kValues];
        StoreInterleaved2(values[0], values[1], kFloats, ordered);
        values[0] = load(ordered);
        values[1] = load(ordered + kLanes);
      }
      SDPA_UNROLL for (int v = 0; v < 2; ++v) {
        if constexpr (!kPacksCodes)
          values[v] *= splat(scales.row<const float>(i)[first / kScaleBlock * block_step]);
        store_words(values[v], to.row(i), static_cast<int>(first) + v * kLanes);
      }
    };
    const auto* const row = codes.row<const std::uint8_t>(i);
    int byte = 0, first = 0;
    for (; byte + Span::kBytes <= codes.dim; byte += Span::kBytes, first += Span::kValues)
      convert(row + byte, first);
    if (byte == codes.dim) continue;
    std::uint8_t rest[4 * kLanes];
    StoreU(load_part(kOctets, row + byte, codes.dim - byte), kOctets, rest);
    convert(rest, first);
  }
}

class Dequantiser {
 public:
  // For up to `rows` rows at a time, which are a multiple of kLanes.
  Dequantiser(const Problem& problem, Arena& arena, int rows)
      : problem_(problem),
        capacity_(problem.is_quantised() ? rows : 0),
        space_(take_matrix(arena, capacity_,
                           padded(std::max(problem.head_dim, problem.head_dim_v)) / kPerWord)),
        addresses_(arena.take<void*>(capacity_)),
        scale_addresses_(arena.take<void*>(capacity_)),
        key_scales_(arena.take(kPacksCodes ? capacity_ : 0)),
        value_scales_(arena.take(kPacksCodes ? capacity_ : 0)) {}

  bool in_use() const { return capacity_ > 0; }

  // Writes a tile of K or V to `to`, and lists those rows. locate(tensor, addresses) lists the
  // tile's rows of any tensor.
  template <class Locate>
  RowList rows(const Block& block, const Tensor& cache, const Locate& locate, Matrix to) const {
    const bool is_k = &cache == &problem_.k;
    const RowList scales = locate(is_k ? problem_.k_scale : problem_.v_scale, scale_addresses_);
    if constexpr (kPacksCodes) {
      const Tensor& q_scale = problem_.q_scale;
      const float factor =
          is_k && q_scale ? *q_scale.row<const float>(block.task.b, block.head[0], 0) : 1;
      float* const list = is_k ? key_scales_ : value_scales_;
      for (int key = 0; key < scales.count; ++key) list[key] = factor * *scales.row<float>(key);
    }
    return convert(locate(cache, addresses_), scales, to);
  }

  // The same into its own space, where they stay until the next call.
  template <class Locate>
  RowList rows(const Block& block, const Tensor& cache, const Locate& locate) const {
    return rows(block, cache, locate, space_);
  }
  Matrix space() const { return space_; }

  // Calls pack(rows, first) on parts of the block's first `count` queries, which are quantised.
  template <class Pack>
  void queries(const Block& block, int count, const Pack& pack) const {
    const Tensor& q_scale = problem_.q_scale;
    std::fill_n(scale_addresses_, capacity_, q_scale.row<float>(block.task.b, block.head[0], 0));
    const RowList all = block.locate(problem_.q, count);
    for (int first = 0; first < count; first += capacity_) {
      const int part = std::min(capacity_, count - first);
      pack(convert({all.addresses + first, part, all.dim, all.dtype}, {scale_addresses_, part, 1},
                   space_),
           first);
    }
  }

  // Whether the latest tile's products and weights are still to be multiplied by these.
  bool leaves_scales() const { return kPacksCodes && in_use(); }
  const float* key_scales() const { return key_scales_; }
  const float* value_scales() const { return value_scales_; }

 private:
  HWY_NOINLINE RowList convert(const RowList& codes, const RowList& scales, Matrix to) const {
    with_span(codes.dtype, [&]<class Span>(std::type_identity<Span>) {
      dequantise_rows<Span>(codes, scales, to);
    });
    list_rows(reinterpret_cast<char*>(to.words), to.stride * std::ptrdiff_t{sizeof(float)},
              codes.count, addresses_);
    return {addresses_, codes.count, codes.dim * values_per_element(codes.dtype),
            kPacksCodes ? DType::bf16 : DType::fp32};
  }

  const Problem& problem_;
  const int capacity_;
  const Matrix space_;
  void **const addresses_, **const scale_addresses_;
  float *const key_scales_, *const value_scales_;
};

SDPA_END_PATH
