#include "kernels/cpu/onednn/graph.h"

#include <oneapi/dnnl/dnnl_debug.h>
#include <pthread.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <limits>
#include <map>
#include <oneapi/dnnl/dnnl_graph.hpp>

#include "kernels/cpu/common/placement.h"

namespace sdpa::kernels::onednn {
namespace {

namespace dg = dnnl::graph;
using Value = dg::logical_tensor;
using Type = Value::data_type;
using Kind = dg::op::kind;
using Dims = std::vector<std::int64_t>;

constexpr std::size_t kAlignment = 4096;

Type type_of(DType dtype) {
  if (dtype == DType::boolean) return Type::boolean;
  if (dtype == DType::bf16) return Type::bf16;
  if (dtype == DType::fp16) return Type::f16;
  if (dtype == DType::fp32) return Type::f32;
  refuse_dtype(dtype);
}

[[noreturn]] void throw_fault(const dnnl::error& error) {
  if (error.status == dnnl_out_of_memory) throw std::bad_alloc();
  throw std::runtime_error(std::string("oneDNN: ") + error.what() + ": " +
                           dnnl_status2str(error.status));
}

// The graph reads its scalars through pointers.
struct Scalars {
  float scale = 0;
  float softcap = 0;
  float hidden = -std::numeric_limits<float>::infinity();
  float dropout = 0;
  std::int64_t seed = 0;
  std::int64_t offset = 1;  // at 0, oneDNN 3.13 keeps or drops keys in runs of four
};

class GraphPlan : public Plan {
 public:
  GraphPlan(const Problem& p, Form form)
      : operands_(p, form),
        scalars_{.scale = p.softcap == 0 ? p.scale : p.scale / p.softcap,
                 .softcap = p.softcap,
                 .dropout = p.dropout},
        scores_shape_(operands_.q.shape) {
    scores_shape_.back() = operands_.k.shape[operands_.k.shape.size() - 2];
    Value scores = products();
    if (operands_.mask && form.masking == Masking::select) {
      scores = apply(Kind::Select, {input(operands_.mask), scores, scalar(&scalars_.hidden)});
    } else if (operands_.mask) {
      scores = apply(Kind::Add, {scores, input(operands_.mask)});
    }
    const Value weights = probabilities(scores, type_of(p.dtype()));
    const Value out = results_.emplace_back(input(operands_.out));
    graph_.add_op(dg::op(next_id_++, Kind::MatMul, {weights, input(operands_.v)}, {out}));
    compile(p.dtype());
  }

  void forward(const SdpaCall& call) override {
    scalars_.seed = static_cast<std::int64_t>(call.seed);
    keep_off_callers_cpu();
    operands_.refresh();
    try {
      if (scalars_.dropout != 0) bind_inputs();  // a host scalar is copied when it is bound
      compiled_.execute(stream_, inputs_, outputs_, scratchpad_);
      stream_.wait();
    } catch (const dnnl::error& error) {
      throw_fault(error);
    }
  }

 private:
  // Two of OpenMP's threads on one processor spin away a time slice at every barrier.
  void keep_off_callers_cpu() {
    const int threads = host().threads;
    const auto others = placement_.after_a_move(threads);
    if (!others) return;
    const pthread_t caller = pthread_self();
#pragma omp parallel num_threads(threads)
    if (pthread_equal(pthread_self(), caller) == 0) sched_setaffinity(0, sizeof *others, &*others);
  }

  Value input(const Operand& operand) {
    data_[next_id_] = operand.data;
    return {next_id_++, type_of(operand.dtype), operand.shape, operand.strides};
  }

  Value scalar(float* data) {
    data_[next_id_] = data;
    return {next_id_++, Type::f32, Dims{1}, Value::layout_type::strided};
  }

  Value host_scalar(void* data, Type type) {
    data_[next_id_] = data;
    return {next_id_++, type, 0, Value::layout_type::strided, Value::property_type::host_scalar};
  }

  // Every value between the two products has the scores' shape.
  Value add(dg::op op, const std::vector<Value>& arguments, Type type,
            const std::vector<Value>& further_outputs = {}) {
    const Value result(next_id_++, type, scores_shape_, Value::layout_type::strided);
    op.add_inputs(arguments);
    op.add_output(result);
    op.add_outputs(further_outputs);
    graph_.add_op(op);
    return result;
  }

  dg::op op(Kind kind) { return {next_id_++, kind}; }

  Value apply(Kind kind, const std::vector<Value>& arguments, Type type = Type::f32) {
    return add(op(kind), arguments, type);
  }

  Value products() {
    Value scores = add(op(Kind::MatMul).set_attr(dg::op::attr::transpose_b, true),
                       {input(operands_.q), input(operands_.k)}, Type::f32);
    scores = apply(Kind::Multiply, {scores, scalar(&scalars_.scale)});
    if (scalars_.softcap == 0) return scores;
    return apply(Kind::Multiply, {apply(Kind::Tanh, {scores}), scalar(&scalars_.softcap)});
  }

  // Dropout compiles only in the pattern for training, whose softmax has this second output.
  Value statistics() {
    Dims shape = scores_shape_;
    shape.back() = 1;
    const Value value(next_id_++, Type::f32, shape, Value::layout_type::strided);
    statistics_.resize(value.get_mem_size() / sizeof(float));
    data_[value.get_id()] = statistics_.data();
    return results_.emplace_back(value);
  }

  Value probabilities(const Value& scores, Type type) {
    dg::op softmax = op(Kind::SoftMax);
    softmax.set_attr(dg::op::attr::axis, std::int64_t{-1});
    if (operands_.may_hide_a_row) softmax.set_attr(dg::op::attr::mode, std::string("inf_as_zero"));
    if (scalars_.dropout == 0) return add(softmax, {scores}, type);
    const Value weights = add(softmax, {scores}, Type::f32, {statistics()});
    const Value kept = apply(Kind::Dropout, {weights, host_scalar(&scalars_.seed, Type::s64),
                                             host_scalar(&scalars_.offset, Type::s64),
                                             host_scalar(&scalars_.dropout, Type::f32)});
    return type == Type::f32 ? kept : apply(Kind::TypeCast, {kept}, type);
  }

  void compile(DType dtype) {
    graph_.finalize();
    const std::vector<dg::partition> partitions = graph_.get_partitions();
    const auto supported = [](const dg::partition& part) { return part.is_supported(); };
    refuse_if(dtype != DType::fp32 && !std::ranges::all_of(partitions, supported),
              "oneDNN has no " + name_of(dtype) + " kernels for this processor");
    refuse_if(partitions.size() != 1, "oneDNN has no attention pattern for this case");
    ports_ = partitions[0].get_input_ports();
    compiled_ = partitions[0].compile(ports_, results_, engine_);
    bind_inputs();
    for (const Value& result : results_) {
      outputs_.emplace_back(result, engine_, data_.at(result.get_id()));
    }

    // Given one, oneDNN does not allocate in each call. It holds whole matrices of scores.
    const Value scratchpad = compiled_.get_scratchpad_logical_tensor();
    const std::size_t bytes = (scratchpad.get_mem_size() / kAlignment + 1) * kAlignment;
    const std::size_t memory = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
    if (bytes <= memory / 2) scratch_.reset(std::aligned_alloc(kAlignment, bytes));
    if (!scratch_) throw std::bad_alloc();
    scratchpad_ = dg::tensor(scratchpad, engine_, scratch_.get());
  }

  void bind_inputs() {
    inputs_.clear();
    for (const Value& port : ports_) {
      void* data = data_.at(port.get_id());
      inputs_.push_back(port.get_property_type() == Value::property_type::host_scalar
                            ? dg::tensor::make_scalar_tensor(port, data)
                            : dg::tensor(port, engine_, data));
    }
  }

  Operands operands_;
  Scalars scalars_;
  cpu::Placement placement_;
  Dims scores_shape_;
  std::size_t next_id_ = 0;
  std::map<std::size_t, void*> data_;
  dnnl::engine engine_{dnnl::engine::kind::cpu, 0};
  dnnl::stream stream_{engine_};
  dg::graph graph_{dnnl::engine::kind::cpu};
  dg::compiled_partition compiled_;
  std::vector<Value> ports_, results_;
  std::vector<float> statistics_;
  std::vector<dg::tensor> inputs_, outputs_;
  std::unique_ptr<void, decltype(&std::free)> scratch_{nullptr, &std::free};
  dg::tensor scratchpad_;
};

}  // namespace

std::string library_version() {
  const dnnl_version_t& v = *dnnl_version();
  return std::to_string(v.major) + "." + std::to_string(v.minor) + "." + std::to_string(v.patch);
}

std::unique_ptr<Plan> compile(const Problem& problem, Form form) {
  try {
    return std::make_unique<GraphPlan>(problem, form);
  } catch (const dnnl::error& error) {
    refuse_if(error.status == dnnl_unimplemented, std::string("oneDNN: ") + error.what());
    throw_fault(error);
  }
}

}  // namespace sdpa::kernels::onednn
