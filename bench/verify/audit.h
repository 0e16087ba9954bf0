// Checks the calls that are timed. Each gets inputs of its own, and its outputs are compared with
// those that the first check verified. What differs, or should and does not, is judged in float64.
#pragma once

#include <chrono>
#include <optional>
#include <span>
#include <vector>

#include "bench/verify/rows.h"
#include "bench/verify/variation.h"
#include "bench/verify/verifier.h"

namespace sdpa {

// A prepared backend's tensors, between two calls.
struct LiveTensors {
  // Gives the backend the inputs' present bytes at these places.
  std::function<void(std::span<const Patch>)> write;
  // Of the latest call, into the same rows of the tensor.
  std::function<void(Role, const RowBlock&, Tensor&)> read;
};

// What finds a fault throws Wrong.
class Audit {
 public:
  // `outputs` are those of `inputs`, and `call_s` is what a call takes.
  Audit(const Case& c, Tensors& inputs, Tensors outputs, Verifier& verifier, LiveTensors live,
        double call_s);

  // Before a call. `lightly` is for calls that will not be looked at, and leaves the next change
  // little to do.
  void vary(bool lightly = false);
  // After one call or several.
  void look();
  // After a round's last look: judges some of its calls.
  void conclude();
  // Then gives the backend its first inputs again.
  void restore();

 private:
  using Clock = std::chrono::steady_clock;

  // What one call made of its new row.
  struct Witness {
    Variation variation;
    std::map<Role, std::vector<std::byte>> rows;
    bool looks_stale = false;
  };

  std::vector<Role> timed_outputs() const;
  std::vector<RowBlock> choose_blocks(Role role);
  bool has_changed(Role role, RowIndex index) const;
  void compare(Role role, const RowBlock& block);
  void compare_under_dropout(Role role, const RowBlock& block) const;
  Renewed choose_renewed();
  void check_sums();
  void check_for_drops();
  void judge_witness(Witness& witness);
  void judge_under_dropout(const Variation& variation) const;
  void take_back();

  const Case& case_;
  Tensors& inputs_;
  Tensors verified_;
  Tensors seen_;  // has the rows that were read from the latest call
  Verifier& verifier_;
  LiveTensors live_;
  double call_s_;
  Draws draws_;
  std::optional<Variation> variation_;
  std::optional<Variation> next_;
  std::vector<Patch> unsent_;  // places at which the backend's inputs differ from ours
  std::vector<Witness> witnesses_;
  std::int64_t looks_ = 0;
  int acquitted_ = 0;  // times in this round that rows differed, and were right
  int rounds_ = 0;
  Clock::time_point round_start_;
  Clock::duration credit_{};  // for judging in float64
};

}  // namespace sdpa
