// A Case as the plugin ABI describes it.
#pragma once

#include <sdpa_bench/backend.h>

#include <map>
#include <string>
#include <vector>

#include "bench/problem/features.h"
#include "bench/problem/layout.h"

namespace sdpa {

class AbiProblem {
 public:
  // The tensors have no data until they are bound.
  AbiProblem(const Case& c, DLDevice device);
  AbiProblem(const AbiProblem&) = delete;
  AbiProblem& operator=(const AbiProblem&) = delete;

  // A rule without effect is left out, and so is its tensor.
  void bind(Role role, std::byte* data) {
    if (tensors_.contains(role)) tensors_.at(role).dl.data = data;
  }
  const SdpaProblem* get() const { return &problem_; }
  // In place. They must need no other features than the first ones.
  void set_lengths(const std::vector<Lengths>& lengths);

  // Throws Unsupported, naming those that the case needs and the backend lacks.
  void require_features(std::uint64_t offered) const;

 private:
  std::map<Role, Placement> placements_;
  std::map<Role, SdpaTensor> tensors_;
  std::vector<const SdpaTensor*> list_;
  std::vector<std::int32_t> lengths_;
  std::string mask_mod_;
  std::vector<Feature> needs_;
  SdpaProblem problem_;
};

}  // namespace sdpa
