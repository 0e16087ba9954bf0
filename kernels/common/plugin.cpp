#include "kernels/common/plugin.h"

#include <new>
#include <string>

#include "kernels/common/wrong_device.h"

namespace sdpa::kernels {
namespace {

// The ABI's functions carry no context, and a library holds one backend.
const SdpaHost* current_host = nullptr;
Definition definition;

struct Prepared {
  int pass;
  std::unique_ptr<Plan> plan;
};

DType dtype_of(DLDataType type) {
  for (const DTypeRow& row : kDTypeTable) {
    const auto [code, bits, lanes] = row.dlpack;
    if (type.code == code && type.bits == bits && type.lanes == lanes) return row.dtype;
  }
  throw Refusal("it does not know the DLPack type with code " + std::to_string(type.code) +
                ", bits " + std::to_string(type.bits) + " and lanes " + std::to_string(type.lanes));
}

Tensor tensor_of(const SdpaProblem& problem, std::int32_t role) {
  const DLTensor* dl = sdpa_tensor(&problem, role);
  if (dl == nullptr) return {};
  Tensor tensor{.data = dl->data, .dtype = dtype_of(dl->dtype)};
  for (int axis = 0; axis < dl->ndim; ++axis) {
    tensor.shape[axis] = dl->shape[axis];
    tensor.stride[axis] = dl->strides[axis];
  }
  return tensor;
}

Problem problem_of(const SdpaProblem& p) {
  // An earlier host's struct ends before these fields, and never has their features.
  const auto rule = [&](std::uint64_t feature, std::int64_t SdpaProblem::* field, int absent) {
    return (p.features & feature) != 0 ? static_cast<int>(p.*field) : absent;
  };
  return {.batch = static_cast<int>(p.batch),
          .heads = static_cast<int>(p.heads),
          .kv_heads = static_cast<int>(p.kv_heads),
          .seq_q = static_cast<int>(p.seq_q),
          .seq_kv = static_cast<int>(p.seq_kv),
          .head_dim = static_cast<int>(p.head_dim),
          .head_dim_v = static_cast<int>(p.head_dim_v),
          .pass = p.pass,
          .causal = p.causal,
          .window = static_cast<int>(p.window),
          .window_left = rule(SDPA_FEATURE_WINDOW_SIDES, &SdpaProblem::window_left, -1),
          .window_right = rule(SDPA_FEATURE_WINDOW_SIDES, &SdpaProblem::window_right, -1),
          .chunk = rule(SDPA_FEATURE_CHUNK, &SdpaProblem::attention_chunk, 0),
          .prefix = rule(SDPA_FEATURE_PREFIX, &SdpaProblem::prefix, 0),
          .topk = rule(SDPA_FEATURE_TOPK, &SdpaProblem::topk, 0),
          .topk_block = rule(SDPA_FEATURE_TOPK, &SdpaProblem::topk_block, 1),
          .page_size = static_cast<int>(p.page_size),
          .scale = static_cast<float>(p.scale),
          .dropout = static_cast<float>(p.dropout),
          .softcap = static_cast<float>(p.softcap),
          .host_lengths = p.lengths,
          .q = tensor_of(p, SDPA_ROLE_Q),
          .k = tensor_of(p, SDPA_ROLE_K),
          .v = tensor_of(p, SDPA_ROLE_V),
          .mask = tensor_of(p, SDPA_ROLE_MASK),
          .out = tensor_of(p, SDPA_ROLE_OUT),
          .lse = tensor_of(p, SDPA_ROLE_LSE),
          .sinks = tensor_of(p, SDPA_ROLE_SINKS),
          .lengths = tensor_of(p, SDPA_ROLE_LENGTHS),
          .page_table = tensor_of(p, SDPA_ROLE_PAGE_TABLE),
          .grad_out = tensor_of(p, SDPA_ROLE_GRAD_OUT),
          .grad_q = tensor_of(p, SDPA_ROLE_GRAD_Q),
          .grad_k = tensor_of(p, SDPA_ROLE_GRAD_K),
          .grad_v = tensor_of(p, SDPA_ROLE_GRAD_V),
          .state = tensor_of(p, SDPA_ROLE_STATE),
          .alibi_slopes = tensor_of(p, SDPA_ROLE_ALIBI_SLOPES),
          .indices = tensor_of(p, SDPA_ROLE_INDICES),
          .q_scale = tensor_of(p, SDPA_ROLE_Q_SCALE),
          .k_scale = tensor_of(p, SDPA_ROLE_K_SCALE),
          .v_scale = tensor_of(p, SDPA_ROLE_V_SCALE),
          .kv_scale = sdpa_tensor(&p, SDPA_ROLE_K_SCALE) != nullptr ? static_cast<int>(p.kv_scale)
                                                                    : SDPA_KV_SCALE_NONE};
}

void require_dtype(const Tensor& tensor, std::string_view name, DTypeSet taken) {
  if (!tensor || taken.has(tensor.dtype)) return;
  throw Refusal("it does not take " + std::string(name) + " in " + name_of(tensor.dtype));
}

void require_dtypes(const Problem& p) {
  require_dtype(p.q, "Q", definition.dtypes);
  require_dtype(p.mask, "a mask", definition.mask_dtypes);
  if (p.is_quantised() && !p.q_scale) require_dtype(p.k, "a quantised K", definition.kv_dtypes);
  const auto require_same = [&](const Tensor& tensor, DType wanted) {
    if (!tensor || tensor.dtype == wanted) return;
    require_dtype(tensor, "Q in " + name_of(p.dtype()) + " with K, V, an output or a gradient", {});
  };
  require_same(p.k, p.is_quantised() && !p.q_scale ? p.k.dtype : p.dtype());
  require_same(p.v, p.k.dtype);
  for (const Tensor* tensor : {&p.out, &p.grad_out, &p.grad_q, &p.grad_k, &p.grad_v})
    require_same(*tensor, p.q_scale ? DType::bf16 : p.dtype());
  for (const Tensor* scale : {&p.q_scale, &p.k_scale, &p.v_scale})
    require_dtype(*scale, "a scale", {DType::fp32});
  require_dtype(p.lse, "the log-sum-exp", {DType::fp32});
  require_dtype(p.sinks, "sinks", {DType::fp32});
  require_dtype(p.state, "a state", {DType::fp32});
  require_dtype(p.alibi_slopes, "ALiBi's slopes", {DType::fp32});
  require_dtype(p.indices, "indices", {DType::int32});
  require_dtype(p.lengths, "lengths", {DType::int32});
  require_dtype(p.page_table, "a page table", {DType::int32});
}

template <class Body>
SdpaStatus guarded(const Body& body) {
  try {
    body();
    return SDPA_OK;
  } catch (const Refusal& refusal) {
    if (dynamic_cast<const WrongDevice*>(&refusal)) host().note("wrong_device", "true");
    host().explain(refusal.what());
    return SDPA_UNSUPPORTED;
  } catch (const std::bad_alloc&) {
    host().explain("no memory for the backend's workspace");
    return SDPA_OUT_OF_MEMORY;
  } catch (const std::exception& error) {
    host().explain(error.what());
    return SDPA_ERROR;
  }
}

SdpaStatus accept(const SdpaProblem* problem) {
  return guarded([&] {
    const Problem p = problem_of(*problem);
    if (definition.accept != nullptr) definition.accept(p);
    require_dtypes(p);
  });
}

SdpaStatus prepare(const SdpaProblem* problem, void** plan) {
  return guarded([&] {
    const Problem p = problem_of(*problem);
    require_dtypes(p);
    *plan = new Prepared{p.pass, definition.prepare(p)};
  });
}

SdpaStatus run(void* plan, const SdpaCall* call) {
  const auto& prepared = *static_cast<Prepared*>(plan);
  return guarded([&] {
    if (prepared.pass != SDPA_PASS_BACKWARD) prepared.plan->forward(*call);
    if (prepared.pass != SDPA_PASS_FORWARD) prepared.plan->backward(*call);
  });
}

SdpaStatus forward(void* plan, const SdpaCall* call) {
  return guarded([&] { static_cast<Prepared*>(plan)->plan->forward(*call); });
}

void release(void* plan) { delete static_cast<Prepared*>(plan); }

}  // namespace

void Plan::backward(const SdpaCall& /*call*/) { throw Refusal("no backward pass"); }

const SdpaHost& host() { return *current_host; }

const SdpaHost& lender() {
  static constexpr SdpaHost kNothing{.device = {kDLCPU, 0}};
  return current_host != nullptr && SDPA_HAS(current_host, stream) ? *current_host : kNothing;
}

const SdpaBackend* publish(const SdpaHost* host, Definition (*define)()) {
  current_host = host;
  const SdpaStatus status = guarded([&] { definition = define(); });
  // Only a refusal leaves its cases unsupported. With this note they count as crashed.
  if (status != SDPA_OK && status != SDPA_UNSUPPORTED) host->note("start_fault", "true");
  if (status != SDPA_OK) return nullptr;
  static SdpaBackend backend{};
  backend.size = sizeof backend;
  backend.abi_version = SDPA_ABI_VERSION;
  backend.description = definition.description.c_str();
  backend.features = definition.features;
  backend.accept = accept;
  backend.prepare = prepare;
  backend.run = run;
  backend.release = release;
  backend.forward = forward;
  return &backend;
}

}  // namespace sdpa::kernels
