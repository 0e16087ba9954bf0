/* The example in C, built against the grown header. It fails unless each of the harness's structs
 * says that it ends where `grown` begins. The option `ends_at` cuts its SdpaBackend short, before
 * `run` or `release`. All that the harness must not read of it is garbage. */
#include <sdpa_bench/backend.h>
#include <string.h>

#define ENDS_BEFORE_GROWN(Struct, pointer) \
  ((pointer)->size == offsetof(Struct, grown) && !SDPA_HAS(pointer, grown[0]))

const SdpaBackend* example_backend(const SdpaHost* host);

static const SdpaHost* host;
static const SdpaBackend* example;

static SdpaStatus fail(const char* reason) {
  host->explain(reason);
  return SDPA_ERROR;
}

static SdpaStatus prepare(const SdpaProblem* problem, void** plan) {
  if (!ENDS_BEFORE_GROWN(SdpaHost, host)) return fail("SdpaHost.size is wrong");
  if (!ENDS_BEFORE_GROWN(SdpaProblem, problem)) return fail("SdpaProblem.size is wrong");
  for (int32_t i = 0; i < problem->tensor_count; ++i) {
    if (!ENDS_BEFORE_GROWN(SdpaTensor, problem->tensors[i]))
      return fail("SdpaTensor.size is wrong");
  }
  return example->prepare(problem, plan);
}

static SdpaStatus run(void* plan, const SdpaCall* call) {
  if (!ENDS_BEFORE_GROWN(SdpaCall, call)) return fail("SdpaCall.size is wrong");
  return example->run(plan, call);
}

const SdpaBackend* sdpa_backend(const SdpaHost* given) {
  static SdpaBackend backend;
  host = given;
  example = example_backend(host);
  if (!example) return NULL;
  backend = *example;
  backend.features |= SDPA_FEATURE_BACKWARD; /* counts only for one that has `forward` */
  backend.prepare = prepare;
  backend.run = run;

  size_t garbage = offsetof(SdpaBackend, grown);
  const char* end = host->option("ends_at");
  if (end) {
    garbage = strcmp(end, "run") == 0 ? offsetof(SdpaBackend, run) : offsetof(SdpaBackend, release);
    backend.size = garbage;
  }
  memset((char*)&backend + garbage, 0xab, sizeof backend - garbage);
  return &backend;
}
