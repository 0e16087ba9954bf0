/* A backend with a device of its own: fp32 attention on the first OpenCL device. The harness keeps
 * its tensors on the host, calls upload and download around the timed calls, and times run and
 * synchronize by the host's clock.
 *
 *   cc -O2 -shared -fPIC -I build/include examples/opencl/attention.c -lOpenCL -o libmine.so
 *   build/bin/sdpa-bench check --device cpu --backend mine=./libmine.so */
#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>
#include <sdpa_bench/backend.h>
#include <stdio.h>
#include <stdlib.h>

/* One work item for each row. Tensors are [batch * heads, seq, dim]. */
static const char* source =
    "kernel void attend(global const float* q, global const float* k, global const float* v,\n"
    "                   global float* out, long8 sizes, float scale) {\n"
    "  long seq_q = sizes.s0, seq_kv = sizes.s1, dim = sizes.s2, dim_v = sizes.s3;\n"
    "  long group = sizes.s4, causal = sizes.s5, row = get_global_id(0);\n"
    "  long first = row / seq_q / group * seq_kv;\n"
    "  long keys = causal ? min(row % seq_q + 1, seq_kv) : seq_kv;\n"
    "  q += row * dim, out += row * dim_v, k += first * dim, v += first * dim_v;\n"
    "  for (long d = 0; d < dim_v; ++d) out[d] = 0;\n"
    "  float largest = -INFINITY, sum = 0;\n"
    "  for (long key = 0; key < keys; ++key, k += dim, v += dim_v) {\n"
    "    float score = 0;\n"
    "    for (long d = 0; d < dim; ++d) score += q[d] * k[d];\n"
    "    score *= scale;\n"
    "    float top = fmax(largest, score), shrink = exp(largest - top), p = exp(score - top);\n"
    "    for (long d = 0; d < dim_v; ++d) out[d] = out[d] * shrink + p * v[d];\n"
    "    sum = sum * shrink + p, largest = top;\n"
    "  }\n"
    "  for (long d = 0; d < dim_v; ++d) out[d] /= sum;\n"
    "}\n";

enum { Q, K, V, OUT, TENSORS };
static const int32_t roles[TENSORS] = {SDPA_ROLE_Q, SDPA_ROLE_K, SDPA_ROLE_V, SDPA_ROLE_OUT};

typedef struct {
  size_t rows;
  const DLTensor* on_host[TENSORS];
  cl_mem on_device[TENSORS];
  cl_kernel kernel;
} Plan;

static const SdpaHost* host;
static cl_context context;
static cl_command_queue queue;
static cl_program program;
static char device_name[256];

static SdpaStatus status_of(cl_int error) {
  if (error == CL_SUCCESS) return SDPA_OK;
  char reason[64];
  snprintf(reason, sizeof reason, "OpenCL error %d", error);
  host->explain(reason);
  return error == CL_MEM_OBJECT_ALLOCATION_FAILURE ? SDPA_OUT_OF_MEMORY : SDPA_ERROR;
}

static size_t bytes_of(const DLTensor* t) { return t->shape[0] * t->strides[0] * sizeof(float); }

static SdpaStatus accept(const SdpaProblem* p) {
  for (int i = 0; i < TENSORS; ++i) {
    const DLTensor* t = sdpa_tensor(p, roles[i]);
    const int is_fp32 = t->dtype.code == kDLFloat && t->dtype.bits == 32 && t->dtype.lanes == 1;
    if (!is_fp32 || t->strides[2] != t->shape[3]) {
      host->explain("it takes fp32 in layout bhsd only");
      return SDPA_UNSUPPORTED;
    }
  }
  return SDPA_OK;
}

static void release(void* handle) {
  Plan* plan = handle;
  for (int i = 0; i < TENSORS && plan->on_device[i]; ++i) clReleaseMemObject(plan->on_device[i]);
  if (plan->kernel) clReleaseKernel(plan->kernel);
  free(plan);
}

static SdpaStatus prepare(const SdpaProblem* p, void** handle) {
  Plan* plan = calloc(1, sizeof(Plan));
  if (!plan) return status_of(CL_OUT_OF_HOST_MEMORY);
  const cl_long8 sizes = {
      {p->seq_q, p->seq_kv, p->head_dim, p->head_dim_v, p->heads / p->kv_heads, p->causal}};
  const cl_float scale = (cl_float)p->scale;
  cl_int error = CL_SUCCESS;
  plan->rows = p->batch * p->heads * p->seq_q;
  plan->kernel = clCreateKernel(program, "attend", &error);
  for (int i = 0; i < TENSORS && !error; ++i) {
    plan->on_host[i] = sdpa_tensor(p, roles[i]);
    plan->on_device[i] = clCreateBuffer(context, 0, bytes_of(plan->on_host[i]), NULL, &error);
    if (!error) error = clSetKernelArg(plan->kernel, i, sizeof(cl_mem), (void*)&plan->on_device[i]);
  }
  if (!error) error = clSetKernelArg(plan->kernel, TENSORS, sizeof sizes, &sizes);
  if (!error) error = clSetKernelArg(plan->kernel, TENSORS + 1, sizeof scale, &scale);
  if (error) release(plan);
  *handle = error ? NULL : plan;
  return status_of(error);
}

static SdpaStatus upload(void* handle) {
  const Plan* plan = handle;
  cl_int error = CL_SUCCESS;
  for (int i = Q; i <= V && !error; ++i) {
    error = clEnqueueWriteBuffer(queue, plan->on_device[i], CL_TRUE, 0, bytes_of(plan->on_host[i]),
                                 plan->on_host[i]->data, 0, NULL, NULL);
  }
  return status_of(error);
}

static SdpaStatus run(void* handle, const SdpaCall* call) {
  (void)call;
  const Plan* plan = handle;
  const size_t group = 1; /* one size for all cases, or PoCL would compile for each */
  return status_of(
      clEnqueueNDRangeKernel(queue, plan->kernel, 1, NULL, &plan->rows, &group, 0, NULL, NULL));
}

static SdpaStatus synchronize(void* handle) {
  (void)handle;
  return status_of(clFinish(queue));
}

static SdpaStatus download(void* handle) {
  const Plan* plan = handle;
  const DLTensor* out = plan->on_host[OUT];
  return status_of(clEnqueueReadBuffer(queue, plan->on_device[OUT], CL_TRUE, 0, bytes_of(out),
                                       out->data, 0, NULL, NULL));
}

static cl_int open_device(void) {
  cl_platform_id platform = NULL;
  cl_device_id device = NULL;
  cl_int error = clGetPlatformIDs(1, &platform, NULL);
  if (!error) error = clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, 1, &device, NULL);
  if (!error)
    error = clGetDeviceInfo(device, CL_DEVICE_NAME, sizeof device_name, device_name, NULL);
  if (!error) context = clCreateContext(NULL, 1, &device, NULL, NULL, &error);
  if (!error) queue = clCreateCommandQueue(context, device, 0, &error);
  if (!error) program = clCreateProgramWithSource(context, 1, &source, NULL, &error);
  return error ? error : clBuildProgram(program, 1, &device, "", NULL, NULL);
}

const SdpaBackend* sdpa_backend(const SdpaHost* given) {
  static const SdpaBackend backend = {
      .size = sizeof(SdpaBackend),
      .abi_version = SDPA_ABI_VERSION,
      .description = "the example in OpenCL",
      .features = SDPA_FEATURE_CAUSAL | SDPA_FEATURE_GQA,
      .accept = accept,
      .prepare = prepare,
      .run = run,
      .release = release,
      .upload = upload,
      .own_device = device_name,
      .synchronize = synchronize,
      .download = download,
  };
  host = given;
  if (host->device.device_type != kDLCPU) {
    host->explain("it has a device of its own, and needs --device cpu");
    return NULL;
  }
  return status_of(open_device()) == SDPA_OK ? &backend : NULL;
}
