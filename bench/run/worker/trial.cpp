#include "bench/run/worker/trial.h"

#include <fmt/format.h>

#include <functional>
#include <utility>

#include "bench/base/errors.h"
#include "bench/device/host.h"
#include "bench/problem/axes.h"
#include "bench/results/conditions.h"
#include "bench/results/statistics.h"
#include "bench/run/worker/backend.h"
#include "bench/run/worker/saved_call.h"
#include "bench/verify/cache.h"
#include "bench/verify/planting.h"

namespace sdpa {
namespace {

// A call this long is warm after the two that came before it, and is never made back to back.
constexpr double kLongCallS = 0.05;
constexpr double kLongUntimedCallS = 0.01;
// A call this short would feel in its caches that the one before it was checked.
constexpr double kShortCallS = 1e-3;
constexpr double kSettlingUs = 100;
constexpr double kLongestWarmUpS = 2;
// No rounding takes an output further than so many of its unit roundoffs.
constexpr double kMostRoundoffs = 60;
// By which an adapter leaves its own work out of the first call on a shape.
constexpr const char* kFirstCallNote = "first_call_us";

}  // namespace

Trial::Trial(Context& context, Request request)
    : context_(context),
      request_(std::move(request)),
      result_{.id = id_of(request_.problem.value()), .problem = *request_.problem},
      timed_(context.setup.mode.timed && !request_.untimed),
      case_(result_.problem),
      runner_(context, case_),
      options_{.seed = context.setup.measure.seed,
               .accuracy = declared_accuracy(context.setup.options, output_dtype_of(case_)),
               .screening = request_.sample_only ? Screening::sample_only : Screening::every_row,
               .cache = kReferenceFile} {
  result_.accuracy = options_.accuracy;
  require_memory();
}

// Linux grants more memory than it has, and kills the process that then uses it.
void Trial::require_memory() const {
  const bool dropout = case_.dropout > 0;
  const double on_device = context_.device->id().device_type == kDLCPU ? 1 : 0;
  double bytes = 0;
  for (const auto& [role, shape] : shapes_of(case_)) {
    const double probes = role == Role::out ? 10 : 1;
    bytes += shape.bytes() * (on_device + (is_output(role) ? 3 : 1) + (dropout ? probes : 0));
  }
  if (is_quantised(case_)) {
    for (const auto& [role, shape] : shapes_of(unquantised(case_)))
      bytes += is_output(role) ? 0 : shape.bytes();
  }
  if (bytes < (64 << 20)) return;
  const double available = available_host_memory();
  if (bytes < 0.9 * available) return;
  throw OutOfMemory(fmt::format(
      "its tensors and their checks need {:.2f} GiB of host memory, and {:.2f} GiB are available",
      bytes / 0x1p30, available / 0x1p30));
}

Subject Trial::subject(std::optional<Verifier>& verifier) {
  return [this, &verifier](const Tensors& inputs, std::uint64_t seed) {
    Tensors outputs = runner_.run_checked(inputs, seed);
    for (const auto& [role, tensor] : outputs) {
      if (runner_.owns(role)) verifier.value().mark_owned(role);
    }
    result_.notes["guards"] =
        runner_.owns(Role::out) ? "none: the backend owns its output" : "checked";
    return outputs;
  };
}

void Trial::save(const Tensors& inputs, const Tensors& outputs, const Reference& reference) {
  save_call(request_.tensors, runner_.as_given(), inputs, outputs, reference);
  result_.tensors = request_.tensors;
}

void Trial::take_noted_accuracy() {
  const auto noted = result_.notes.find(kAccuracyNote);
  if (noted == result_.notes.end()) return;
  try {
    const Accuracy accuracy =
        declared_accuracy({{kAccuracyOption, noted->second}}, output_dtype_of(case_));
    result_.accuracy = options_.accuracy = coarser_of(options_.accuracy, accuracy);
  } catch (const InputError& error) {
    throw BackendError(fmt::format("its note {}: {}", kAccuracyNote, error.what()));
  }
}

// The first call belongs to the preparation: it may compile, and it shows the backend's memory
// before the verifier's own blurs it.
void Trial::prepare() {
  context_.announce("making the inputs");
  runner_.allocate();
  inputs_ = make_inputs(case_, options_.seed);
  runner_.load(inputs_);

  const Phase phase(context_, result_.id, "prepare");
  if (timed_) context_.device->start_memory_watch();
  const double start_us = now_us();
  runner_.prepare();
  result_.prepare_us = now_us() - start_us;
  result_.notes.merge(take_notes());
  const auto noted = result_.notes.extract(kFirstCallNote);
  take_noted_accuracy();
  options_.nan_slots = !reads_padding(result());
  if (options_.nan_slots) runner_.allow_nan_slots();
  if (!timed_) return;
  // A backend that chooses by timing may now run another kernel than the one that was verified.
  if (fact_of(result_.notes, "form") != request_.form) {
    request_.sample_only = false;
    options_.screening = Screening::every_row;
  }
  context_.announce("the first call", 1);
  result_.first_call_us = *result_.prepare_us + 1e6 * runner_.run_once(0);
  if (noted) result_.first_call_us = std::strtod(noted.mapped().c_str(), nullptr);
  result_.extra_memory_bytes = runner_.peak_extra_memory();
}

void Trial::plant_inputs(Accuracy accuracy) {
  case_ = with_other_lengths(result_.problem);
  plant(case_, inputs_, options_.seed + 1, accuracy);
  if (has_structure(case_)) runner_.follow(inputs_);
}

// An accuracy is named only once both checks have passed with it.
Wrong Trial::with_accuracy_that_passes(const Wrong& wrong) {
  for (const Accuracy accuracy : coarser_than(options_.accuracy, output_dtype_of(case_))) {
    if (!(wrong.error < std::min(kMostRoundoffs * unit_roundoff(accuracy), 0.5))) continue;
    std::optional<Verifier> verifier;
    verifier.emplace(case_, subject(verifier),
                     VerifierOptions{options_.seed, accuracy, options_.screening, options_.cache});
    try {
      Result unused;
      case_ = result_.problem;
      inputs_.clear();
      inputs_ = make_inputs(case_, options_.seed);
      if (has_structure(case_)) runner_.follow(inputs_);
      verifier->check(inputs_, unused);
      plant_inputs(accuracy);
      verifier->check_planted(std::move(inputs_), unused);
    } catch (const Wrong&) {
      continue;
    } catch (const Unsupported&) {
      continue;
    }
    return Wrong(
        fmt::format("{}; it passes with the option accuracy={}", wrong.what(), name_of(accuracy)),
        wrong.cause);
  }
  return wrong;
}

Tensors Trial::first_check() {
  context_.announce("the check");
  if (!request_.tensors.empty()) options_.keep = std::bind_front(&Trial::save, this);
  verifier_.emplace(case_, subject(verifier_), options_);
  // Under dropout a backend can fail before any call is judged.
  if (case_.dropout > 0 && options_.keep) save(inputs_, runner_.run_checked(inputs_, 0), {});
  if (!request_.sample_only && !samples_all_rows(case_)) {
    result_.notes["screen"] =
        request_.screen.empty() ? "every row in float64" : "every row against " + request_.screen;
  }
  Tensors outputs;
  try {
    outputs = verifier_->check(inputs_, result_);
  } catch (const Wrong& wrong) {
    throw with_accuracy_that_passes(wrong);
  }
  if (!request_.leaves_screen || options_.accuracy != Accuracy::exact) return outputs;
  for (const auto& [role, tensor] : outputs) {
    if (role != Role::lse || verifier_->returns_lse()) store_screen(kReferenceFile, role, tensor);
  }
  return outputs;
}

// With nothing in between, not even a wait.
void Trial::call_back_to_back() {
  try {
    audit_->vary();
    runner_.call();
    runner_.call();
    runner_.fetch();
    context_.announce("the check");
    audit_->look();
    audit_->conclude();
    context_.announce("a call", 1);
    audit_->restore();
  } catch (const Wrong& wrong) {
    throw wrong.after("right at first, but in calls made back to back on changed inputs");
  }
}

// Whole rounds, thrown away. A backend that was no faster after its warm-up is spared the next one.
void Trial::warm_up() {
  const Measure& measure = context_.setup.measure;
  const double least_s = std::min(measure.warmup_s, measure.budget_s / 2);
  if (!context_.starts_slowly || measure.load == Load::sustained || 2 * call_s_ > least_s) return;
  const double most_s = std::max(2 * least_s, std::min(kLongestWarmUpS, measure.budget_s / 2));
  const double start_us = now_us();
  std::vector<double> rounds_us;
  while (true) {
    const double spent_s = (now_us() - start_us) / 1e6;
    const auto latest = std::span(rounds_us).last(std::min<std::size_t>(rounds_us.size(), 6));
    if (spent_s >= (is_falling(latest) ? most_s : least_s)) break;
    context_.announce("warming up", 1);
    const Round round = audited_round();
    if (!round.voided.empty()) break;
    rounds_us.push_back(round.median_us);
  }
  context_.starts_slowly = has_fallen(rounds_us);
  if (context_.starts_slowly) call_s_ = std::min(call_s_, runner_.run_once(0));
}

double Trial::begin(const Request& request) {
  request_.screen = request.screen;
  request_.leaves_screen = request.leaves_screen;
  prepare();
  const Setup& setup = context_.setup;
  Tensors outputs;
  {
    const Phase phase(context_, result_.id, "verify");
    outputs = first_check();
  }
  call_s_ = runner_.latest_call_s();
  const bool is_short =
      timed_ ? call_s_ < kLongCallS : call_s_ < kLongUntimedCallS && !request_.sample_only;
  if (!timed_ && !is_short) return call_s_;
  const Phase phase(context_, result_.id, timed_ ? "warm up" : "verify");
  const char* step = timed_ ? "warming up" : "a call";
  // Under dropout the verifier has changed the inputs.
  if (case_.dropout > 0) outputs = runner_.run_checked(inputs_, 0);
  context_.announce(step, 1);
  if (timed_ && is_short) runner_.run_once(0);
  call_s_ = runner_.latest_call_s();
  if (setup.mode.profile) return call_s_;
  const auto write = [this](std::span<const Patch> patches) { runner_.write(inputs_, patches); };
  audit_.emplace(case_, inputs_, std::move(outputs), *verifier_,
                 LiveTensors{write, std::bind_front(&Runner::read, &runner_)}, call_s_);
  if (is_short) call_back_to_back();
  if (timed_) warm_up();
  return call_s_;
}

Round Trial::audited_round() {
  Audit& audit = audit_.value();
  const Measure& measure = context_.setup.measure;
  const bool settles_caches =
      call_s_ < kShortCallS && measure.timer == Timer::steady && measure.cache == Cache::warm;
  const Between between = [&](bool after_call, bool before_call) {
    if (after_call) {
      runner_.fetch();
      audit.look();
    }
    if (!before_call) return;
    if (settles_caches) {
      audit.vary(true);
      const double until_us = now_us() + kSettlingUs;
      do {
        runner_.call();
      } while (now_us() < until_us);
    }
    audit.vary();
  };
  try {
    audit.vary();
    Round round = context_.timer().time_round([this] { runner_.call(); }, call_s_, between);
    context_.announce("the check");
    audit.conclude();
    context_.announce("a call", 1);
    audit.restore();
    return round;
  } catch (const Wrong& wrong) {
    throw wrong.after(
        "right at first, but in a timed round, where the inputs change from call to call");
  }
}

Round Trial::time_round() {
  const Phase phase(context_, result_.id, "measure");
  Round round = audited_round();
  if (context_.backend.own_device) round.timer = kHostTimer;
  for (Span& span : round.trace) span.process = context_.setup.backend;
  return round;
}

void Trial::finish() {
  const Setup& setup = context_.setup;
  const Call call = [this] { runner_.call(); };
  audit_.reset();
  if (setup.mode.profile && timed_) {
    const Phase phase(context_, result_.id, "profile");
    context_.announce("the profiled call");
    context_.timer().profile(call);
  } else if (timed_ && setup.measure.counters && !request_.sample_only) {
    const Phase phase(context_, result_.id, "count");
    context_.announce("counting", kPreparationTimeouts);
    result_.counters = context_.backend.own_device
                           ? Counters{.unavailable = "the backend runs on a device of its own"}
                           : context_.device->count(call, case_.dtype);
  }
  if (request_.sample_only) return;
  const Phase phase(context_, result_.id, "verify");
  context_.announce("the check");
  if (timed_) runner_.check_untouched(inputs_);
  if (timed_ && setup.measure.launch == Launch::graph) runner_.check_replays();
  plant_inputs(options_.accuracy);
  try {
    verifier_.value().check_planted(std::move(inputs_), result_);
  } catch (const Wrong& wrong) {
    throw with_accuracy_that_passes(wrong);
  }
}

const Result& Trial::result() {
  for (auto& [key, value] : take_notes()) result_.notes[key] = std::move(value);
  result_.notes.erase(kFirstCallNote);
  return result_;
}

}  // namespace sdpa
