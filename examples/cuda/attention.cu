// fp16 attention in CUDA. A warp takes one row, and each lane every 32nd column of it.
//
//   nvcc -std=c++20 -O2 -arch=native -shared -Xcompiler -fPIC -I build/include
//        examples/cuda/attention.cu -o libmine.so
//   build/bin/sdpa-bench check --device cuda --backend mine=./libmine.so
#include <cuda_fp16.h>
#include <cuda_runtime.h>
#include <sdpa_bench/backend.h>

#include <climits>
#include <cmath>

namespace {

constexpr int kLanes = 32;
constexpr int kColumnsPerLane = 8;

const SdpaHost* host;

struct Rows {
  Rows(const SdpaProblem* p, int32_t role) {
    const DLTensor* tensor = sdpa_tensor(p, role);
    data = static_cast<half*>(tensor->data);
    for (int axis = 0; axis < 3; ++axis) strides[axis] = tensor->strides[axis];
  }
  __device__ half* at(int64_t b, int64_t head, int64_t row) const {
    return data + b * strides[0] + head * strides[1] + row * strides[2];
  }
  half* data;
  int64_t strides[3];
};

__global__ void attend(SdpaProblem p, Rows q, Rows k, Rows v, Rows out) {
  const int lane = threadIdx.x;
  const int64_t row = blockIdx.x % p.seq_q, head = blockIdx.x / p.seq_q % p.heads;
  const int64_t b = blockIdx.x / p.seq_q / p.heads, kv_head = head / (p.heads / p.kv_heads);
  const int64_t keys = p.causal && row < p.seq_kv ? row + 1 : p.seq_kv;

  float largest = -INFINITY, sum = 0, total[kColumnsPerLane] = {};
  for (int64_t key = 0; key < keys; ++key) {
    float score = 0;
    for (int d = lane; d < p.head_dim; d += kLanes) {
      score += __half2float(q.at(b, head, row)[d]) * __half2float(k.at(b, kv_head, key)[d]);
    }
    for (int step = kLanes / 2; step > 0; step /= 2) score += __shfl_xor_sync(~0U, score, step);
    score *= static_cast<float>(p.scale);

    const float top = fmaxf(largest, score);
    const float shrink = expf(largest - top), weight = expf(score - top);
    for (int i = 0, d = lane; i < kColumnsPerLane && d < p.head_dim_v; ++i, d += kLanes) {
      total[i] = total[i] * shrink + weight * __half2float(v.at(b, kv_head, key)[d]);
    }
    sum = sum * shrink + weight;
    largest = top;
  }
  for (int i = 0, d = lane; i < kColumnsPerLane && d < p.head_dim_v; ++i, d += kLanes) {
    out.at(b, head, row)[d] = __float2half(total[i] / sum);
  }
}

int64_t rows_of(const SdpaProblem* p) { return p->batch * p->heads * p->seq_q; }

bool is_fp16(const SdpaProblem* p, int32_t role) {
  const DLDataType type = sdpa_tensor(p, role)->dtype;
  return type.code == kDLFloat && type.bits == 16 && type.lanes == 1;
}

SdpaStatus prepare(const SdpaProblem* p, void** plan) {
  if (!is_fp16(p, SDPA_ROLE_Q) || !is_fp16(p, SDPA_ROLE_K) || !is_fp16(p, SDPA_ROLE_V) ||
      !is_fp16(p, SDPA_ROLE_OUT) || p->head_dim_v > kLanes * kColumnsPerLane ||
      rows_of(p) > INT_MAX) {
    host->explain("it takes fp16, values of up to 256 columns, and fewer than 2^31 rows");
    return SDPA_UNSUPPORTED;
  }
  *plan = const_cast<SdpaProblem*>(p);
  return SDPA_OK;
}

// Queues the work on the stream that it is given, and does not wait for it.
SdpaStatus run(void* plan, const SdpaCall* call) {
  const auto* p = static_cast<const SdpaProblem*>(plan);
  attend<<<rows_of(p), kLanes, 0, static_cast<cudaStream_t>(call->stream)>>>(
      *p, {p, SDPA_ROLE_Q}, {p, SDPA_ROLE_K}, {p, SDPA_ROLE_V}, {p, SDPA_ROLE_OUT});
  const cudaError_t status = cudaGetLastError();
  if (status == cudaSuccess) return SDPA_OK;
  host->explain(cudaGetErrorString(status));
  return SDPA_ERROR;
}

}  // namespace

const SdpaBackend* sdpa_backend(const SdpaHost* given) {
  static const SdpaBackend backend{
      .size = sizeof(SdpaBackend),
      .abi_version = SDPA_ABI_VERSION,
      .description = "the example in CUDA",
      .features = SDPA_FEATURE_CAUSAL | SDPA_FEATURE_GQA,
      .prepare = prepare,
      .run = run,
      .release = [](void*) {},
  };
  host = given;
  if (host->device.device_type == kDLCUDA) return &backend;
  host->explain("it needs --device cuda");
  return nullptr;
}
