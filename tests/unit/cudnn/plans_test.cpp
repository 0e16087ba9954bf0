// cuDNN chooses engines from a description of a device, so this needs no GPU. Nothing is run.
#include <dlfcn.h>
#include <gmock/gmock.h>

#include <fstream>
#include <iterator>
#include <map>
#include <string>

#include "kernels/common/plugin.h"
#include "kernels/cuda/cudnn/form.h"
#include "kernels/cuda/cudnn/graph.h"
#include "kernels/cuda/cudnn/status.h"

namespace {

// What finalising a descriptor of this type returns in place of cuDNN's own answer.
struct Planted {
  cudnnBackendDescriptorType_t type{};
  cudnnStatus_t status = CUDNN_STATUS_SUCCESS;
} planted;
std::map<cudnnBackendDescriptor_t, cudnnBackendDescriptorType_t> types;

template <class Function>
Function* in_cudnn(const char* name) {
  return reinterpret_cast<Function*>(dlsym(RTLD_NEXT, name));
}

}  // namespace

cudnnStatus_t cudnnBackendCreateDescriptor(cudnnBackendDescriptorType_t type,
                                           cudnnBackendDescriptor_t* descriptor) {
  const auto status = in_cudnn<decltype(cudnnBackendCreateDescriptor)>(__func__)(type, descriptor);
  types[*descriptor] = type;
  return status;
}

cudnnStatus_t cudnnBackendFinalize(cudnnBackendDescriptor_t descriptor) {
  if (planted.status != CUDNN_STATUS_SUCCESS && types[descriptor] == planted.type)
    return planted.status;
  return in_cudnn<decltype(cudnnBackendFinalize)>(__func__)(descriptor);
}

namespace sdpa::kernels::cuda::cudnn {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

constexpr int kTrain = SDPA_PASS_TRAIN;
constexpr int kTopLeft = SDPA_CAUSAL_TOP_LEFT;
constexpr int kBottomRight = SDPA_CAUSAL_BOTTOM_RIGHT;
constexpr std::int32_t kLengths[] = {1, 77, 200, 328};

struct Case {
  const char* name = "";
  int pass = SDPA_PASS_FORWARD;
  int seq_q = 200, seq_kv = 328, head_dim = 128, head_dim_v = head_dim;
  int causal = SDPA_CAUSAL_NONE, window = 0, left = -1, right = -1, chunk = 0, prefix = 0;
  int page_size = 0;
  float dropout = 0, softcap = 0;
  DType mask = DType::none;
  bool by_key = false;  // the mask is [batch, 1, 1, seq_kv], not [seq_q, seq_kv]
  bool sinks = false, ragged = false, alibi = false;
  const char* as_mask = "";  // what cuDNN is to get only as a bias
};

void PrintTo(const Case& c, std::ostream* out) { *out << c.name; }

Tensor dense(DType dtype, std::int64_t a, std::int64_t b, std::int64_t c, std::int64_t d) {
  return {.dtype = dtype, .shape = {a, b, c, d}, .stride = {b * c * d, c * d, d, 1}};
}

Problem problem_of(const Case& c) {
  Problem p{2, 8, 2, c.seq_q, c.seq_kv, c.head_dim, c.head_dim_v, c.pass, c.causal, c.window};
  p.window_left = c.left;
  p.window_right = c.right;
  p.chunk = c.chunk;
  p.prefix = c.prefix;
  p.page_size = c.page_size;
  p.scale = 0.125F;
  p.dropout = c.dropout;
  p.softcap = c.softcap;
  const int keys = c.page_size != 0 ? c.page_size : c.seq_kv;
  const int pages = (c.seq_kv + keys - 1) / keys;
  p.q = p.grad_q = dense(DType::bf16, p.batch, p.heads, c.seq_q, c.head_dim);
  p.k = p.grad_k = dense(DType::bf16, p.batch * pages, p.kv_heads, keys, c.head_dim);
  p.v = p.grad_v = dense(DType::bf16, p.batch * pages, p.kv_heads, keys, c.head_dim_v);
  p.out = p.grad_out = dense(DType::bf16, p.batch, p.heads, c.seq_q, c.head_dim_v);
  p.lse = dense(DType::fp32, p.batch, p.heads, c.seq_q, 1);
  if (c.mask != DType::none) {
    p.mask = c.by_key ? Tensor{nullptr, c.mask, {p.batch, 1, 1, c.seq_kv}, {c.seq_kv, 0, 0, 1}}
                      : Tensor{nullptr, c.mask, {1, 1, c.seq_q, c.seq_kv}, {0, 0, c.seq_kv, 1}};
  }
  if (c.alibi) p.alibi_slopes = dense(DType::fp32, p.heads, 1, 1, 1);
  if (c.sinks) p.sinks = dense(DType::fp32, p.heads, 1, 1, 1);
  if (c.page_size != 0) p.page_table = dense(DType::int32, p.batch, pages, 1, 1);
  if (c.ragged) p.lengths = dense(DType::int32, p.batch, 2, 1, 1);
  if (c.ragged) p.host_lengths = kLengths;
  return p;
}

Target h100() {
  // cuDNN offers no engine without the driver's library. The toolkit's stub will do.
  EXPECT_NE(dlopen(DRIVER_LIBRARY, RTLD_NOW), nullptr) << dlerror();
  std::ifstream file("tests/unit/cudnn/h100.json");
  return {.description = {std::istreambuf_iterator<char>(file), {}}, .capability = 90};
}

class Plans : public testing::TestWithParam<Case> {};

TEST_P(Plans, HaveAnEngineOnAnH100) {
  const Form form = form_of(problem_of(GetParam()));
  EXPECT_EQ(form.as_mask, GetParam().as_mask);
  const Problem& p = form.problem;
  const std::string forward = forward_graph(p, {}, h100())->engine();
  RecordProperty("forward", forward);
  EXPECT_THAT(forward, HasSubstr("eng"));
  if (p.pass == SDPA_PASS_FORWARD) return;
  const std::string backward = backward_graph(p, {}, h100())->engine();
  RecordProperty("backward", backward);
  EXPECT_THAT(backward, HasSubstr("eng"));
}

const Case kCases[] = {
    {.name = "Plain"},
    {.name = "Causal", .pass = kTrain, .causal = kTopLeft},
    {.name = "Window", .pass = kTrain, .causal = kBottomRight, .window = 50},
    {.name = "Overhang", .pass = kTrain, .seq_q = 400, .causal = kBottomRight},
    {.name = "Latent", .pass = kTrain, .head_dim = 192, .head_dim_v = 128},
    {.name = "Bias", .pass = kTrain, .causal = kTopLeft, .dropout = 0.1F, .mask = DType::bf16},
    {.name = "FloatBias", .mask = DType::fp32},
    {.name = "Padding", .pass = kTrain, .seq_kv = 201, .mask = DType::boolean, .by_key = true},
    {.name = "BandInBias",
     .causal = kBottomRight,
     .dropout = 0.1F,
     .ragged = true,
     .as_mask = "causal"},
    {.name = "Softcap",
     .pass = kTrain,
     .seq_kv = 384,
     .causal = kTopLeft,
     .window = 50,
     .softcap = 30},
    {.name = "SoftcapRagged", .causal = kBottomRight, .softcap = 30, .ragged = true},
    {.name = "Sinks", .pass = kTrain, .head_dim = 64, .causal = kTopLeft, .sinks = true},
    {.name = "Ragged", .pass = kTrain, .causal = kBottomRight, .ragged = true},
    {.name = "Paged", .causal = kBottomRight, .page_size = 16, .ragged = true},
    {.name = "Decode", .seq_q = 1, .seq_kv = 8192, .causal = kBottomRight},
    {.name = "DecodeWindow",
     .seq_q = 1,
     .causal = kBottomRight,
     .window = 100,
     .mask = DType::bf16},
    {.name = "DecodePaged", .seq_q = 1, .seq_kv = 8192, .causal = kBottomRight, .page_size = 16},
    {.name = "DecodeSoftcap", .seq_q = 1, .seq_kv = 8192, .causal = kBottomRight, .softcap = 30},
    {.name = "Sides", .pass = kTrain, .left = 40, .right = 7},
    {.name = "LeftSide", .pass = kTrain, .left = 0, .ragged = true},
    {.name = "RightSideOverhang", .pass = kTrain, .seq_q = 400, .right = 7},
    {.name = "SidesPadding",
     .pass = kTrain,
     .seq_q = 328,
     .left = 64,
     .right = 64,
     .mask = DType::boolean,
     .by_key = true},
    {.name = "SidesSoftcap", .left = 40, .right = 7, .softcap = 30},
    {.name = "SidesInBias",
     .left = 40,
     .right = 7,
     .dropout = 0.1F,
     .as_mask = "window_left, window_right"},
    {.name = "Chunk",
     .pass = kTrain,
     .causal = kTopLeft,
     .chunk = 50,
     .as_mask = "attention_chunk"},
    {.name = "Prefix", .causal = kTopLeft, .prefix = 50, .as_mask = "causal, prefix"},
    {.name = "Alibi",
     .pass = kTrain,
     .seq_kv = 384,
     .causal = kTopLeft,
     .window = 50,
     .alibi = true},
    {.name = "AlibiPadding",
     .pass = kTrain,
     .seq_kv = 384,
     .causal = kTopLeft,
     .mask = DType::boolean,
     .by_key = true,
     .alibi = true},
    {.name = "AlibiSoftcap", .causal = kTopLeft, .softcap = 30, .ragged = true, .alibi = true},
    {.name = "AlibiInBias", .pass = kTrain, .alibi = true, .as_mask = "alibi"},
    {.name = "DecodeChunk", .seq_q = 1, .causal = kBottomRight, .chunk = 100},
    {.name = "DecodeAlibi", .seq_q = 1, .causal = kBottomRight, .alibi = true, .as_mask = "alibi"},
};
INSTANTIATE_TEST_SUITE_P(Cudnn, Plans, testing::ValuesIn(kCases),
                         testing::PrintToStringParamName());

Problem fp8_problem_of(const Case& c) {
  Problem p = problem_of(c);
  p.q.dtype = p.k.dtype = p.v.dtype = DType::e4m3;
  p.q_scale = p.k_scale = p.v_scale = {.dtype = DType::fp32};
  p.kv_scale = SDPA_KV_SCALE_TENSOR;
  return p;
}

// The H100's description stands for any chip, under that chip's number.
std::string fp8_engine(const Case& c, int capability) {
  Form form = form_of(fp8_problem_of(c));
  fit_output_to_chip(form, capability);
  EXPECT_EQ(form.problem.out.dtype, capability == 100 ? DType::bf16 : DType::e4m3);
  Target target = h100();
  const std::string version = R"("deviceVer": )";
  target.description.replace(target.description.find(version) + version.size(), 3,
                             std::to_string(10 * capability));
  target.capability = capability;
  return forward_graph(form.problem, {}, target)->engine();
}

TEST(Cudnn, Fp8HasAnEngineOnHopperAndBlackwell) {
  const Case cases[] = {
      {.name = "Plain"},
      {.name = "Window", .head_dim = 64, .causal = kTopLeft, .window = 50},
      {.name = "Paged", .page_size = 16, .ragged = true},
      {.name = "Sinks", .sinks = true},
      {.name = "Softcap", .causal = kTopLeft, .softcap = 30},
  };
  for (const Case& c : cases) {
    for (const int chip : {90, 100})
      EXPECT_THAT(fp8_engine(c, chip), HasSubstr("eng")) << c.name << " on sm_" << chip;
  }
  EXPECT_THAT(fp8_engine({.causal = kBottomRight}, 100), HasSubstr("eng"));
  EXPECT_THAT(fp8_engine({.seq_q = 1, .causal = kBottomRight}, 100), HasSubstr("eng"));
}

TEST(Cudnn, Fp8PassesOnItsRefusals) {
  EXPECT_THAT([] { fp8_engine({}, 89); }, ThrowsMessage<Refusal>(HasSubstr("Hopper")));
  EXPECT_THAT([] { fp8_engine({.causal = kBottomRight}, 90); },
              ThrowsMessage<Refusal>(HasSubstr("Blackwell")));
  EXPECT_THROW(fp8_engine({.seq_q = 1}, 90), Refusal);
}

TEST(Cudnn, ABiasLeavesItTheBandThatItCanSkipBy) {
  const Problem chunked = form_of(problem_of({.causal = kTopLeft, .chunk = 50})).problem;
  EXPECT_EQ(diagonal_band(chunked).right, 0);
  const Problem sided =
      form_of(problem_of({.seq_q = 328, .left = 40, .right = 7, .alibi = true})).problem;
  EXPECT_EQ(sided.mask.dtype, DType::fp32);
  EXPECT_EQ(diagonal_band(sided).left, 41);
  EXPECT_EQ(diagonal_band(sided).right, 7);
}

TEST(Cudnn, RefusesWithAReason) {
  const Problem p = problem_of({.pass = kTrain, .head_dim = 512});
  EXPECT_THAT([&] { backward_graph(p, {}, h100()); }, ThrowsMessage<Refusal>(HasSubstr("256")));
  const Problem odd = problem_of({.page_size = 24});
  EXPECT_THAT([&] { form_of(odd); }, ThrowsMessage<Refusal>(HasSubstr("power of 2")));
}

TEST(Cudnn, RefusesOldChipsAndLibrariesByName) {
  EXPECT_THAT([] { refuse_old_chip(75); },
              ThrowsMessage<Refusal>(HasSubstr("needs sm_80 or later, and this GPU is sm_75")));
  EXPECT_THAT([] { refuse_old_library(91301, "found"); },
              ThrowsMessage<Refusal>(HasSubstr("needs cuDNN 9.14.0 or later, and found 9.13.1")));
  EXPECT_EQ(version_text(8907), "8.9.7");
  EXPECT_NO_THROW(refuse_old_chip(80));
  EXPECT_NO_THROW(refuse_old_library(91400, "found"));
}

// As the plugin's ABI would report a plain forward pass, up to its compilation.
std::string outcome_with(Planted plant) {
  planted = plant;
  std::string outcome = "ok";
  try {
    forward_graph(problem_of({}), {}, h100())->compile();
  } catch (const Refusal&) {
    outcome = "unsupported";
  } catch (const std::bad_alloc&) {
    outcome = "out of memory";
  } catch (const std::runtime_error& error) {
    outcome = std::string("fault: ") + error.what();
  }
  planted = {};
  return outcome;
}

TEST(Cudnn, OnlyARefusalIsUnsupported) {
  for (const auto step :
       {CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR, CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR,
        CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR}) {
    SCOPED_TRACE(step);
    for (const auto status : {CUDNN_STATUS_NOT_SUPPORTED, CUDNN_STATUS_NOT_SUPPORTED_SHAPE}) {
      EXPECT_EQ(outcome_with({step, status}), "unsupported");
    }
    for (const auto status : {CUDNN_STATUS_INTERNAL_ERROR_HOST_ALLOCATION_FAILED,
                              CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED}) {
      EXPECT_EQ(outcome_with({step, status}), "out of memory");
    }
    for (const auto status :
         {CUDNN_STATUS_INTERNAL_ERROR, CUDNN_STATUS_INTERNAL_ERROR_COMPILATION_FAILED,
          CUDNN_STATUS_EXECUTION_FAILED_CUDART, CUDNN_STATUS_BAD_PARAM,
          CUDNN_STATUS_SUBLIBRARY_LOADING_FAILED,
          CUDNN_STATUS_NOT_SUPPORTED_RUNTIME_PREREQUISITE_MISSING}) {
      EXPECT_THAT(outcome_with({step, status}),
                  testing::StartsWith(std::string("fault: cuDNN: ") + cudnnGetErrorString(status)));
    }
  }
}

// The toolkit's stub cannot load the kernel that cuDNN has compiled.
TEST(Cudnn, ADriversFailureIsAFault) {
  const auto init = dlsym(dlopen(DRIVER_LIBRARY, RTLD_NOW), "cuInit");
  if (reinterpret_cast<int (*)(unsigned)>(init)(0) == 0) GTEST_SKIP() << "this driver is real";
  EXPECT_THAT(outcome_with({}), testing::StartsWith("fault: cuDNN: CUDNN_STATUS_"));
}

}  // namespace
}  // namespace sdpa::kernels::cuda::cudnn
