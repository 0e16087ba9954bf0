// cuDNN's frontend, with its failures as exceptions.
//
// The frontend's own codes do not tell a refusal from a fault: HEURISTIC_QUERY_FAILED and
// GRAPH_EXECUTION_PLAN_CREATION_FAILED stand for "no engine fits" and for a compiler's or a
// device's failure alike. The status that cuDNN gave does, but the frontend drops it. So its calls
// of cuDNN go through the objects below, which keep each status that is not a success.
#pragma once

#include <cudnn.h>

#include <algorithm>
#include <utility>
#include <vector>

#include "kernels/cuda/cudnn/status.h"

namespace sdpa::kernels::cuda::cudnn {

inline thread_local std::vector<cudnnStatus_t> failures;

template <auto function>
inline constexpr auto kWatched = [](auto... arguments) {
  const cudnnStatus_t status = function(arguments...);
  if (status != CUDNN_STATUS_SUCCESS) failures.push_back(status);
  return status;
};

}  // namespace sdpa::kernels::cuda::cudnn

// Inside the frontend's namespace, these hide cuDNN's functions.
namespace cudnn_frontend {
using sdpa::kernels::cuda::cudnn::kWatched;
inline constexpr auto cudnnBackendCreateDescriptor = kWatched<::cudnnBackendCreateDescriptor>;
inline constexpr auto cudnnBackendSetAttribute = kWatched<::cudnnBackendSetAttribute>;
inline constexpr auto cudnnBackendGetAttribute = kWatched<::cudnnBackendGetAttribute>;
inline constexpr auto cudnnBackendFinalize = kWatched<::cudnnBackendFinalize>;
inline constexpr auto cudnnBackendExecute = kWatched<::cudnnBackendExecute>;
}  // namespace cudnn_frontend

#include <cudnn_frontend.h>

namespace sdpa::kernels::cuda::cudnn {

namespace fe = cudnn_frontend;

// Any failure is a fault, or a lack of memory.
inline void require(fe::error_t error) {
  const std::vector<cudnnStatus_t> statuses = std::exchange(failures, {});
  if (error.is_good()) return;
  const bool cuda_lacks_memory = error.get_code() == fe::error_code_t::CUDA_API_FAILED &&
                                 cudaGetLastError() == cudaErrorMemoryAllocation;
  if (cuda_lacks_memory || std::ranges::any_of(statuses, lacks_memory)) throw std::bad_alloc();
  const auto fault = std::ranges::find_if_not(statuses, is_refusal);
  const std::string name =
      fault == statuses.end() ? "" : std::string(cudnnGetErrorString(*fault)) + ": ";
  throw std::runtime_error("cuDNN: " + name + error.get_message());
}

// A step of planning, in which cuDNN or the frontend may also refuse.
inline void require_support(fe::error_t error) {
  using Code = fe::error_code_t;
  const Code code = error.get_code();
  const bool refusable = code == Code::GRAPH_NOT_SUPPORTED ||
                         code == Code::HEURISTIC_QUERY_FAILED ||
                         code == Code::GRAPH_EXECUTION_PLAN_CREATION_FAILED ||
                         (code == Code::CUDNN_BACKEND_API_FAILED && !failures.empty());
  if (!refusable || !std::ranges::all_of(failures, is_refusal)) return require(error);
  failures.clear();
  // Where no engine fits, the message is a log of them all, the likeliest first.
  const std::string message = error.get_message();
  const std::size_t reason = message.find("CUDNN_STATUS_");
  const std::size_t begin = reason == std::string::npos ? 0 : reason;
  throw Refusal("cuDNN: " + message.substr(begin, message.find('\n', begin) - begin));
}

}  // namespace sdpa::kernels::cuda::cudnn
