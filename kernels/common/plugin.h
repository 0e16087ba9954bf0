// The C++ side of the ABI for our own backends: exceptions in, statuses out.
//
//   const SdpaBackend* sdpa_backend(const SdpaHost* host) {
//     return publish(host, [] {
//       return Definition{.description = "...",
//                         .features = SDPA_FEATURE_CAUSAL | SDPA_FEATURE_GQA,
//                         .dtypes = {DType::fp32},
//                         .prepare = prepare};
//     });
//   }
#pragma once

#include <memory>
#include <string>

#include "kernels/common/problem.h"
#include "kernels/common/refusal.h"

namespace sdpa::kernels {

class Plan {
 public:
  Plan() = default;
  Plan(const Plan&) = delete;
  Plan& operator=(const Plan&) = delete;
  virtual ~Plan() = default;

  virtual void forward(const SdpaCall& call) = 0;
  // Follows a forward with the same seed, any number of times.
  virtual void backward(const SdpaCall& call);
};

// A backend lists by name what it implements, so that it refuses whatever is added later.
struct Definition {
  std::string description;
  std::uint64_t features = 0;
  // Of Q. The other operands and the outputs share it, but e4m3 gives bf16.
  DTypeSet dtypes;
  DTypeSet kv_dtypes;  // of a quantised cache beside a wider Q
  DTypeSet mask_dtypes;
  // May be null. It is asked before the dtypes are checked, so that it can refuse one in its own
  // words.
  void (*accept)(const Problem&) = nullptr;
  std::unique_ptr<Plan> (*prepare)(const Problem&) = nullptr;
};

const SdpaBackend* publish(const SdpaHost* host, Definition (*define)());

// The host that `publish` was given.
const SdpaHost& host();
// The same, for the fields from `parallel` on. They are null if it lacks them.
const SdpaHost& lender();

}  // namespace sdpa::kernels
