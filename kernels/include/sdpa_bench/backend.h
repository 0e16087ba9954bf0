/* The sdpa-bench plugin ABI. A backend is a shared library that exports sdpa_backend().
 *
 * Every struct starts with its own size, and grows only at its end. Read a field that a later
 * version added only where SDPA_HAS(pointer, field) holds. Enum values never change.
 *
 * For each case the harness calls, from one thread:
 *   accept, prepare, { upload, [forward], run..., synchronize, download, output }..., release
 * It rewrites the values of Q, K, V and GRAD_OUT in place between calls, timed ones too, to verify,
 * and with a key its own scales. A plan may depend on the other inputs, such as MASK, LENGTHS,
 * INDICES and a scale per tensor or head: once those have changed, it is released and prepared
 * again on the same memory, unless the backend has `replan`.
 *
 * Inside a PyTorch program each call has a plan of its own, and calls may come from any thread, one
 * at a time. */
#ifndef SDPA_BENCH_BACKEND_H
#define SDPA_BENCH_BACKEND_H

#include <dlpack/dlpack.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define SDPA_ABI_VERSION 1
#define SDPA_DL_BOOL 6      /* kDLBool, which DLPack has from 0.8 on. One byte; non-zero is true. */
#define SDPA_DL_FP8_E4M3 10 /* kDLFloat8_e4m3fn, from DLPack 1.1 on */
#define SDPA_DL_FP8_E5M2 12 /* kDLFloat8_e5m2 */
#define SDPA_HAS(pointer, field) \
  ((size_t)((const char*)(&(pointer)->field + 1) - (const char*)(pointer)) <= (pointer)->size)

/* Call SdpaHost.explain before returning anything but SDPA_OK. */
typedef int32_t SdpaStatus;
enum { SDPA_OK = 0, SDPA_UNSUPPORTED = 1, SDPA_OUT_OF_MEMORY = 2, SDPA_ERROR = 3 };

enum { SDPA_CAUSAL_NONE = 0, SDPA_CAUSAL_TOP_LEFT = 1, SDPA_CAUSAL_BOTTOM_RIGHT = 2 };

enum {
  SDPA_PASS_FORWARD = 0,  /* run writes OUT, and LSE if it can */
  SDPA_PASS_BACKWARD = 1, /* forward writes OUT, untimed; each run then writes the gradients */
  SDPA_PASS_TRAIN = 2     /* run writes OUT and the gradients */
};

/* What shares one scale of K or V. BLOCK32 is 32 neighbouring values of a key. */
enum {
  SDPA_KV_SCALE_NONE = 0,
  SDPA_KV_SCALE_TENSOR = 1,
  SDPA_KV_SCALE_HEAD = 2,
  SDPA_KV_SCALE_TOKEN = 3,
  SDPA_KV_SCALE_BLOCK32 = 4
};

/* The harness refuses a case for a backend that lacks one of the features it needs. */
enum {
  SDPA_FEATURE_CAUSAL = 1 << 0,       /* top-left, or either alignment where they coincide */
  SDPA_FEATURE_BOTTOM_RIGHT = 1 << 1, /* bottom-right where it differs from top-left */
  SDPA_FEATURE_GQA = 1 << 2,
  SDPA_FEATURE_MASK = 1 << 3,
  SDPA_FEATURE_DROPOUT = 1 << 4,
  SDPA_FEATURE_WINDOW = 1 << 5,
  SDPA_FEATURE_SOFTCAP = 1 << 6,
  SDPA_FEATURE_BACKWARD = 1 << 7,
  SDPA_FEATURE_SINKS = 1 << 8,
  SDPA_FEATURE_RAGGED = 1 << 9,
  SDPA_FEATURE_PAGED = 1 << 10,
  SDPA_FEATURE_STATE = 1 << 11, /* no case needs it; without it, PyTorch's backward pass is TRAIN */
  SDPA_FEATURE_WINDOW_SIDES = 1 << 12, /* window_left or window_right */
  SDPA_FEATURE_CHUNK = 1 << 13,
  SDPA_FEATURE_PREFIX = 1 << 14,
  SDPA_FEATURE_ALIBI = 1 << 15,
  SDPA_FEATURE_TOPK = 1 << 16,
  /* K and V hold codes, and have scales of any kind. Forward only, and without dropout. */
  SDPA_FEATURE_KV_INT8 = 1 << 17,
  /* {kDLInt, 4, 2}: an element is a byte, so a row has dim / 2. Each half is two's complement, and
   * the low one is the value with the even index. */
  SDPA_FEATURE_KV_INT4 = 1 << 18,
  SDPA_FEATURE_KV_FP8_E4M3 = 1 << 19,
  SDPA_FEATURE_KV_FP8_E5M2 = 1 << 20,
  /* Q, K and V are e4m3, with scales per TENSOR or HEAD, and OUT is bf16. It needs no KV_ bit. */
  SDPA_FEATURE_FP8 = 1 << 21
};

/* Shapes are as listed whatever the layout in memory. Strides are always given, in elements; the
 * last one is 1 except in MASK. Each tensor has its own, an input's may be 0, and an offset may
 * need 64 bits. byte_offset is 0 and data is aligned to 256 bytes. */
enum {
  SDPA_ROLE_Q = 0, /* [batch, heads, seq_q, head_dim] */
  SDPA_ROLE_K = 1, /* [batch, kv_heads, seq_kv, head_dim]; paged: [pages, kv_heads, page_size, .] */
  SDPA_ROLE_V = 2, /* as K, with head_dim_v */
  SDPA_ROLE_MASK = 3,    /* 4 axes, each 1 (stride 0) or as in [batch, heads, seq_q, seq_kv]. Bool
                            (true attends) or added to the scores; its type may differ from Q's */
  SDPA_ROLE_OUT = 4,     /* [batch, heads, seq_q, head_dim_v] */
  SDPA_ROLE_LSE = 5,     /* fp32 [batch, heads, seq_q], contiguous, natural log, sink included.
                            Optional: write all of it or none */
  SDPA_ROLE_SINKS = 6,   /* fp32 [heads]: one more logit in each row, unscaled, with no value */
  SDPA_ROLE_LENGTHS = 7, /* int32 [batch, 2]: SdpaProblem.lengths, on the device */
  SDPA_ROLE_PAGE_TABLE = 8, /* int32 [batch, ceil(seq_kv / page_size)] */
  SDPA_ROLE_GRAD_OUT = 9,   /* as OUT */
  SDPA_ROLE_GRAD_Q = 10,    /* as Q; gradients are overwritten, not accumulated */
  SDPA_ROLE_GRAD_K = 11,
  SDPA_ROLE_GRAD_V = 12,
  /* With SDPA_FEATURE_STATE: fp32 [batch, heads, seq_q, 2], contiguous. A forward pass leaves in it
   * what it likes. A BACKWARD plan that is given it, with that pass's OUT, gets no `forward`. */
  SDPA_ROLE_STATE = 13,
  SDPA_ROLE_ALIBI_SLOPES = 14, /* fp32 [heads] */
  /* int32 [batch, seq_q, topk], contiguous: all the keys that a row sees, for every head, before
   * MASK. They are distinct, and every other rule lets them through. The keys of a block are
   * together and ascend, blocks come in any order, and -1 pads the end. */
  SDPA_ROLE_INDICES = 15,
  /* fp32. A value is its code times its scale. Each of the first three axes is 1 (stride 0) or as
   * in the scaled tensor, so a paged cache's scales are paged too. The last is 1, or under BLOCK32
   * dim / 32. The query heads of a group have equal scales. */
  SDPA_ROLE_Q_SCALE = 16,
  SDPA_ROLE_K_SCALE = 17,
  SDPA_ROLE_V_SCALE = 18
};

typedef struct SdpaTensor {
  uint32_t size;
  int32_t role;
  DLTensor dl;
} SdpaTensor;

/* Row i has its diagonal at key d = i under TOP_LEFT, and otherwise at d = i + seq_kv - seq_q. It
 * sees key j if causality, the windows and the chunk all let it through, or if j is in the prefix.
 * score = scale * q.k; then softcap * tanh(score / softcap); then -slope * |d - j| and the mask are
 * added. Dropout follows the softmax. A row that sees no key gives zeros and, without a sink, a
 * log-sum-exp of -infinity. Query head h reads key head h / (heads / kv_heads). */
typedef struct SdpaProblem {
  uint32_t size;
  int32_t pass;
  uint64_t features; /* those this case needs */
  int64_t batch, heads, kv_heads, seq_q, seq_kv, head_dim, head_dim_v;
  int64_t window;    /* 0, or a causal row sees this many keys, ending at its diagonal */
  int64_t page_size; /* 0, or keys per page */
  double scale, dropout;
  double softcap; /* 0: none */
  /* NULL, or in host memory a (seq_q, seq_kv) pair per batch entry. Tensors are padded to the
   * longest, with finite values, or with NaN under `unused_slots: nan`, as in `check`. A backend
   * that notes "padded" or "reads_padding" in prepare always gets finite ones. Output rows past a
   * length are not checked. */
  const int32_t* lengths;
  int32_t causal; /* BOTTOM_RIGHT is given only where it differs from TOP_LEFT */
  int32_t tensor_count;
  const SdpaTensor* const* tensors;

  /* Read each of these only where `features` has its bit. */

  /* Keys d - left to d + right; -1: no bound. Never with causality, where it becomes `window`. */
  int64_t window_left, window_right;
  int64_t attention_chunk; /* 0, or C: key j where floor(j / C) == floor(d / C) */
  int64_t prefix;          /* every row sees this many first keys, unless MASK hides them */
  /* 0, or the length of a row of INDICES. Block n is keys n * topk_block to (n + 1) * topk_block,
   * and a row that takes a block takes all of it that the other rules let through. */
  int64_t topk, topk_block;

  /* Read where SDPA_HAS holds. NULL, or the FlexAttention mask_mod of which MASK holds the values,
   * as "/absolute/file.py:name". */
  const char* mask_mod;
  int64_t kv_scale; /* read where there is a K_SCALE */
} SdpaProblem;

typedef struct SdpaCall {
  uint32_t size;
  void* stream; /* a cudaStream_t, or NULL on the CPU */
  /* A backend that draws the same dropout mask for the same seed is verified on more keys than one
   * whose every call has to show its own mask. */
  uint64_t seed;
} SdpaCall;

/* Valid for the life of the process. The functions copy their arguments. */
typedef struct SdpaHost {
  uint32_t size;
  uint32_t abi_version;
  DLDevice device; /* where the tensors are: kDLCPU or kDLCUDA */
  int32_t threads; /* how many a CPU backend may use; in PyTorch it can change between plans */
  /* An entry of the config's `options`, or NULL. Ask inside sdpa_backend() for every option that
   * the backend knows: one that it never asked for is reported as a mistake. */
  const char* (*option)(const char* key);
  void (*explain)(const char* reason);
  /* Records a fact: about the backend inside sdpa_backend(), about the case afterwards. In
   * prepare, "rounds_to" with a value of the option `accuracy` declares that for this case. */
  void (*note)(const char* key, const char* value);

  /* What a PyTorch program lends. Each may be NULL. */

  /* Calls `work` once on each of at most `threads` of its own threads, and waits for them. They are
   * numbered from 0, as in the program's own loops. */
  void (*parallel)(void (*work)(void* closure, int32_t thread), void* closure, int32_t threads);
  /* Memory on the GPU for work on `stream`, or NULL. It may be freed while such work is queued. */
  void* (*allocate)(size_t bytes);
  void (*deallocate)(void* memory);
  void* stream; /* that of the coming call, from prepare on */
} SdpaHost;

typedef struct SdpaBackend {
  uint32_t size;
  uint32_t abi_version;
  const char* description;
  uint64_t features;

  /* Optional. Judges a case before memory is spent on it: the tensors have no data yet. */
  SdpaStatus (*accept)(const SdpaProblem* problem);
  /* Builds plans and workspaces; may still refuse. `problem` stays valid until release. */
  SdpaStatus (*prepare)(const SdpaProblem* problem, void** plan);
  /* The timed call. On CUDA it only queues work. */
  SdpaStatus (*run)(void* plan, const SdpaCall* call);
  void (*release)(void* plan);

  /* All that follows is optional. */

  /* Required with SDPA_FEATURE_BACKWARD. OUT and LSE then stay as it left them. GRAD_OUT may
   * change after it. */
  SdpaStatus (*forward)(void* plan, const SdpaCall* call);
  /* The backend's own tensor for an output role, valid until its next call; NULL where it wrote
   * the harness's buffer. Any strides; in host memory or on SdpaHost.device. */
  const DLTensor* (*output)(void* plan, int32_t role);
  /* Untimed, after prepare and whenever the inputs' values have changed. */
  SdpaStatus (*upload)(void* plan);
  /* For a device of the backend's own: name it, wait for it, and copy the outputs back. */
  const char* own_device;
  SdpaStatus (*synchronize)(void* plan);
  SdpaStatus (*download)(void* plan);
  /* For a backend with an allocator of its own: the most bytes that it has held at once since
   * prepare began, without the harness's tensors; negative where unknown. */
  int64_t (*peak_memory)(void* plan);
  /* Untimed, in place of release and prepare, after the inputs that a plan may depend on, and
   * SdpaProblem.lengths, have changed in place. */
  SdpaStatus (*replan)(void* plan);
  /* Non-zero where this plan reads the harness's own tensors, and so can do without `upload`
   * between timed calls. */
  int32_t (*reads_in_place)(void* plan);
} SdpaBackend;

/* Returns a backend that outlives the call, or NULL after explaining why it is unavailable. */
typedef const SdpaBackend* (*SdpaBackendEntry)(const SdpaHost* host);
__attribute__((visibility("default"))) const SdpaBackend* sdpa_backend(const SdpaHost* host);

static inline const DLTensor* sdpa_tensor(const SdpaProblem* problem, int32_t role) {
  for (int32_t i = 0; i < problem->tensor_count; ++i) {
    if (problem->tensors[i]->role == role) return &problem->tensors[i]->dl;
  }
  return NULL; /* NOLINT(modernize-use-nullptr): this is C */
}

#ifdef __cplusplus
}
#endif

#endif
