// One pass of a Form's problem as a cuDNN graph. Only graph.cpp includes the frontend,
// which is slow to compile.
#pragma once

#include <cudnn.h>

#include <memory>
#include <string>

#include "kernels/common/problem.h"

namespace sdpa::kernels::cuda::cudnn {

// The numbers of an fp8 graph, each aligned as cuDNN wants a tensor. Weights are at most 1, so
// their scale is e4m3's highest code, as in TensorRT-LLM.
struct Fp8Scalars {
  alignas(16) float scale_s = 448;
  alignas(16) float descale_s = 1.0F / 448;
  alignas(16) float scale_o = 1;
  alignas(16) float amax_s = 0;  // cuDNN writes these two, and nobody reads them
  alignas(16) float amax_o = 0;
};

// Device memory that a graph reads besides the problem's tensors.
struct Extras {
  void* seq_q = nullptr;  // int32 [batch], where a pass needs lengths
  void* seq_kv = nullptr;
  void* seed = nullptr;  // int64, under dropout
  void* offset = nullptr;
  Fp8Scalars* fp8 = nullptr;
};

// What to plan for: a handle's device, or else one that cuDNN's JSON describes.
struct Target {
  cudnnHandle_t handle = nullptr;
  std::string description;
  int capability = 0;
};

class Graph {
 public:
  virtual ~Graph() = default;

  // cuDNN's name for the engine and its settings: until `compile`, its heuristics' first choice.
  virtual std::string engine() const = 0;

  // These need a device.
  virtual void compile() = 0;
  virtual std::int64_t workspace_bytes() const = 0;
  virtual void execute(cudnnHandle_t handle, void* workspace) = 0;
};

// Up to cuDNN 9.15.0, the frontend would otherwise upload lengths of its own in every call.
bool backward_needs_lengths(const Problem& p);

// These and `compile` throw Refusal, with cuDNN's reason, where it has no engine, and only there.
std::unique_ptr<Graph> forward_graph(const Problem& p, const Extras& extras, const Target& target);
std::unique_ptr<Graph> backward_graph(const Problem& p, const Extras& extras, const Target& target);

}  // namespace sdpa::kernels::cuda::cudnn
