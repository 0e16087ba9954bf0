// A backend for the mock GPU. The CPU's math backend computes in the mock's memory, and a kernel of
// `us` microseconds, 5 more when cold, stands for it. That executes 4 times the dense FLOPs.
// `stream` is where the kernel goes: "given", "own", or "none". `faults` begin once a case does.
// With `replays=false`, a graph of the call takes its time and computes nothing.
#include "sdpa_bench/backend.h"

#include <dlfcn.h>

#include <cstdlib>
#include <string>

#include "tests/mock_gpu/mock_gpu.h"

namespace {

const SdpaBackend* math = nullptr;
std::string stream;
std::string faults;
CUstream own_stream = nullptr;
mock::Kernel kernel{.name = "attention", .cold_us = 5, .cold_bytes = 1 << 20};

SdpaStatus prepare(const SdpaProblem* p, void** plan) {
  if (!faults.empty()) setenv("SDPA_MOCK_FAULTS", faults.c_str(), 1);
  kernel.bf16_flops =
      8.0 * p->batch * p->heads * p->seq_q * p->seq_kv * (p->head_dim + p->head_dim_v);
  return math->prepare(p, plan);
}

void* latest_plan = nullptr;
SdpaCall latest_call{};

double compute() {
  if (math->run(latest_plan, &latest_call) != SDPA_OK) std::abort();
  return 0;
}

SdpaStatus run(void* plan, const SdpaCall* call) {
  latest_plan = plan;
  latest_call = *call;
  if (kernel.compute == nullptr || stream == "none") compute();
  if (stream != "none") {
    mock::launch(stream == "own" ? own_stream : static_cast<CUstream>(call->stream), kernel);
  }
  return SDPA_OK;
}

}  // namespace

const SdpaBackend* sdpa_backend(const SdpaHost* host) {
  const auto option = [host](const char* key, const char* otherwise) {
    const char* value = host->option(key);
    return value != nullptr ? value : otherwise;
  };
  kernel.time_us = std::stod(option("us", "20"));
  stream = option("stream", "given");
  if (std::string(option("replays", "true")) == "true") kernel.compute = compute;
  faults = option("faults", "");
  cuStreamCreate(&own_stream, 0);

  static SdpaHost cpu = *host;
  cpu.device = {kDLCPU, 0};
  cpu.threads = 1;
  void* library = dlopen("$ORIGIN/../../backends/cpu/math.so", RTLD_NOW);
  if (library == nullptr) std::abort();
  math = reinterpret_cast<SdpaBackendEntry>(dlsym(library, "sdpa_backend"))(&cpu);
  static SdpaBackend backend = *math;
  backend.prepare = prepare;
  backend.run = run;
  return &backend;
}
