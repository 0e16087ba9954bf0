// One case on the worker's backend, from accepting it to releasing it.
#pragma once

#include <optional>

#include "bench/run/worker/runner.h"
#include "bench/verify/audit.h"

namespace sdpa {

// Whatever ends the trial early is thrown: Wrong, Unsupported, OutOfMemory or an error.
class Trial {
 public:
  Trial(Context& context, Request request);
  Trial(const Trial&) = delete;
  Trial& operator=(const Trial&) = delete;
  ~Trial() = default;

  // Prepares, verifies and warms up. Returns the seconds of one warm call.
  double begin(const Request& request);
  Round time_round();
  // Counts or profiles, then makes the second check.
  void finish();

  const Result& result();

 private:
  void require_memory() const;
  void prepare();
  Subject subject(std::optional<Verifier>& verifier);
  void save(const Tensors& inputs, const Tensors& outputs, const Reference& reference);
  Tensors first_check();
  void take_noted_accuracy();
  void plant_inputs(Accuracy accuracy);
  Wrong with_accuracy_that_passes(const Wrong& wrong);
  void call_back_to_back();
  void warm_up();
  Round audited_round();

  Context& context_;
  Request request_;
  Result result_;
  bool timed_;
  Case case_;  // has other lengths in the second check
  Runner runner_;
  Tensors inputs_;
  VerifierOptions options_;
  std::optional<Verifier> verifier_;
  std::optional<Audit> audit_;
  double call_s_ = 0;
};

}  // namespace sdpa
