#include "bench/verify/verifier.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "bench/verify/cache.h"
#include "bench/verify/diagnosis.h"
#include "bench/verify/gradient_sums.h"
#include "bench/verify/judge.h"
#include "bench/verify/planting.h"
#include "bench/verify/sparse_gradient.h"

namespace sdpa {
namespace {

constexpr std::array kGradients{Role::grad_q, Role::grad_k, Role::grad_v};

bool is_gradient(Role role) { return std::ranges::count(kGradients, role) > 0; }

bool has_non_finite_operand(const Tensors& inputs) {
  for (const Role role : {Role::q, Role::k, Role::v}) {
    const Tensor& tensor = inputs.at(role);
    const Shape& shape = tensor.shape();
    for (std::int64_t row = 0; row < shape.rows(); ++row) {
      if (has_non_finite(tensor.bytes().data() + shape.offset(row), shape)) return true;
    }
  }
  return false;
}

template <class Keep>
ReferenceRows filtered(const ReferenceRows& rows, Keep keep) {
  ReferenceRows kept;
  for (std::size_t i = 0; i < rows.index.size(); ++i) {
    if (!keep(rows.index[i])) continue;
    kept.index.push_back(rows.index[i]);
    kept.limits.push_back(rows.limits[i]);
    std::ranges::copy(rows.row(i), std::back_inserter(kept.values));
  }
  return kept;
}

// The errors are those of the timed inputs. The planted check adds only its share of the limit.
void record(Role role, const ErrorSummary& summary, bool planted, Result& result) {
  if (role == Role::lse) return;
  if (role == Role::out && !result.error) result.error.emplace();
  ErrorSummary& kept =
      role == Role::out ? *result.error : result.gradient_errors[std::string(name_of(role))];
  if (planted) {
    kept.of_limit = std::max(kept.of_limit, summary.of_limit);
  } else {
    kept = summary;
  }
}

void require_right(const Case& c, const Tensors& inputs, Role role, const Tensor& got,
                   const ReferenceRows& wanted, const Judgement& judgement) {
  if (judgement.failed.empty()) return;
  const bool explicable = c.dropout == 0 && (role == Role::out || role == Role::lse);
  const std::string cause = explicable ? likely_cause(c, inputs, role, got, wanted, judgement) : "";
  throw Wrong(describe_failure(role, got, wanted, judgement) +
              (cause.empty() ? "" : "; likely cause: " + cause));
}

}  // namespace

Reference Verifier::reference_for(const Tensors& inputs, bool planted) const {
  const auto compute = [&] {
    return compute_reference(case_, inputs, choose_sample(case_, seed_, planted),
                             probe_ ? probe_->dropout() : Dropout());
  };
  if (!probe_) return cached_reference(cache_, planted ? 1 : 0, compute);
  Reference reference = compute();
  if (reference.contains(Role::grad_v)) {
    ReferenceRows& dv = reference[Role::grad_v];
    dv = filtered(dv, [&](RowIndex index) { return probe_->knows(index.row); });
  }
  return reference;
}

Tensors Verifier::run(Tensors& inputs) {
  return probe_ ? probe_->run(inputs, subject_) : subject_(inputs, 0);
}

void Verifier::check_output(const Tensors& inputs, Role role, const Tensor& got,
                            const Reference& reference, bool planted, Result& result) {
  Scan found = scan(case_, role, got, planted && role == Role::out && has_column_of_ones(case_));
  if (owned_.contains(role)) found.unwritten = 0;
  if (role == Role::lse) {
    const bool returned =
        found.unwritten < found.rows || (planted && result.notes["lse"] == "verified");
    result.notes["lse"] = returned ? "verified" : "not returned";
    if (!returned) return;
  }
  const ReferenceRows none;
  const ReferenceRows& wanted = reference.contains(role) ? reference.at(role) : none;
  const Judgement judgement = judge(got, wanted);
  if (reference.contains(role)) record(role, judgement.summary, planted, result);
  // A NaN that came from the inputs may have poison's bits, if a conversion rounded up to them.
  const bool nan_wanted =
      std::ranges::any_of(wanted.values, [](double value) { return std::isnan(value); });
  if (found.unwritten > 0 && !nan_wanted) {
    throw Wrong(fmt::format("{} is not written in full, nor are {} more of the {} rows",
                            name_of(role, found.first_unwritten), found.unwritten - 1, found.rows));
  }
  require_right(case_, inputs, role, got, wanted, judgement);
  if (found.suspects.empty()) return;
  if (!is_gradient(role)) {
    const auto suspects = compute_reference(case_, inputs, groups_of(case_, found.suspects),
                                            probe_ ? probe_->dropout() : Dropout())[role];
    require_right(case_, inputs, role, got, suspects, judge(got, suspects));
  } else if (!nan_wanted) {
    throw Wrong(name_of(role, found.suspects.front()) + " is not finite");
  }
}

Reference Verifier::check_sparse_call(Tensors inputs, bool planted, Result& result) {
  // Zero times NaN is NaN, so such a row would reach the keys from outside the sample.
  if (!case_.inputs.empty() && has_non_finite_operand(inputs)) {
    throw Unsupported("the gradients of so long a case can be verified only on finite inputs");
  }
  const SparseGradient sparse(case_, choose_sample(case_, seed_, planted));
  sparse.thin_out(inputs.at(Role::grad_out));
  const Tensors outputs = run(inputs);
  Reference reference = reference_for(inputs, planted);
  for (const auto& [role, got] : outputs) {
    try {
      check_output(inputs, role, got, reference, planted, result);
      if (is_gradient(role)) sparse.require_zeros(role, got);
    } catch (const Wrong& wrong) {
      if (!is_gradient(role)) throw;
      throw Wrong(fmt::format("with dout zero outside {} rows, {}", sparse.rows(), wrong.what()));
    }
  }
  reference.erase(Role::grad_k);
  reference.erase(Role::grad_v);
  return reference;
}

// The call on the whole inputs comes last, since they stay in the backend's buffers to be timed.
Tensors Verifier::check_call(const Tensors& inputs, const std::function<Tensors()>& call,
                             bool planted, Result& result) {
  const bool sparse = has_sparse_gradients(case_);
  Reference reference = sparse ? check_sparse_call(inputs, planted, result) : Reference();
  Tensors outputs = call();
  if (!sparse) reference = reference_for(inputs, planted);
  for (const auto& [role, got] : outputs)
    check_output(inputs, role, got, reference, planted, result);
  if (!sparse) return outputs;
  const bool summed = require_gradient_sums(case_, inputs, outputs);
  if (!planted) {
    result.notes["gradients"] = fmt::format(
        "checked on {} rows of dout{}", reference[Role::grad_q].index.size(),
        summed ? ", and by sums over all" : "; the scores are too large for sums over all to tell");
  }
  return outputs;
}

void Verifier::check(const Tensors& inputs, Result& result) {
  Tensors changed;
  if (case_.dropout > 0) {
    probe_.emplace(case_, inputs, subject_);
    result.notes["dropout"] = probe_->summary();
    if (!probe_->repeats() && case_.pass != Pass::forward) {
      throw Unsupported(
          "gradients under dropout cannot be verified: the same seed gave another mask");
    }
    changed = inputs;
  }
  const auto call = [&] { return probe_ ? run(changed) : subject_(inputs, 0); };
  const Tensors outputs = check_call(probe_ ? changed : inputs, call, false, result);
  if (case_.pass == Pass::forward) return;
  const Tensors again = call();
  result.gradients_repeat = std::ranges::all_of(kGradients, [&](Role role) {
    return same_bits(case_, role, outputs.at(role), again.at(role));
  });
}

void Verifier::check_planted(Tensors inputs, Result& result) {
  plant(case_, inputs, seed_ + 1);
  try {
    check_call(inputs, [&] { return run(inputs); }, true, result);
  } catch (const Wrong& wrong) {
    throw Wrong(fmt::format("right at first, but on new inputs with keys planted at the edges, {}",
                            wrong.what()));
  }
}

}  // namespace sdpa
