// One case as a graph of a single ggml_flash_attn_ext, in llama.cpp's types: Q and the output in
// fp32, K and V in the case's dtype and in place, and one fp16 mask for all that is hidden.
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
  bool reads_in_place() const { return type_ == GGML_TYPE_F32; }
  void widen_queries();
  void store_output() const;

 private:
  ggml_tensor* view_of(int32_t role);
  ggml_tensor* new_mask();

  const SdpaProblem& problem_;
  ggml_type type_;
  ggml_context_ptr context_;
  ggml_backend_buffer_ptr buffer_;  // of the tensors that are not the harness's
  ggml_tensor* q_;
  ggml_tensor* out_;
  ggml_cgraph* graph_;
};

}  // namespace sdpa::ggml
