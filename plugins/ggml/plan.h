// One case as a graph of a single ggml_flash_attn_ext, in llama.cpp's types: Q and the output in
// fp32, K and V in the case's dtype and in place or else in its blocks, and one fp16 mask for all
// that is hidden.
#pragma once

#include <ggml-cpp.h>
#include <sdpa_bench/backend.h>

#include <optional>
#include <string>

namespace sdpa::ggml {

// Of a floating-point tensor.
std::optional<ggml_type> type_of(const DLTensor& tensor);
bool is_bool(const DLTensor& tensor);

// The axes that ggml lacks and gets as a mask, for the note `as_mask`.
std::string axes_as_mask(const SdpaProblem& problem);

class Plan {
 public:
  explicit Plan(const SdpaProblem& problem);

  ggml_cgraph* graph() const { return graph_; }
  bool reads_in_place() const { return type_ == GGML_TYPE_F32 && !block_type_; }
  // Follows the inputs' values in the tensors that are not the harness's.
  void upload();
  void store_output() const;

 private:
  ggml_tensor* view_of(int32_t role);
  ggml_tensor* cache_of(int32_t role, int64_t dim);
  ggml_tensor* new_mask();
  void widen_queries();

  const SdpaProblem& problem_;
  ggml_type type_;
  std::optional<ggml_type> block_type_;  // of a quantised cache
  ggml_context_ptr context_;
  ggml_backend_buffer_ptr buffer_;  // of the tensors that are not the harness's
  ggml_tensor* q_;
  ggml_tensor* k_;
  ggml_tensor* v_;
  ggml_tensor* out_;
  ggml_cgraph* graph_;
};

}  // namespace sdpa::ggml
