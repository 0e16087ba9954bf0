// The two checks of one backend on one case.
#pragma once

#include <optional>
#include <set>

#include "bench/results/result.h"
#include "bench/verify/dropout.h"
#include "bench/verify/subject.h"

namespace sdpa {

// Both checks throw Wrong or Unsupported. They record errors and notes in the result either way.
class Verifier {
 public:
  // `cache` is the file of bench/verify/cache.h, or -1.
  Verifier(const Case& c, std::uint64_t seed, Subject subject, int cache = -1)
      : case_(c), seed_(seed), subject_(std::move(subject)), cache_(cache) {}

  // Before timing, on the inputs that will be timed.
  void check(const Tensors& inputs, Result& result);
  // After timing, on new values with keys planted at the edges.
  void check_planted(Tensors inputs, Result& result);
  // The backend returns this output in memory of its own, which was never poisoned: a NaN with
  // poison's bits, as PyTorch's CPU kernels make, is then a result like any other.
  void mark_owned(Role role) { owned_.insert(role); }

 private:
  // `call` runs the backend on `inputs`, whose V it may change first. Its outputs are returned.
  Tensors check_call(const Tensors& inputs, const std::function<Tensors()>& call, bool planted,
                     Result& result);
  // Returns the part of its reference that also holds for the whole gradient of the output.
  Reference check_sparse_call(Tensors inputs, bool planted, Result& result);
  void check_output(const Tensors& inputs, Role role, const Tensor& got, const Reference& reference,
                    bool planted, Result& result);
  Reference reference_for(const Tensors& inputs, bool planted) const;
  Tensors run(Tensors& inputs);

  const Case& case_;
  std::uint64_t seed_;
  Subject subject_;
  int cache_;
  std::optional<DropoutProbe> probe_;
  std::set<Role> owned_;
};

}  // namespace sdpa
