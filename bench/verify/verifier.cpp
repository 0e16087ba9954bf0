#include "bench/verify/verifier.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "bench/verify/cache.h"
#include "bench/verify/description.h"
#include "bench/verify/diagnosis.h"
#include "bench/verify/gradient_sums.h"
#include "bench/verify/limits.h"
#include "bench/verify/planting.h"
#include "bench/verify/quantisation_error.h"
#include "bench/verify/rows.h"
#include "bench/verify/sparse_gradient.h"

namespace sdpa {
namespace {

// Rows beyond the sample are judged in batches, so that a wrong output costs only one.
constexpr double kBatchFlops = 1e10;

bool has_non_finite_operand(const Tensors& inputs) {
  for (const Role role : kOperands) {
    const Tensor& tensor = inputs.at(role);
    const Shape& shape = tensor.shape();
    for (std::int64_t row = 0; row < shape.rows(); ++row) {
      if (has_non_finite(tensor.bytes().data() + shape.offset(row), shape)) return true;
    }
  }
  return false;
}

// The errors are those of the timed inputs. The planted check adds only its shares of the limits.
void record(Role role, const ErrorSummary& summary, bool planted, Result& result) {
  if (role == Role::lse) return;
  if (role == Role::out && !result.error) result.error.emplace();
  ErrorSummary& kept =
      role == Role::out ? *result.error : result.gradient_errors[std::string(name_of(role))];
  if (planted) {
    kept.of_limit = std::max(kept.of_limit, summary.of_limit);
    kept.over_honest = std::max(kept.over_honest, summary.over_honest);
  } else {
    kept = summary;
  }
}

// Coarse rounding of large scores leaves so little of the weights that any output would pass.
void require_telling(const ReferenceRows& out, Accuracy accuracy) {
  std::size_t excused = 0;
  for (std::size_t i = 0; i < out.index.size(); ++i) {
    const double norm = norm_of(out.row(i));
    excused += norm > 0 && out.honest[i] > norm / 4 ? 1 : 0;
  }
  if (accuracy == Accuracy::exact || 2 * excused <= out.index.size()) return;
  throw Unsupported(
      fmt::format("at accuracy {}, scores as large as these leave nothing that could be verified",
                  name_of(accuracy)));
}

}  // namespace

ReferenceOptions Verifier::reference_options(const Tensors& inputs) const {
  return {probe_ ? probe_->dropout(inputs) : Dropout(), options_.accuracy};
}

Reference Verifier::compute(const Tensors& inputs, const std::vector<Group>& groups) const {
  Reference reference = compute_reference(case_, inputs, groups, reference_options(inputs));
  if (probe_ && reference.contains(Role::grad_v)) {
    ReferenceRows& dv = reference[Role::grad_v];
    dv = dv.only([&](RowIndex index) {
      return probe_->knows(index.row) || lengths_of(case_, index.b).seq_q == 0;
    });
  }
  return reference;
}

Reference Verifier::sampled_reference(const Tensors& inputs, bool planted) const {
  const auto make = [&] {
    Reference reference = compute(inputs, choose_sample(case_, options_.seed, planted));
    // Planted scores are the same in all rows, so their errors add up where others' average out.
    for (auto& [role, rows] : reference) {
      if (!planted || (!is_gradient(role) && options_.accuracy == Accuracy::exact)) continue;
      for (double& honest : rows.honest) honest *= 2;
    }
    return reference;
  };
  return probe_ ? make()
                : cached_reference(options_.cache, planted ? Checked::planted : Checked::first,
                                   options_.accuracy, make);
}

Tensors Verifier::run(Tensors& inputs) {
  return probe_ ? probe_->run(inputs, subject_) : subject_(inputs, 0);
}

// A kernel may round what it has dequantised to the output's type, as those for tensor cores do.
// That moves large scores by more than the limits allow, so it is a second reference, with the same
// limits.
Judgement Verifier::judged(const Tensors& inputs, Role role, const Tensor& got,
                           const ReferenceRows& wanted) {
  Judgement judgement = judge(role, got, wanted);
  if (judgement.failed.empty() || !is_quantised(case_)) return judgement;
  std::vector<std::vector<Role>> ways{{Role::q, Role::k, Role::v}};
  if (is_quantised(case_.dtype)) ways.insert(ways.end(), {{Role::q}, {Role::k, Role::v}});
  ReferenceOptions options = reference_options(inputs);
  ReferenceRows rounded = wanted;
  for (const std::vector<Role>& roles : ways) {
    options.dequantisation.rounded = roles;
    rounded.values =
        compute_reference(case_, inputs, groups_of(case_, wanted.index), options)[role].values;
    const Judgement second = judge(role, got, rounded);
    if (!second.failed.empty()) continue;
    rounds_operands_ = true;
    judgement.summary.of_limit = second.summary.of_limit;
    judgement.summary.over_honest = second.summary.over_honest;
    return {judgement.summary};
  }
  return judgement;
}

void Verifier::require_right(const Tensors& inputs, Role role, const Tensor& got,
                             const ReferenceRows& wanted, const Judgement& judgement) {
  if (judgement.failed.empty()) return;
  failed_ = {{role, wanted}};
  Case as_given = case_;
  if (!options_.nan_slots) as_given.unused_slots = UnusedSlots::finite;
  std::string cause =
      likely_cause(as_given, inputs, reference_options(inputs), role, got, wanted, judgement);
  // Coarse rounding touches most rows, and is no excuse for a known mistake.
  const bool may_be_rounding = cause.empty() && judgement.is_widespread;
  if (may_be_rounding && case_.dtype == DType::fp32 && judgement.summary.worst_row < 0.05) {
    cause = "reduced precision inside fp32, such as TF32 or 16-bit products";
  }
  throw Wrong(describe_failure(role, got, wanted, judgement), cause,
              may_be_rounding ? judgement.summary.relative : kInfinity);
}

void Verifier::judge_rows(const Tensors& inputs, Role role, const Tensor& got,
                          const std::vector<RowIndex>& rows) {
  if (is_key_gradient(role)) {
    const auto is_asked = [&](RowIndex index) { return std::ranges::binary_search(rows, index); };
    for (Group& group : groups_seeing(case_, rows)) {
      const ReferenceRows wanted = compute(inputs, {std::move(group)})[role].only(is_asked);
      require_right(inputs, role, got, wanted, judged(inputs, role, got, wanted));
    }
    return;
  }
  // Each batch has rows from all over, so that a failure shows how far the fault reaches.
  const std::size_t batches = rows.size() / rows_within(case_, kBatchFlops) + 1;
  for (std::size_t first = 0; first < std::min(batches, rows.size()); ++first) {
    std::vector<RowIndex> batch;
    for (std::size_t i = first; i < rows.size(); i += batches) batch.push_back(rows[i]);
    std::vector<Group> groups = groups_of(case_, batch);
    for (Group& group : groups) group.gradients = role == Role::grad_q;
    ReferenceRows wanted = std::move(compute(inputs, groups)[role]);
    // Rows that were picked out have no others to average their luck with.
    if (options_.accuracy != Accuracy::exact) {
      for (double& honest : wanted.honest) honest /= kLossShare;
    }
    require_right(inputs, role, got, wanted, judged(inputs, role, got, wanted));
  }
}

void Verifier::screen(const Tensors& inputs, Role role, const Tensor& got) {
  if (!unscreened_.contains(role) || probe_) return;
  const std::optional<Tensor> other = load_screen(options_.cache, role, got.shape());
  if (!other) return;
  const std::vector<RowIndex> rows = differing_rows(case_, role, got, *other, tolerance(role));
  try {
    judge_rows(inputs, role, got, rows);
  } catch (const Wrong& wrong) {
    throw Wrong(
        fmt::format("{} (of all rows, {} differed from the screen)", wrong.what(), rows.size()),
        wrong.cause);
  }
  unscreened_.erase(role);
}

void Verifier::judge_every_row(const Tensors& inputs, const Tensors& outputs) {
  constexpr std::int64_t kMostGroups = 4096;
  if (!returns_lse_) unscreened_.erase(Role::lse);
  const std::int64_t count = std::clamp<std::int64_t>(
      rows_within(case_, kBatchFlops) / (case_.heads / case_.kv_heads * case_.seq_q), 1,
      kMostGroups);
  for (std::int64_t first = 0; first < case_.batch * case_.kv_heads && !unscreened_.empty();
       first += count) {
    Reference reference = compute(inputs, whole_groups(case_, first, count));
    for (const Role role : unscreened_) {
      const Tensor& got = outputs.at(role);
      require_right(inputs, role, got, reference[role], judged(inputs, role, got, reference[role]));
    }
  }
}

void Verifier::check_output(const Tensors& inputs, Role role, const Tensor& got,
                            const Reference& reference, Stage stage, Result& result) {
  const bool planted = stage == Stage::planted;
  Scan found = scan(case_, role, got, planted && role == Role::out && has_column_of_ones(case_));
  if (owned_.contains(role)) found.unwritten = 0;
  if (role == Role::lse) {
    returns_lse_ = found.unwritten < found.rows || (planted && returns_lse_);
    result.notes["lse"] = returns_lse_ ? "verified" : "not returned";
    if (!returns_lse_) return;
  }
  const ReferenceRows none;
  const ReferenceRows& wanted = reference.contains(role) ? reference.at(role) : none;
  const Judgement judgement = judged(inputs, role, got, wanted);
  if (reference.contains(role)) {
    record(role, judgement.summary, planted, result);
    if (!planted) tolerances_[role] = tolerance_of(role, wanted);
    if (!planted && role == Role::out && is_quantised(case_))
      result.error.value().quantisation =
          quantisation_error(case_, options_.seed, wanted, options_.cache);
  }
  if (rounds_operands_) {
    result.notes["reference"] = fmt::format("on dequantised values that are rounded to {}",
                                            name_of(output_dtype_of(case_)));
  }
  // A NaN that came from the inputs may have poison's bits, if a conversion rounded up to them.
  const bool nan_wanted =
      std::ranges::any_of(wanted.values, [](double value) { return std::isnan(value); });
  if (found.unwritten > 0 && !nan_wanted) {
    throw Wrong(fmt::format("{} is not written in full, nor are {} more of the {} rows",
                            name_of(role, found.first_unwritten), found.unwritten - 1, found.rows));
  }
  // Where the sample has only touched a fault, the screen shows all of it.
  const bool is_plain = judgement.excess || 2 * judgement.failed.size() > wanted.index.size();
  if (stage == Stage::first && !is_plain) screen(inputs, role, got);
  require_right(inputs, role, got, wanted, judgement);
  if (stage == Stage::first && role == Role::out) require_telling(wanted, options_.accuracy);
  if (found.suspects.empty()) return;
  std::ranges::sort(found.suspects);
  const RowIndex first = found.suspects.front();
  if (!is_gradient(role) || lengths_of(case_, first.b).seq_q == 0) {
    judge_rows(inputs, role, got, is_gradient(role) ? std::vector{first} : found.suspects);
  } else if (!nan_wanted) {
    throw Wrong(name_of(role, first) + " is not finite");
  }
}

void Verifier::keeping(const Tensors& inputs, const Tensors& outputs, const Reference& reference,
                       bool always, const std::function<void()>& check) {
  failed_.clear();
  try {
    check();
  } catch (const Wrong&) {
    if (!options_.keep) throw;
    for (const auto& [role, rows] : reference) failed_[role].append(rows);
    options_.keep(inputs, outputs, failed_);
    throw;
  }
  if (always && options_.keep) options_.keep(inputs, outputs, reference);
}

Reference Verifier::check_sparse_call(Tensors inputs, bool planted, Result& result) {
  // Zero times NaN is NaN, so such a row would reach the keys from outside the sample.
  if (!case_.inputs.empty() && has_non_finite_operand(inputs)) {
    throw Unsupported("the gradients of so long a case can be verified only on finite inputs");
  }
  const SparseGradient sparse(case_, choose_sample(case_, options_.seed, planted));
  sparse.thin_out(inputs.at(Role::grad_out));
  const Tensors outputs = run(inputs);
  Reference reference = sampled_reference(inputs, planted);
  keeping(inputs, outputs, reference, false, [&] {
    for (const auto& [role, got] : outputs) {
      try {
        check_output(inputs, role, got, reference, planted ? Stage::planted : Stage::sparse_first,
                     result);
        if (is_gradient(role)) sparse.require_zeros(role, got);
      } catch (const Wrong& wrong) {
        if (!is_gradient(role)) throw;
        throw wrong.after(fmt::format("with dout zero outside {} rows", sparse.rows()));
      }
    }
  });
  return reference;
}

// The call on the whole inputs comes last, since they stay in the backend's buffers to be timed.
Tensors Verifier::check_call(const Tensors& inputs, const std::function<Tensors()>& call,
                             bool planted, Result& result) {
  const bool sparse = has_sparse_gradients(case_);
  Reference reference = sparse ? check_sparse_call(inputs, planted, result) : Reference();
  Tensors outputs = call();
  if (!sparse || (probe_ && !probe_->repeats())) reference = sampled_reference(inputs, planted);
  if (sparse)
    std::erase_if(reference, [](const auto& rows) { return is_key_gradient(rows.first); });
  if (!planted && options_.screening == Screening::every_row && !samples_all_rows(case_)) {
    for (const auto& [role, got] : outputs) unscreened_.insert(role);
  }
  keeping(inputs, outputs, reference, !planted, [&] {
    for (const auto& [role, got] : outputs) {
      check_output(inputs, role, got, reference, planted ? Stage::planted : Stage::first, result);
    }
    const bool summed = sparse && require_gradient_sums(case_, inputs, outputs, options_.accuracy);
    if (planted) return;
    judge_every_row(inputs, outputs);
    if (!sparse) return;
    result.notes["gradients"] = fmt::format(
        "checked on {} rows of dout{}", reference[Role::grad_q].index.size(),
        summed ? ", and by sums over all" : "; the scores are too large for sums over all to tell");
  });
  return outputs;
}

Tensors Verifier::check(const Tensors& inputs, Result& result) {
  Tensors changed;
  if (case_.dropout > 0) {
    probe_.emplace(case_, inputs, subject_);
    result.notes["dropout"] = probe_->summary();
    changed = inputs;
  }
  const auto call = [&] { return probe_ ? run(changed) : subject_(inputs, 0); };
  Tensors outputs = check_call(probe_ ? changed : inputs, call, false, result);
  if (case_.pass == Pass::forward || (probe_ && !probe_->repeats())) return outputs;
  const Tensors again = call();
  result.gradients_repeat = std::ranges::all_of(kGradients, [&](Role role) {
    return same_bits(case_, role, outputs.at(role), again.at(role));
  });
  try {
    for (const auto& [role, got] : again) {
      judge_rows(probe_ ? changed : inputs, role, got,
                 differing_rows(case_, role, got, outputs.at(role), tolerance(role)));
    }
  } catch (const Wrong& wrong) {
    throw wrong.after("right at first, but in a second call on the same inputs");
  }
  return outputs;
}

void Verifier::check_planted(Tensors inputs, Result& result) {
  try {
    if (probe_ && has_structure(case_)) probe_->read_again(inputs, subject_);
    check_call(inputs, [&] { return run(inputs); }, true, result);
  } catch (const Wrong& wrong) {
    throw wrong.after(fmt::format(
        "right at first, but on new inputs with keys planted at the edges{}",
        has_structure(case_)
            ? fmt::format(", and with any mask, lengths, page table{}{}{} and sinks "
                          "drawn anew",
                          case_.alibi ? ", slopes" : "", case_.topk > 0 ? ", indices" : "",
                          is_quantised(case_) ? ", scales" : "")
            : ""));
  }
}

}  // namespace sdpa
