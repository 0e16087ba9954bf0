// Calls the worker's backend on one case, in the order that the plugin ABI promises.
#pragma once

#include <optional>

#include "bench/run/worker/abi_problem.h"
#include "bench/run/worker/buffers.h"
#include "bench/run/worker/context.h"

namespace sdpa {

// What the backend reports is thrown: Unsupported, OutOfMemory or an error. A fault is thrown as
// Wrong.
class Runner {
 public:
  // Has the backend accept the case. The case's lengths may change before `follow`.
  Runner(Context& context, const Case& c);
  Runner(const Runner&) = delete;
  Runner& operator=(const Runner&) = delete;
  ~Runner();

  void allocate();
  // Unused slots are finite until this is called.
  void allow_nan_slots() { nan_slots_ = true; }
  void load(const Tensors& inputs);
  void prepare();
  // After inputs that a plan may depend on, such as the mask or the lengths, have changed.
  void follow(const Tensors& inputs);
  // From now on a checked call is the second launch of its graph.
  void check_replays() { checks_replay_ = true; }

  // The call as it is timed.
  void call(std::uint64_t seed = 0);
  // On the inputs that are in the buffers. Returns the seconds of the call itself.
  double run_once(std::uint64_t seed);
  // Returns the outputs, once guard bands and inputs are seen to be untouched.
  Tensors run_checked(const Tensors& inputs, std::uint64_t seed);
  double latest_call_s() const { return call_s_; }
  void check_untouched(const Tensors& inputs);

  // Gives the backend the inputs' bytes at these places, and gets it ready for a call.
  void write(const Tensors& inputs, std::span<const Patch> patches);
  // Waits for the latest call. The two after it read what that call left.
  void fetch();
  Tensors outputs();
  void read(Role role, const RowBlock& block, Tensor& into);

  bool owns(Role role) const { return owned_.contains(role); }
  // The case as the backend has its inputs.
  Case as_given() const;
  std::optional<std::int64_t> peak_extra_memory();

 private:
  void invoke(SdpaStatus (*function)(void*), const char* name);
  void wait();
  void forward(std::uint64_t seed);
  void release();

  Context& context_;
  const SdpaBackend& backend_;
  const Case& case_;
  AbiProblem problem_;
  std::optional<Buffers> buffers_;
  std::optional<void*> plan_;
  std::map<Role, const DLTensor*> owned_;  // outputs of the latest call
  double call_s_ = 0;
  bool was_prepared_ = false;
  bool needs_upload_ = false;  // between timed calls
  bool nan_slots_ = false;
  bool checks_replay_ = false;
};

}  // namespace sdpa
