#include "kernels/cuda/cudnn/graph.h"

#include "kernels/common/plugin.h"
#include "kernels/cuda/cudnn/form.h"
#include "kernels/cuda/cudnn/frontend.h"

namespace sdpa::kernels::cuda::cudnn {
namespace {

namespace modifiers = fe::graph::attn::score_modifiers;
using Value = std::shared_ptr<fe::graph::Tensor_attributes>;
using Subgraph = std::shared_ptr<fe::graph::Graph>;
using Dims = std::vector<std::int64_t>;

fe::DataType_t type_of(DType dtype) {
  if (dtype == DType::fp16) return fe::DataType_t::HALF;
  if (dtype == DType::bf16) return fe::DataType_t::BFLOAT16;
  if (dtype == DType::e4m3) return fe::DataType_t::FP8_E4M3;
  if (dtype == DType::fp32) return fe::DataType_t::FLOAT;
  if (dtype == DType::int32) return fe::DataType_t::INT32;
  refuse_dtype(dtype);
}

class FrontendGraph : public Graph {
 public:
  FrontendGraph(const Problem& problem, const Extras& extras, const Target& target,
                bool with_lengths)
      : p_(problem), extras_(extras), target_(target) {
    graph_.set_io_data_type(type_of(p_.dtype()))
        .set_intermediate_data_type(fe::DataType_t::FLOAT)
        .set_compute_data_type(fe::DataType_t::FLOAT)
        .set_sm_version(target.capability);
    if (!with_lengths) return;
    seq_q_ = input(extras.seq_q, fe::DataType_t::INT32, {p_.batch, 1, 1, 1}, {1, 1, 1, 1});
    seq_kv_ = input(extras.seq_kv, fe::DataType_t::INT32, {p_.batch, 1, 1, 1}, {1, 1, 1, 1});
  }

  void build_forward() {
    auto options = options_of<fe::graph::SDPA_attributes>();
    options.set_generate_stats(static_cast<bool>(p_.lse));
    if (p_.page_size != 0) {
      options.set_paged_attention_k_table(page_table())
          .set_paged_attention_v_table(page_table())
          .set_paged_attention_max_seq_len_kv(p_.seq_kv);
    }
    const auto [out, statistics] =
        p_.q_scale ? attend_in_fp8(options)
                   : graph_.sdpa(input(p_.q), input(p_.k), input(p_.v), options);
    output(out, p_.out);
    if (p_.lse) output(statistics, p_.lse);
    choose_engines();
  }

  void build_backward() {
    auto options = options_of<fe::graph::SDPA_backward_attributes>();
    if (p_.softcap != 0) {
      options.set_score_mod_bprop([this](const Subgraph& graph, const Value& gradient) {
        return softcap_.backward(graph, gradient, cap_);
      });
    }
    const auto [grad_q, grad_k, grad_v] =
        graph_.sdpa_backward(input(p_.q), input(p_.k), input(p_.v), input(p_.out),
                             input(p_.grad_out), input(p_.lse), options);
    output(grad_q, p_.grad_q);
    output(grad_k, p_.grad_k);
    output(grad_v, p_.grad_v);
    choose_engines();
  }

  std::string engine() const override {
    std::string name;
    require(compiled_ ? graph_.get_plan_name(name) : graph_.get_plan_name_at_index(0, name));
    return name;
  }

  void compile() override {
    require_support(graph_.build_plans());
    compiled_ = true;
  }

  std::int64_t workspace_bytes() const override {
    std::int64_t bytes = 0;
    require(graph_.get_workspace_size(bytes));
    return bytes;
  }

  void execute(cudnnHandle_t handle, void* workspace) override {
    require(graph_.execute(handle, pointers_, workspace));
  }

 private:
  void bind(fe::graph::Tensor_attributes& value, void* data, fe::DataType_t type, const Dims& shape,
            const Dims& strides) {
    const auto id = static_cast<std::int64_t>(pointers_.size()) + 1;
    pointers_[id] = data;
    value.set_uid(id).set_data_type(type).set_dim(shape).set_stride(strides);
  }

  Value input(void* data, fe::DataType_t type, const Dims& shape, const Dims& strides) {
    fe::graph::Tensor_attributes value;
    bind(value, data, type, shape, strides);
    return graph_.tensor(value);
  }

  static Dims shape_of(const Tensor& t) { return {t.shape, t.shape + 4}; }
  static Dims strides_of(const Tensor& t) { return {t.stride[0], t.stride[1], t.stride[2], 1}; }

  Value input(const Tensor& t) {
    return input(t.data, type_of(t.dtype), shape_of(t), strides_of(t));
  }

  void output(const Value& value, const Tensor& t) {
    bind(value->set_output(true), t.data, type_of(t.dtype), shape_of(t), strides_of(t));
  }

  // cuDNN broadcasts a batch or head axis of size 1. Rows repeat by their stride of 0.
  Value bias() {
    Tensor t = p_.mask;
    std::int64_t extent = std::max((t.shape[3] + 7) / 8 * 8, t.shape[2] * t.stride[2]);
    for (const int axis : {1, 0}) {
      if (t.shape[axis] == 1) t.stride[axis] = extent;
      extent = t.shape[axis] * t.stride[axis];
    }
    if (p_.seq_q == 1) t.stride[2] = (t.shape[3] + 7) / 8 * 8;
    t.shape[2] = p_.seq_q;
    return input(t);
  }

  Value page_table() {
    const Tensor& t = p_.page_table;
    return input(t.data, fe::DataType_t::INT32, {p_.batch, 1, t.shape[1], 1},
                 {t.stride[0], t.stride[0], 1, 1});
  }

  Value by_head(const Tensor& t) {
    return input(t.data, fe::DataType_t::FLOAT, {1, p_.heads, 1, 1}, {p_.heads, 1, 1, 1});
  }

  Value scalar_on_device(void* data) {
    return input(data, fe::DataType_t::INT64, {1, 1, 1, 1}, {1, 1, 1, 1});
  }

  // The output and the statistics.
  std::array<Value, 2> attend_in_fp8(const fe::graph::SDPA_attributes& options) {
    const auto one_float = [](void* data) {
      return Tensor{data, DType::fp32, {1, 1, 1, 1}, {1, 1, 1, 1}};
    };
    const auto scale = [&](const Tensor& of_case) { return input(one_float(of_case.data)); };
    // A graph that is only planned has no memory.
    const auto own = [&](float Fp8Scalars::* field) {
      return one_float(extras_.fp8 != nullptr ? &(extras_.fp8->*field) : nullptr);
    };
    const auto [out, statistics, amax_s, amax_o] = graph_.sdpa_fp8(
        input(p_.q), input(p_.k), input(p_.v), scale(p_.q_scale), scale(p_.k_scale),
        scale(p_.v_scale), input(own(&Fp8Scalars::descale_s)), input(own(&Fp8Scalars::scale_s)),
        input(own(&Fp8Scalars::scale_o)), options);
    output(amax_s, own(&Fp8Scalars::amax_s));
    output(amax_o, own(&Fp8Scalars::amax_o));
    return {out, statistics};
  }

  fe::DiagonalAlignment_t alignment() const {
    return band_.bottom_right ? fe::DiagonalAlignment_t::BOTTOM_RIGHT
                              : fe::DiagonalAlignment_t::TOP_LEFT;
  }

  // The operations of cuDNN's own ALiBi. Its option for them makes the slopes itself, from the
  // count of heads, so that it would not read the case's.
  Value with_alibi(const Subgraph& graph, const Value& scores) const {
    const auto operation = [](fe::PointwiseMode_t mode, fe::DataType_t type) {
      return fe::graph::Pointwise_attributes().set_mode(mode).set_compute_data_type(type);
    };
    constexpr auto kInt = fe::DataType_t::INT32;
    constexpr auto kFloat = fe::DataType_t::FLOAT;
    const auto index = operation(fe::PointwiseMode_t::GEN_INDEX, kInt);
    const Value row = graph->pointwise(scores, fe::graph::Pointwise_attributes(index).set_axis(2));
    const Value key = graph->pointwise(scores, fe::graph::Pointwise_attributes(index).set_axis(3));
    const Value ahead = graph->pointwise(key, row, operation(fe::PointwiseMode_t::SUB, kInt));
    for (const Value& value : {row, key, ahead}) value->set_data_type(kInt);
    const Value bias =
        graph->pointwise(ahead, slopes_, operation(fe::PointwiseMode_t::MUL, kFloat));
    return graph->pointwise(scores, bias, operation(fe::PointwiseMode_t::ADD, kFloat));
  }

  // A graph that modifies scores may use none of the masking options, so it does their work too.
  Value modified_and_hidden(const Subgraph& graph, Value scores) {
    if (cap_) scores = softcap_.forward(graph, scores, cap_);
    if (slopes_) scores = with_alibi(graph, scores);
    if (seq_q_) scores = modifiers::padding_mask(graph, scores, seq_kv_, seq_q_);
    if (!band_) return scores;
    return modifiers::sliding_window_mask(graph, scores, alignment(), band_.left, band_.right,
                                          p_.seq_q, p_.seq_kv, seq_q_, seq_kv_);
  }

  // What the two passes have in common.
  template <class Options>
  Options options_of() {
    Options options;
    options.set_attn_scale(p_.scale);
    if (p_.mask) options.set_bias(bias());
    if (seq_q_) options.set_seq_len_q(seq_q_).set_seq_len_kv(seq_kv_);
    if (p_.dropout != 0) {
      options.set_dropout(p_.dropout, scalar_on_device(extras_.seed),
                          scalar_on_device(extras_.offset));
    }
    // The backward pass finds the sinks in the statistics.
    if (p_.sinks && std::is_same_v<Options, fe::graph::SDPA_attributes>) {
      options.set_sink_token(by_head(p_.sinks));
    }
    if (p_.softcap != 0) cap_ = graph_.tensor(p_.softcap, fe::graph::ScalarType::RUNTIME_PARAM);
    if (p_.alibi_slopes) slopes_ = by_head(p_.alibi_slopes);
    if (cap_ || slopes_) {
      options.set_score_mod([this](const Subgraph& graph, const Value& scores) {
        return modified_and_hidden(graph, scores);
      });
      return options;
    }
    options.set_padding_mask(seq_q_ != nullptr);
    options.set_diagonal_alignment(alignment());
    if (band_.left) options.set_diagonal_band_left_bound(*band_.left);
    if (band_.right) options.set_diagonal_band_right_bound(*band_.right);
    return options;
  }

  void choose_engines() {
    if (target_.handle == nullptr) {
      const auto device = std::make_shared<fe::DeviceProperties>();
      require(device->deserialize({target_.description.begin(), target_.description.end()}));
      graph_.set_device_properties(device);
    }
    require_support(graph_.validate());
    require_support(graph_.build_operation_graph(target_.handle));
    require_support(graph_.create_execution_plans({fe::HeurMode_t::A}));
    require_support(graph_.check_support());
  }

  Problem p_;
  DiagonalBand band_ = diagonal_band(p_);
  Extras extras_;
  Target target_;
  fe::graph::Graph graph_;
  std::unordered_map<std::int64_t, void*> pointers_;
  bool compiled_ = false;
  Value seq_q_, seq_kv_, cap_, slopes_;
  modifiers::Softcap softcap_;
};

}  // namespace

bool backward_needs_lengths(const Problem& p) {
  return needs_lengths(p) || (p.pass != SDPA_PASS_FORWARD && p.softcap == 0 && !p.alibi_slopes &&
                              p.seq_kv % 128 != 0 && cudnnGetVersion() <= 91500);
}

std::unique_ptr<Graph> forward_graph(const Problem& p, const Extras& extras, const Target& target) {
  auto graph = std::make_unique<FrontendGraph>(p, extras, target, needs_lengths(p));
  graph->build_forward();
  return graph;
}

std::unique_ptr<Graph> backward_graph(const Problem& p, const Extras& extras,
                                      const Target& target) {
  auto graph = std::make_unique<FrontendGraph>(p, extras, target, backward_needs_lengths(p));
  graph->build_backward();
  return graph;
}

}  // namespace sdpa::kernels::cuda::cudnn
