// The `onednn` backend: oneDNN's graph API, in whichever form of a case runs fastest.
#include <algorithm>
#include <chrono>
#include <exception>

#include "kernels/cpu/onednn/graph.h"

// Not from omp.h: clang-tidy would need a package for it that displaces other OpenMP versions.
extern "C" void omp_set_num_threads(int) noexcept;

namespace sdpa::kernels::onednn {
namespace {

using Clock = std::chrono::steady_clock;

constexpr std::chrono::milliseconds kTrialTime{40};
constexpr int kFewestTrials = 2;  // the first also pays for its page faults
constexpr int kMostTrials = 10;

std::string chosen_form;  // the option `form`; empty to time them all

Clock::duration best_time(Plan& plan) {
  const SdpaCall call{.size = sizeof call};
  const Clock::time_point deadline = Clock::now() + kTrialTime;
  Clock::duration best = Clock::duration::max();
  for (int trial = 0; trial < kFewestTrials || (trial < kMostTrials && Clock::now() < deadline);
       ++trial) {
    const Clock::time_point start = Clock::now();
    plan.forward(call);
    best = std::min(best, Clock::now() - start);
  }
  return best;
}

std::vector<Form> candidates(const Problem& problem) {
  std::vector<Form> forms = forms_of(problem);
  refuse_if(forms.empty(),
            "oneDNN has no attention pattern with a softcap and an additive mask or ALiBi");
  if (chosen_form.empty()) return forms;
  std::erase_if(forms, [](Form form) { return name_of(form) != chosen_form; });
  refuse_if(forms.empty(), "the form '" + chosen_form + "' does not apply to this case");
  return forms;
}

std::unique_ptr<Plan> prepare(const Problem& problem) {
  const std::vector<Form> forms = candidates(problem);
  std::unique_ptr<Plan> best;
  Form best_form;
  Clock::duration least = Clock::duration::max();
  std::exception_ptr failure;  // another form may make up for it, but not for a fault
  for (const Form form : forms) {
    omp_set_num_threads(host().threads);
    try {
      std::unique_ptr<Plan> plan = compile(problem, form);
      const Clock::duration time = forms.size() == 1 ? Clock::duration{} : best_time(*plan);
      if (time >= least) continue;
      least = time;
      best = std::move(plan);
      best_form = form;
    } catch (const Refusal&) {
      if (!failure) failure = std::current_exception();
    } catch (const std::bad_alloc&) {
      failure = std::current_exception();
    }
  }
  omp_set_num_threads(host().threads);  // a compilation that fails can leave it at 1
  if (!best) std::rethrow_exception(failure);
  host().note("form", name_of(best_form).c_str());
  if (problem.lengths) host().note("padded", "true");
  if (const std::string axes = axes_as_mask(problem); !axes.empty())
    host().note("as_mask", axes.c_str());
  return best;
}

void choose_form(const std::string& name) {
  std::string known;
  for (const bool folded : {false, true}) {
    for (const Masking masking : {Masking::bias, Masking::select}) {
      if (name_of({masking, folded}) == name) chosen_form = name;
      known += (known.empty() ? "" : ", ") + name_of({masking, folded});
    }
  }
  refuse_if(chosen_form.empty(), "form is one of " + known + "; not '" + name + "'");
}

Definition define() {
  if (const char* form = host().option("form")) choose_form(form);
  host().note("onednn", library_version().c_str());
  return {.description = "oneDNN's graph API, in its fastest form for each case",
          .features = SDPA_FEATURE_CAUSAL | SDPA_FEATURE_BOTTOM_RIGHT | SDPA_FEATURE_GQA |
                      SDPA_FEATURE_MASK | SDPA_FEATURE_DROPOUT | SDPA_FEATURE_WINDOW |
                      SDPA_FEATURE_SOFTCAP | SDPA_FEATURE_RAGGED | SDPA_FEATURE_WINDOW_SIDES |
                      SDPA_FEATURE_CHUNK | SDPA_FEATURE_PREFIX | SDPA_FEATURE_ALIBI |
                      SDPA_FEATURE_TOPK,
          .dtypes = {DType::fp32, DType::fp16, DType::bf16},
          .mask_dtypes = {DType::boolean, DType::fp32, DType::fp16, DType::bf16},
          .accept = [](const Problem& problem) { candidates(problem); },
          .prepare = prepare};
}

}  // namespace
}  // namespace sdpa::kernels::onednn

const SdpaBackend* sdpa_backend(const SdpaHost* host) {
  return sdpa::kernels::publish(host, sdpa::kernels::onednn::define);
}
