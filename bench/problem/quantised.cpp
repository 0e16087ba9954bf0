#include "bench/problem/quantised.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>

#include "bench/base/parallel.h"
#include "bench/problem/operands.h"
#include "bench/problem/stored.h"
#include "bench/tensor/quantisation.h"

namespace sdpa {
namespace {

constexpr double kNsPerValue = 3;

// Each is exact in every format. The first is the end of the range on the extreme's own side, so
// that -8 and -128 occur too. Five of them do not repeat at any power of two.
double uneven_top(DType dtype, double extreme, std::int64_t turn) {
  constexpr std::array<double, 5> kSevenths{7, 4, 6, 3, 5};
  const CodeRange range = traits_of(dtype).codes.value();
  const std::size_t step = turn % kSevenths.size();
  if (step == 0) return extreme < 0 ? -range.lowest : range.highest;
  return std::floor(range.highest / 7) * kSevenths.at(step);
}

double low_top(DType dtype) {
  constexpr std::byte kLeastCode{1};
  std::array<double, 2> least{};
  load(dtype, &kLeastCode, values_per_element(dtype), least.data());
  return std::min(32 * least[0], traits_of(dtype).codes.value().highest);
}

float scale_at(const Case& c, double extreme, double top) {
  const float scale = scale_for(extreme, top);
  const bool is_ggmls = kv_scale_of(c) == KvScale::block32 && is_integer(kv_dtype_of(c));
  return is_ggmls ? raised_to_fp16(scale) : scale;
}

class Quantiser {
 public:
  Quantiser(const Case& c, Role role, const Tensors& wide, double magnitude, Fit fit, Tensors& into)
      : c_(c),
        role_(role),
        wide_(wide),
        from_(wide.at(role)),
        magnitude_(magnitude),
        fit_(fit),
        codes_(into.at(role)),
        scales_(into.at(scale_role_of(role))) {}

  void run() {
    if (!has_key_scales(c_)) set_shared_scales();
    const Shape shape = without_repeats(from_.shape());
    parallel_for(shape.rows(), kNsPerValue * shape.size[3],
                 [&](std::int64_t begin, std::int64_t end) {
                   std::vector<double> values(shape.size[3]);
                   for (std::int64_t i = begin; i < end; ++i) {
                     quantise_row(i / shape.size[2] / shape.size[1],
                                  i / shape.size[2] % shape.size[1], i % shape.size[2], values);
                   }
                 });
  }

 private:
  float scale_of_values(double extreme, std::int64_t turn) const {
    const DType dtype = codes_.shape().dtype;
    switch (fit_) {
      case Fit::highest:
        break;
      case Fit::low:
        return scale_at(c_, extreme, low_top(dtype));
      case Fit::uneven:
        return scale_at(c_, extreme, uneven_top(dtype, extreme, turn + (role_ == Role::v ? 2 : 0)));
    }
    return scale_at(c_, extreme, traits_of(dtype).codes.value().highest);
  }

  // Over the rows within the entry's length.
  double extreme_of_head(std::int64_t b, std::int64_t h) const {
    const auto [seq_q, seq_kv] = lengths_of(c_, b);
    std::vector<double> values(width_of(c_, role_));
    std::vector<double> extremes(role_ == Role::q ? seq_q : seq_kv);
    for (std::size_t row = 0; row < extremes.size(); ++row) {
      load_operand(c_, wide_, role_, b, h, row, values);
      extremes[row] = extreme_of(values);
    }
    return magnitude_ * extreme_of(extremes);
  }

  void set_shared_scales() {
    const std::int64_t heads = from_.shape().size[1];
    const std::int64_t group = heads / c_.kv_heads;
    std::vector<double> extremes(c_.batch * heads);
    parallel_for(std::ssize(extremes),
                 1.0 * (role_ == Role::q ? c_.seq_q : c_.seq_kv) * c_.head_dim,
                 [&](std::int64_t begin, std::int64_t end) {
                   for (std::int64_t i = begin; i < end; ++i)
                     extremes[i] = extreme_of_head(i / heads, i % heads);
                 });
    // By the place of the scale of the group's first head.
    std::map<std::int64_t, std::vector<double>> sharing;
    const Shape shape = without_repeats(scales_.shape());
    for (std::int64_t i = 0; i < std::ssize(extremes); ++i)
      sharing[shape.offset(i / heads, i % heads / group * group, 0)].push_back(extremes[i]);
    for (std::int64_t b = 0; b < shape.size[0]; ++b) {
      for (std::int64_t h = 0; h < shape.size[1]; ++h) {
        const double extreme = extreme_of(sharing.at(shape.offset(b, h / group * group, 0)));
        store(DType::fp32, scale_of_values(extreme, 2 * b + h / group), scales_.row(b, h, 0));
      }
    }
  }

  // `outer` is a batch entry or a page.
  void quantise_row(std::int64_t outer, std::int64_t h, std::int64_t row,
                    std::span<double> values) {
    load(from_.shape().dtype, from_.row(outer, h, row), std::ssize(values), values.data());
    for (double& value : values) value *= magnitude_;
    const std::int64_t blocks = scales_.shape().size[3];
    const std::size_t width = values.size() / blocks;
    for (std::int64_t block = 0; block < blocks; ++block) {
      const std::span<double> part = values.subspan(block * width, width);
      std::byte* scale = scales_.row(outer, h, row) + block * sizeof(float);
      if (has_key_scales(c_))
        store(DType::fp32, scale_of_values(extreme_of(part), 2 * outer + h + row + block), scale);
      quantise(codes_.shape().dtype, part, static_cast<float>(load(DType::fp32, scale)),
               codes_.row(outer, h, row) + block * (codes_.shape().row_bytes() / blocks));
    }
  }

  const Case& c_;
  Role role_;
  const Tensors& wide_;
  const Tensor& from_;
  double magnitude_;
  Fit fit_;
  Tensor& codes_;
  Tensor& scales_;
};

bool starts_every_row_of(const Tensor& part, const Tensor& whole) {
  for (std::int64_t row = 0; row < part.shape().rows(); ++row) {
    if (std::memcmp(part.bytes().data() + part.shape().offset(row),
                    whole.bytes().data() + whole.shape().offset(row),
                    part.shape().row_bytes()) != 0)
      return false;
  }
  return true;
}

void copy_start_of_rows(const Tensor& whole, Tensor& part) {
  Shape start = whole.shape();
  start.size[3] = part.shape().size[3];
  copy_elements(whole.bytes().data(), start, part);
}

}  // namespace

Case unquantised(Case c) {
  if (is_quantised(c.dtype)) {
    if (c.mask != MaskKind::none) c.mask_dtype = mask_dtype_of(c);
    c.dtype = has_stored_operands(c) ? stored_dtype(c) : output_dtype_of(c);
  }
  c.kv_dtype.reset();
  c.kv_scale.reset();
  return c;
}

Magnitudes generated_magnitudes(const Case& c) {
  return {8, 1.0 / 8, has_latent_values(c) ? 1.0 / 8 : 1.0 / 32};
}

Tensors quantise_inputs(const Case& c, Tensors wide, Magnitudes magnitudes, Fit fit) {
  Tensors inputs;
  for (const auto& [role, shape] : shapes_of(c)) {
    if (is_quantised(shape.dtype) || operand_of(role) != role) inputs.emplace(role, shape);
  }
  if (inputs.contains(Role::q)) {
    Quantiser(c, Role::q, wide, magnitudes.q, fit, inputs).run();
  } else if (magnitudes.q != 1) {
    change_elements(wide.at(Role::q), magnitudes.q, 0);
  }
  Quantiser(c, Role::k, wide, magnitudes.k, fit, inputs).run();
  if (has_latent_values(c) && starts_every_row_of(wide.at(Role::v), wide.at(Role::k))) {
    copy_start_of_rows(inputs.at(Role::k), inputs.at(Role::v));
    copy_start_of_rows(inputs.at(Role::k_scale), inputs.at(Role::v_scale));
  } else {
    Quantiser(c, Role::v, wide, magnitudes.v, fit, inputs).run();
  }
  inputs.merge(wide);
  return inputs;
}

float own_scale(const Case& c, std::span<const double> values) {
  return scale_at(c, extreme_of(values), traits_of(kv_dtype_of(c)).codes.value().highest);
}

}  // namespace sdpa
