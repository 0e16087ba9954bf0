#include "bench/run/coordinator/case_session.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <utility>

#include "bench/base/numbers.h"
#include "bench/problem/axes.h"
#include "bench/problem/flops.h"
#include "bench/results/conditions.h"
#include "bench/results/efficiency.h"
#include "bench/results/statistics.h"
#include "bench/run/coordinator/interrupt.h"
#include "bench/run/coordinator/other_load.h"
#include "bench/run/coordinator/saved_tensors.h"
#include "bench/run/coordinator/timing.h"
#include "bench/tensor/random.h"
#include "bench/verify/sample.h"

namespace sdpa {
namespace {

constexpr int kTriesOfARound = 4;
constexpr int kMostFreshStarts = 2;

struct Participant {
  BackendWorker* worker = nullptr;
  Result result;
  std::vector<Round> rounds;
  std::vector<double> rounds_us;
  std::vector<double> calibration_us;
  std::vector<double> read_loop_us;
  double spent_s = 0;

  bool is_ok() const { return result.status == Status::ok; }
  void fail(Status status, std::string reason) {
    result.status = status;
    result.reason = std::move(reason);
  }
};

// One session's part of the rounds.
Measure share_of(Measure measure) {
  const auto part = [&](int rounds) { return (rounds + measure.sessions - 1) / measure.sessions; };
  measure.min_rounds = part(measure.min_rounds);
  measure.max_rounds = part(measure.max_rounds);
  measure.budget_s /= measure.sessions;
  return measure;
}

class CaseSession {
 public:
  CaseSession(const PlannedCase& planned, const SessionState& state, const SessionOptions& options,
              WorkerPool& pool, Estimator& estimator)
      : planned_(planned),
        state_(state),
        options_(options),
        pool_(pool),
        estimator_(estimator),
        measure_(share_of(options.setup.measure)),
        shuffler_({measure_.seed + state.session, Stream::order},
                  std::hash<std::string>()(planned.id)) {}

  void run(const std::vector<Participant*>& participants, bool is_later_session) {
    for (Participant* participant : participants)
      enter(*participant, is_later_session, participant == participants.back());
    std::optional<double> other_load;
    if (options_.setup.mode.timed && !options_.setup.mode.profile) {
      const OtherLoad load(pool_);
      for (int starts = 0;
           starts == 0 || (starts <= kMostFreshStarts && drop_unsettled(participants)); ++starts) {
        while (run_next_block(participants)) {
        }
      }
      if (options_.setup.device == "cpu") other_load = load.share();
      if (std::exchange(holds_read_loop_, false)) pool_.device().ask({Operation::drop});
    }
    for (Participant* participant : participants) {
      if (!participant->is_ok()) continue;
      ask(*participant, {Operation::finish});
      if (!participant->is_ok() || participant->rounds.empty()) continue;
      record_rounds(participant->rounds, state_.session, participant->result);
      Timing& time = participant->result.time.value();
      time.other_load = other_load;
      if (participant->calibration_us.size() == participant->rounds.size())
        time.calibration_us = participant->calibration_us;
      if (participant->read_loop_us.size() == participant->rounds.size())
        time.read_loop_us = participant->read_loop_us;
    }
  }

  std::vector<Span> take_trace() { return std::move(trace_); }

 private:
  Reply ask(Participant& participant, const Request& request) {
    Reply reply = participant.worker->client.value().ask(request);
    Result& result = participant.result;
    if (const auto& found = reply.result) {
      result.prepare_us = found->prepare_us;
      result.first_call_us = found->first_call_us;
      result.accuracy = coarser_of(result.accuracy, found->accuracy);
      result.error = found->error;
      result.gradient_errors = found->gradient_errors;
      result.gradients_repeat = found->gradients_repeat;
      result.counters = found->counters;
      result.extra_memory_bytes = found->extra_memory_bytes;
      result.notes = found->notes;
      if (!found->tensors.empty()) result.tensors = tensors_file(planned_.id, result.backend);
    }
    if (reply.status != Status::ok && participant.is_ok()) {
      participant.fail(reply.status, reply.reason);
      result.likely_cause = reply.likely_cause;
      state_.on_failure(result);
    }
    std::ranges::move(reply.trace, std::back_inserter(trace_));
    return reply;
  }

  bool skip_if_over(Participant& participant, double call_s, double slack, const char* how) {
    const double budget_s = options_.setup.measure.budget_s;
    if (kFewestRounds * call_s <= slack * budget_s) return false;
    participant.fail(Status::skipped,
                     fmt::format("a call {} {}, and {} do not fit the budget of {:g} s", how,
                                 time_text(1e6 * call_s), kFewestRounds, budget_s));
    ask(participant, {Operation::drop});
    return true;
  }

  // Masks differ from backend to backend, so under dropout every row is judged in float64.
  Reply begin(Participant& participant, bool is_later_session, bool is_last) {
    const Case& c = planned_.problem;
    if (!is_screened_) is_screened_ = c.dropout == 0 && !samples_all_rows(c);
    if (is_later_session || !*is_screened_) return ask(participant, {Operation::begin});
    Screens& screens = pool_.screens();
    Request request{.operation = Operation::begin,
                    .screen = screens.provide(c, participant.worker->info)};
    request.leaves_screen =
        !is_last && !screens.holds_verified() && participant.result.accuracy == Accuracy::exact;
    Reply reply = ask(participant, request);
    if (!request.leaves_screen) return reply;
    // A failure may have come before its outputs were stored, or after.
    const bool is_stored = participant.is_ok() && participant.result.accuracy == Accuracy::exact;
    is_stored ? screens.set_verified(participant.result.backend) : screens.begin_case();
    return reply;
  }

  void enter(Participant& participant, bool is_later_session, bool is_last) {
    Request request{Operation::accept, std::nullopt, planned_.problem, is_later_session,
                    !options_.setup.mode.timed};
    const auto earlier =
        std::ranges::find(state_.earlier, participant.result.backend, &Result::backend);
    if (earlier != state_.earlier.end()) request.form = fact_of(earlier->notes, "form");
    if (options_.save_tensors && !is_later_session) {
      request.tensors = std::filesystem::absolute(
          options_.folder / tensors_file(planned_.id, participant.result.backend));
    }
    ask(participant, request);
    if (!participant.is_ok()) return;
    // The run's peaks say nothing of a backend's own device.
    if (!is_later_session && !participant.worker->has_own_device &&
        skip_if_over(participant, estimator_.call_s(participant.result), 1, "would take about"))
      return;
    if (!request.tensors.empty())
      std::filesystem::create_directories(std::filesystem::path(request.tensors).parent_path());
    const double call_s = begin(participant, is_later_session, is_last).call_s;
    if (!participant.is_ok() || !options_.setup.mode.timed) return;
    estimator_.observe(participant.result, call_s);
    // Most of its cost is paid by now, so only a call far over the budget is given up.
    if (!is_later_session && !options_.setup.mode.profile)
      skip_if_over(participant, call_s, 3, "takes");
  }

  void time_round(Participant& participant, std::optional<int> cpu) {
    for (int tries = 1;; ++tries) {
      const double start_us = now_us();
      Reply reply = ask(participant, {.operation = Operation::round, .cpu = cpu});
      if (!participant.is_ok()) return;
      Round& round = reply.round.value();
      if (round.voided.empty() && round.median_us > 0) {
        participant.spent_s += (now_us() - start_us) / 1e6;
        if (participant.rounds.empty()) std::ranges::move(round.trace, std::back_inserter(trace_));
        participant.rounds_us.push_back(
            participant.rounds.emplace_back(std::move(round)).median_us);
        return;
      }
      const std::string why = round.voided.empty() ? "it took no time" : round.voided;
      auto& cautions = participant.result.cautions;
      if (cautions.empty()) cautions.push_back({"voided_rounds", why});
      if (tries < kTriesOfARound) continue;
      participant.fail(Status::crashed,
                       fmt::format("{} rounds in a row were void: {}", tries, why));
      state_.on_failure(participant.result);
      ask(participant, {Operation::drop});
      return;
    }
  }

  // Rounds that were still getting faster were a warm-up. All start afresh, to stay paired.
  bool drop_unsettled(const std::vector<Participant*>& participants) const {
    const auto is_unsettled = [&](const Participant* participant) {
      return participant->is_ok() && is_falling(participant->rounds_us) &&
             2 * participant->spent_s < measure_.budget_s;
    };
    if (std::ranges::none_of(participants, is_unsettled)) return false;
    for (Participant* participant : participants)
      *participant = {participant->worker, participant->result};
    return true;
  }

  // All go on while any needs to, so that their rounds stay paired.
  bool run_next_block(const std::vector<Participant*>& participants) {
    Measure hard_limits = measure_;
    hard_limits.min_rounds = hard_limits.max_rounds;
    std::vector<Participant*> active;
    bool needed = false;
    for (Participant* participant : participants) {
      if (!participant->is_ok() ||
          should_stop(participant->rounds_us, participant->spent_s, hard_limits))
        continue;
      active.push_back(participant);
      needed |= !should_stop(participant->rounds_us, participant->spent_s, measure_);
    }
    if (!needed) return false;
    shuffler_.shuffle(active);
    // Where processors are left free, all follow the first, since each has its own neighbours.
    std::optional<int> cpu;
    for (Participant* participant : active) {
      time_round(*participant, cpu);
      if (!cpu && participant->is_ok()) cpu = participant->rounds.back().cpu;
    }
    calibrate(active);
    time_read_loop(active, cpu);
    return true;
  }

  void time_read_loop(std::vector<Participant*> participants, std::optional<int> cpu) {
    std::erase_if(participants, [&](const Participant* participant) {
      return !participant->is_ok() || participant->worker->has_own_device;
    });
    if (participants.empty() || options_.setup.device != "cpu" ||
        !has_read_loop(participants[0]->result, measure_))
      return;
    holds_read_loop_ = true;
    const Reply reply = pool_.device().ask({.operation = Operation::read_loop,
                                            .problem = planned_.problem,
                                            .cpu = cpu,
                                            .bytes = participants[0]->result.bytes});
    if (reply.status != Status::ok) return;
    for (Participant* participant : participants)
      participant->read_loop_us.push_back(reply.call_s * 1e6);
  }

  // Once for each processor that the rounds ran on, since each has its own neighbours.
  void calibrate(const std::vector<Participant*>& participants) {
    std::map<std::optional<int>, std::vector<Participant*>> by_cpu;
    for (Participant* participant : participants) {
      if (participant->is_ok()) by_cpu[participant->rounds.back().cpu].push_back(participant);
    }
    for (const auto& [cpu, there] : by_cpu) {
      const Reply reply = pool_.device().ask({.operation = Operation::calibrate, .cpu = cpu});
      if (reply.status != Status::ok) continue;
      for (Participant* participant : there)
        participant->calibration_us.push_back(reply.call_s * 1e6);
    }
  }

  const PlannedCase& planned_;
  const SessionState& state_;
  const SessionOptions& options_;
  WorkerPool& pool_;
  Estimator& estimator_;
  Measure measure_;
  Draws shuffler_;
  std::optional<bool> is_screened_;  // once a backend has accepted the case
  bool holds_read_loop_ = false;
  std::vector<Span> trace_;
};

Result blank_result(const PlannedCase& planned, const std::vector<Result>& earlier,
                    std::uint64_t seed) {
  Result result{.id = planned.id, .sweeps = planned.sweeps, .problem = planned.problem};
  const Work work = earlier.empty() ? count_work(planned.problem, seed, stop_if_interrupted)
                                    : Work{.dense = earlier[0].dense_flops,
                                           .useful = earlier[0].useful_flops,
                                           .bytes = earlier[0].bytes};
  result.dense_flops = work.dense;
  result.useful_flops = work.useful;
  result.bytes = work.bytes;
  return result;
}

}  // namespace

JournalEntry run_case_session(const PlannedCase& planned, const SessionState& state,
                              const SessionOptions& options, WorkerPool& pool,
                              Estimator& estimator) {
  const std::vector<Result>& earlier = state.earlier;
  const double start_us = now_us();
  const bool is_later_session = !earlier.empty();
  Result blank = blank_result(planned, earlier, options.setup.measure.seed);
  std::vector<Participant> all(pool.workers().size());
  std::vector<Participant*> taking_part;
  for (std::size_t i = 0; i < all.size(); ++i) {
    BackendWorker& worker = pool.workers()[i];
    blank.backend = worker.info.name;
    all[i].result = is_later_session && earlier.at(i).status != Status::ok ? earlier[i] : blank;
    const auto fault = std::ranges::find(state.faults, worker.info.name, &Result::backend);
    if (fault != state.faults.end()) all[i].result = *fault;
    all[i].result.accuracy =
        coarser_of(all[i].result.accuracy,
                   declared_accuracy(worker.info.options, output_dtype_of(planned.problem)));
    if (!worker.client) all[i].fail(worker.absent, worker.info.unavailable);
    if (all[i].is_ok() && options.stopped.contains(worker.info.name)) {
      all[i].fail(Status::skipped, "--fail-fast, after its first fault");
    }
    if (!all[i].is_ok()) continue;
    all[i].worker = &worker;
    taking_part.push_back(&all[i]);
  }

  pool.begin_case();
  CaseSession session(planned, state, options, pool, estimator);
  session.run(taking_part, is_later_session);
  // The others held memory meanwhile.
  for (Participant* participant : taking_part) {
    if (participant->result.status != Status::out_of_memory || taking_part.size() == 1) continue;
    blank.backend = participant->result.backend;
    blank.accuracy = participant->result.accuracy;
    *participant = {participant->worker, blank};
    session.run({participant}, is_later_session);
    if (participant->is_ok()) mark_not_interleaved(participant->result);
  }

  JournalEntry entry{.session = state.session, .trace = session.take_trace()};
  for (Participant& participant : all) entry.results.push_back(std::move(participant.result));
  if (options.setup.mode.trace)
    entry.trace.push_back({"coordinator", "host", planned.id, start_us, now_us() - start_us});
  return entry;
}

Result verify_alone(const Case& c, BackendWorker& worker, SessionOptions options, WorkerPool& pool,
                    Estimator& estimator) {
  options.setup.mode.timed = options.save_tensors = false;
  const PlannedCase planned{id_of(c), c};
  Participant participant{&worker, blank_result(planned, {}, options.setup.measure.seed)};
  participant.result.backend = worker.info.name;
  participant.result.accuracy = declared_accuracy(worker.info.options, output_dtype_of(c));
  pool.begin_case();
  CaseSession(planned, SessionState(), options, pool, estimator).run({&participant}, false);
  return participant.result;
}

}  // namespace sdpa
