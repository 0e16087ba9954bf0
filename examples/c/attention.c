/* The smallest backend: fp32 attention on the CPU, one row at a time.
 *
 *   cc -O2 -shared -fPIC -I build/include examples/c/attention.c -lm -o libmine.so
 *   build/bin/sdpa-bench check --device cpu --backend mine=./libmine.so */
#include <math.h>
#include <sdpa_bench/backend.h>
#include <string.h>

static const SdpaHost* host;

static float* row_of(const SdpaProblem* p, int32_t role, int64_t b, int64_t head, int64_t row) {
  const DLTensor* t = sdpa_tensor(p, role);
  return (float*)t->data + b * t->strides[0] + head * t->strides[1] + row * t->strides[2];
}

static void attend(const SdpaProblem* p, int64_t b, int64_t head, int64_t row) {
  const int64_t kv_head = head / (p->heads / p->kv_heads);
  const int64_t keys = p->causal && row < p->seq_kv ? row + 1 : p->seq_kv;
  const float* q = row_of(p, SDPA_ROLE_Q, b, head, row);
  const float* k = row_of(p, SDPA_ROLE_K, b, kv_head, 0);
  const float* v = row_of(p, SDPA_ROLE_V, b, kv_head, 0);
  const int64_t k_stride = sdpa_tensor(p, SDPA_ROLE_K)->strides[2];
  const int64_t v_stride = sdpa_tensor(p, SDPA_ROLE_V)->strides[2];
  float* out = row_of(p, SDPA_ROLE_OUT, b, head, row);

  memset(out, 0, p->head_dim_v * sizeof(float));
  float largest = -INFINITY, sum = 0;
  for (int64_t key = 0; key < keys; ++key, k += k_stride, v += v_stride) {
    float score = 0;
    for (int64_t d = 0; d < p->head_dim; ++d) score += q[d] * k[d];
    score *= (float)p->scale;
    /* The online softmax: what was summed so far shrinks when a larger score comes. */
    const float top = fmaxf(largest, score);
    const float shrink = expf(largest - top), weight = expf(score - top);
    for (int64_t d = 0; d < p->head_dim_v; ++d) out[d] = out[d] * shrink + weight * v[d];
    sum = sum * shrink + weight;
    largest = top;
  }
  for (int64_t d = 0; d < p->head_dim_v; ++d) out[d] /= sum;
}

static int is_fp32(const SdpaProblem* p, int32_t role) {
  const DLDataType type = sdpa_tensor(p, role)->dtype;
  return type.code == kDLFloat && type.bits == 32 && type.lanes == 1;
}

static SdpaStatus accept(const SdpaProblem* p) {
  if (is_fp32(p, SDPA_ROLE_Q) && is_fp32(p, SDPA_ROLE_K) && is_fp32(p, SDPA_ROLE_V) &&
      is_fp32(p, SDPA_ROLE_OUT)) {
    return SDPA_OK;
  }
  host->explain("it takes fp32 only");
  return SDPA_UNSUPPORTED;
}

static SdpaStatus prepare(const SdpaProblem* p, void** plan) {
  *plan = (void*)p; /* valid until release, and all the state that this backend needs */
  return SDPA_OK;
}

static SdpaStatus run(void* plan, const SdpaCall* call) {
  (void)call;
  const SdpaProblem* p = plan;
  for (int64_t b = 0; b < p->batch; ++b) {
    for (int64_t head = 0; head < p->heads; ++head) {
      for (int64_t row = 0; row < p->seq_q; ++row) attend(p, b, head, row);
    }
  }
  return SDPA_OK;
}

static void release(void* plan) { (void)plan; }

const SdpaBackend* sdpa_backend(const SdpaHost* given) {
  static const SdpaBackend backend = {
      .size = sizeof(SdpaBackend),
      .abi_version = SDPA_ABI_VERSION,
      .description = "the example in C",
      .features = SDPA_FEATURE_CAUSAL | SDPA_FEATURE_GQA, /* other cases never reach it */
      .accept = accept,
      .prepare = prepare,
      .run = run,
      .release = release,
  };
  host = given;
  if (host->device.device_type == kDLCPU) return &backend;
  host->explain("it runs on the CPU only");
  return NULL;
}
