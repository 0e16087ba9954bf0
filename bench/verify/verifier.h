// The two checks of one backend on one case.
#pragma once

#include <optional>
#include <set>

#include "bench/results/result.h"
#include "bench/verify/dropout.h"
#include "bench/verify/judge.h"
#include "bench/verify/subject.h"

namespace sdpa {

// How the first check treats the rows outside its sample.
enum class Screening : std::uint8_t {
  // Against the screen in the cache, where there is one. Otherwise all are judged in float64.
  every_row,
  // Not at all: the backend is to be the screen, or has passed it in an earlier session.
  sample_only
};

struct VerifierOptions {
  std::uint64_t seed = 0;
  Accuracy accuracy = Accuracy::exact;
  Screening screening = Screening::every_row;
  int cache = -1;          // the file of bench/verify/cache.h
  bool nan_slots = false;  // whether the backend gets the NaN that the case asks for
  // Gets the first check's call, and any call that fails, with the rows that it was judged by.
  std::function<void(const Tensors& inputs, const Tensors& outputs, const Reference&)> keep;
};

// The checks throw Wrong or Unsupported. They record errors and notes in the result either way.
class Verifier {
 public:
  // The case's lengths may change between the checks.
  Verifier(const Case& c, Subject subject, VerifierOptions options)
      : case_(c), subject_(std::move(subject)), options_(std::move(options)) {}

  // Before timing, on the inputs that will be timed. Returns the outputs.
  Tensors check(const Tensors& inputs, Result& result);
  // After timing, on inputs from `plant`.
  void check_planted(Tensors inputs, Result& result);
  // The backend returns this output in memory of its own, which was never poisoned: a NaN with
  // poison's bits, as PyTorch's CPU kernels make, is then a result like any other.
  void mark_owned(Role role) { owned_.insert(role); }

  // After the first check: how far two right results may be apart, for `differing_rows`.
  double tolerance(Role role) const {
    return tolerances_.contains(role) ? tolerances_.at(role) : 0;
  }
  // Judges these rows, which are in order, in float64.
  void judge_rows(const Tensors& inputs, Role role, const Tensor& got,
                  const std::vector<RowIndex>& rows);
  bool returns_lse() const { return returns_lse_; }
  Accuracy accuracy() const { return options_.accuracy; }

 private:
  enum class Stage : std::uint8_t { first, sparse_first, planted };

  // `call` runs the backend on `inputs`, whose V it may change first. Its outputs are returned.
  Tensors check_call(const Tensors& inputs, const std::function<Tensors()>& call, bool planted,
                     Result& result);
  // Returns the part of its reference that also holds for the whole gradient of the output.
  Reference check_sparse_call(Tensors inputs, bool planted, Result& result);
  void keeping(const Tensors& inputs, const Tensors& outputs, const Reference& reference,
               bool always, const std::function<void()>& check);
  void check_output(const Tensors& inputs, Role role, const Tensor& got, const Reference& reference,
                    Stage stage, Result& result);
  void screen(const Tensors& inputs, Role role, const Tensor& got);
  void judge_every_row(const Tensors& inputs, const Tensors& outputs);
  Judgement judged(const Tensors& inputs, Role role, const Tensor& got,
                   const ReferenceRows& wanted);
  void require_right(const Tensors& inputs, Role role, const Tensor& got,
                     const ReferenceRows& wanted, const Judgement& judgement);
  Reference compute(const Tensors& inputs, const std::vector<Group>& groups) const;
  ReferenceOptions reference_options(const Tensors& inputs) const;
  Reference sampled_reference(const Tensors& inputs, bool planted) const;
  Tensors run(Tensors& inputs);

  const Case& case_;
  Subject subject_;
  VerifierOptions options_;
  std::optional<DropoutProbe> probe_;
  bool returns_lse_ = false;
  bool rounds_operands_ = false;  // some rows passed only by the second reference of `judged`
  std::set<Role> owned_;
  std::map<Role, double> tolerances_;
  std::set<Role> unscreened_;  // outputs with rows that the first check has yet to look at
  Reference failed_;           // the rows that the latest failure was judged by
};

}  // namespace sdpa
