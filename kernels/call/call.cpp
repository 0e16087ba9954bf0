#include "kernels/call/call.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <memory>
#include <mutex>
#include <span>
#include <string>

namespace sdpa::call {

using std::int64_t;

// As python/sdpa_bench/calls/kernel.py packs it.
struct Lent {
  SdpaBackendEntry entry;
  int64_t device_type, device_id, threads;
  int64_t alignment;  // in bytes, that the backend needs of an address; 0 for none
  const char* (*option)(const char* key);
  // GOMP_parallel, which every OpenMP runtime has.
  void (*openmp)(void (*work)(void*), void* closure, unsigned threads, unsigned flags);
  int (*thread_number)();  // omp_get_thread_num
  void* (*allocate)(size_t bytes);
  void (*deallocate)(void* memory);
  void (*wait)();  // for the stream, before a plan is released
};

struct Plugin {
  Lent lent;
  SdpaHost host{.device = {kDLCPU, 0}};
  SdpaBackend backend{};
  std::mutex mutex;
};

namespace {

constexpr int64_t kMostSize = int64_t{1} << 30;

// The ABI's callbacks carry no context.
thread_local const Plugin* active = nullptr;
thread_local std::string reason;

void run_on_openmp(void (*work)(void*, int32_t), void* closure, int32_t threads) {
  const Lent& lent = active->lent;
  auto take_part = [=, number = lent.thread_number] { work(closure, number()); };
  lent.openmp([](void* part) { (*static_cast<decltype(take_part)*>(part))(); }, &take_part, threads,
              0);
}

bool is_regular(const Arguments& arguments, std::span<const Operand> operands) {
  const int64_t *q = operands[0].shape, *k = operands[1].shape, *v = operands[2].shape;
  const int64_t* out = operands[3].shape;
  const int64_t alignment = arguments.plugin->lent.alignment;
  for (const Operand& operand : operands) {
    if (alignment != 0 && reinterpret_cast<uintptr_t>(operand.data) % alignment != 0) return false;
    const std::array scores{q[0], q[1], q[2], k[2]};
    for (int axis = 0; axis < 4; ++axis) {
      const int64_t size = operand.shape[axis];
      if (size < 1 || size > kMostSize) return false;
      if (operand.role == SDPA_ROLE_MASK && size != 1 && size != scores[axis]) return false;
    }
    const bool has_rows = operand.role == SDPA_ROLE_MASK || operand.strides[3] == 1;
    if (operand.data == nullptr || (!has_rows && operand.shape[3] != 1)) return false;
  }
  const bool heads_fit = arguments.enable_gqa != 0 ? q[1] % k[1] == 0 : q[1] == k[1] || k[1] == 1;
  return heads_fit && k[0] == q[0] && k[3] == q[3] && std::equal(k, k + 3, v) &&
         std::equal(q, q + 3, out) && out[3] == v[3];
}

// With causality in its plainest form, as the harness gives it.
SdpaProblem problem_of(const Arguments& arguments, std::span<const Operand> operands) {
  const int64_t *q = operands[0].shape, *k = operands[1].shape;
  auto causal = static_cast<int32_t>(arguments.causal);
  if (causal == SDPA_CAUSAL_BOTTOM_RIGHT && q[2] == 1) causal = SDPA_CAUSAL_NONE;
  if (causal == SDPA_CAUSAL_BOTTOM_RIGHT && q[2] == k[2]) causal = SDPA_CAUSAL_TOP_LEFT;
  const auto bit = [](bool is_needed, uint64_t feature) { return is_needed ? feature : 0; };
  return {.size = sizeof(SdpaProblem),
          .pass = static_cast<int32_t>(arguments.pass),
          .features = bit(causal == SDPA_CAUSAL_TOP_LEFT, SDPA_FEATURE_CAUSAL) |
                      bit(causal == SDPA_CAUSAL_BOTTOM_RIGHT, SDPA_FEATURE_BOTTOM_RIGHT) |
                      bit(q[1] != k[1], SDPA_FEATURE_GQA) |
                      bit(std::ranges::count(operands, SDPA_ROLE_MASK, &Operand::role) > 0,
                          SDPA_FEATURE_MASK) |
                      bit(arguments.dropout > 0, SDPA_FEATURE_DROPOUT) |
                      bit(arguments.softcap > 0, SDPA_FEATURE_SOFTCAP) |
                      bit(arguments.pass != SDPA_PASS_FORWARD, SDPA_FEATURE_BACKWARD),
          .batch = q[0],
          .heads = q[1],
          .kv_heads = k[1],
          .seq_q = q[2],
          .seq_kv = k[2],
          .head_dim = q[3],
          .head_dim_v = operands[2].shape[3],
          .scale = std::isnan(arguments.scale) ? 1 / std::sqrt(q[3]) : arguments.scale,
          .dropout = arguments.dropout,
          .softcap = arguments.softcap,
          .causal = causal,
          .window_left = -1,
          .window_right = -1,
          .topk_block = 1};
}

// PyTorch leaves any stride on an axis of one element, and the ABI does not.
SdpaTensor tensor_of(Operand& operand, DLDevice device) {
  for (int axis = 3; axis >= 0; --axis) {
    if (operand.shape[axis] != 1) continue;
    const int64_t packed = axis == 3 ? 1 : operand.strides[axis + 1] * operand.shape[axis + 1];
    operand.strides[axis] = operand.role == SDPA_ROLE_MASK ? 0 : packed;
  }
  const DLDataType dtype{static_cast<uint8_t>(operand.dtype),
                         static_cast<uint8_t>(operand.dtype >> 8), 1};
  return {sizeof(SdpaTensor),
          static_cast<int32_t>(operand.role),
          {operand.data, device, operand.role == SDPA_ROLE_LSE ? 3 : 4, dtype, operand.shape,
           operand.strides, 0}};
}

SdpaStatus refuse(const char* why) {
  reason = why;
  return SDPA_UNSUPPORTED;
}

SdpaStatus run_plan(const Plugin& plugin, void* plan, const SdpaCall& call) {
  const SdpaBackend& backend = plugin.backend;
  SdpaStatus status = backend.upload != nullptr ? backend.upload(plan) : SDPA_OK;
  if (status == SDPA_OK) status = backend.run(plan, &call);
  if (plugin.lent.wait != nullptr) plugin.lent.wait();
  for (const auto step : {backend.synchronize, backend.download}) {
    if (status == SDPA_OK && step != nullptr) status = step(plan);
  }
  if (status != SDPA_OK || backend.output == nullptr) return status;
  for (const int role : {SDPA_ROLE_OUT, SDPA_ROLE_GRAD_Q, SDPA_ROLE_GRAD_K, SDPA_ROLE_GRAD_V}) {
    if (backend.output(plan, role) != nullptr) return refuse("it keeps its outputs to itself");
  }
  return SDPA_OK;
}

SdpaStatus call_plugin(const Arguments& arguments, std::span<Operand> operands) {
  Plugin& plugin = *arguments.plugin;
  const SdpaBackend& backend = plugin.backend;
  SdpaProblem problem = problem_of(arguments, operands);
  if ((problem.features & ~backend.features) != 0) return refuse("it lacks a feature of the call");

  std::array<SdpaTensor, kRoles> tensors;
  std::array<const SdpaTensor*, kRoles> list;
  for (Operand& operand : operands) {
    tensors[problem.tensor_count] = tensor_of(operand, plugin.host.device);
    list[problem.tensor_count] = &tensors[problem.tensor_count];
    ++problem.tensor_count;
  }
  problem.tensors = list.data();

  const std::scoped_lock lock(plugin.mutex);
  active = &plugin;
  plugin.host.threads = static_cast<int32_t>(arguments.threads);
  plugin.host.stream = arguments.stream;
  SdpaStatus status = backend.accept != nullptr ? backend.accept(&problem) : SDPA_OK;
  void* plan = nullptr;
  if (status == SDPA_OK) status = backend.prepare(&problem, &plan);
  if (status != SDPA_OK) return status;
  status = run_plan(plugin, plan, {sizeof(SdpaCall), arguments.stream, arguments.seed});
  if (backend.release != nullptr) backend.release(plan);
  return status;
}

}  // namespace

SdpaStatus attend(Arguments& arguments) {
  const std::span all(arguments.operands);
  if (!is_regular(arguments, all.first(arguments.count))) return kIrregular;

  // Every backend may write a log-sum-exp. On the CPU its room is made here.
  struct alignas(256) Lines {
    float values[64];
  };
  Lines few;
  std::unique_ptr<Lines[]> many;
  if (arguments.plugin->host.device.device_type == kDLCPU) {
    const int64_t* q = all[0].shape;
    const int64_t lines = (q[0] * q[1] * q[2] + 63) / 64;
    if (lines > 1) many.reset(new (std::nothrow) Lines[lines]);
    if (lines > 1 && !many) return SDPA_OUT_OF_MEMORY;
    all[arguments.count++] = {SDPA_ROLE_LSE,
                              kDLFloat + 256 * 32,
                              many ? many.get() : &few,
                              {q[0], q[1], q[2], 1},
                              {q[1] * q[2], q[2], 1, 1}};
  }
  return call_plugin(arguments, all.first(arguments.count));
}

#pragma GCC visibility push(default)
extern "C" {

// Why this thread's latest call failed. Asking clears it.
const char* sdpa_call_reason() {
  thread_local std::string given;
  given.swap(reason);
  reason.clear();
  return given.c_str();
}

// Null where the backend is unavailable. A plugin is never closed.
void* sdpa_call_open(const char* packed, uint64_t* features, const char** description) {
  auto plugin = std::make_unique<Plugin>();
  std::memcpy(&plugin->lent, packed, sizeof(Lent));
  const Lent& lent = plugin->lent;
  plugin->host = {
      .size = sizeof(SdpaHost),
      .abi_version = SDPA_ABI_VERSION,
      .device = {static_cast<DLDeviceType>(lent.device_type), static_cast<int>(lent.device_id)},
      .threads = static_cast<int32_t>(lent.threads),
      .option = lent.option,
      .explain = [](const char* text) { reason = text != nullptr ? text : ""; },
      .note = [](const char*, const char*) {},
      .parallel = lent.openmp != nullptr ? run_on_openmp : nullptr,
      .allocate = lent.allocate,
      .deallocate = lent.deallocate};
  active = plugin.get();
  const SdpaBackend* given = lent.entry(&plugin->host);
  if (given == nullptr) return nullptr;
  SdpaBackend& backend = plugin->backend;
  std::memcpy(&backend, given, std::min<size_t>(given->size, sizeof backend));
  if (backend.abi_version > SDPA_ABI_VERSION || !backend.prepare || !backend.run) {
    reason = "it is no plugin of this version";
    return nullptr;
  }
  *features = backend.features;
  *description = backend.description;
  return plugin.release();
}
}
#pragma GCC visibility pop

}  // namespace sdpa::call
