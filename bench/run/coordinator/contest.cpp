#include "bench/run/coordinator/contest.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "bench/base/numbers.h"
#include "bench/problem/axes.h"
#include "bench/problem/flops.h"
#include "bench/results/statistics.h"
#include "bench/run/coordinator/interrupt.h"
#include "bench/run/coordinator/other_load.h"
#include "bench/run/coordinator/timing.h"
#include "bench/tensor/random.h"
#include "bench/verify/sample.h"

namespace sdpa {
namespace {

constexpr int kTriesOfARound = 4;
constexpr int kMostFreshStarts = 2;

struct Contestant {
  Member* member = nullptr;
  Result result;
  std::vector<Round> rounds;
  std::vector<double> rounds_us;
  std::vector<double> calibration_us;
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

class Contest {
 public:
  Contest(const PlannedCase& planned, const Attempt& attempt, const Rules& rules, Team& team,
          Estimator& estimator)
      : planned_(planned),
        attempt_(attempt),
        rules_(rules),
        team_(team),
        estimator_(estimator),
        measure_(share_of(rules.setup.measure)),
        order_({measure_.seed + attempt.session, Stream::order},
               std::hash<std::string>()(planned.id)) {}

  void hold(const std::vector<Contestant*>& contestants, bool repeated) {
    for (Contestant* contestant : contestants)
      enter(*contestant, repeated, contestant == contestants.back());
    std::optional<double> other_load;
    if (rules_.setup.timed && !rules_.setup.profile) {
      const OtherLoad load(team_);
      for (int starts = 0;
           starts == 0 || (starts <= kMostFreshStarts && drop_unsettled(contestants)); ++starts) {
        while (run_next_block(contestants)) {
        }
      }
      if (rules_.setup.device == "cpu") other_load = load.share();
    }
    for (Contestant* contestant : contestants) {
      if (!contestant->is_ok()) continue;
      ask(*contestant, {Operation::finish});
      if (!contestant->is_ok() || contestant->rounds.empty()) continue;
      record_rounds(contestant->rounds, attempt_.session, contestant->result);
      contestant->result.time->other_load = other_load;
      if (contestant->calibration_us.size() != contestant->rounds.size()) continue;
      contestant->result.time->calibration_us = contestant->calibration_us;
    }
  }

  std::vector<Span> take_trace() { return std::move(trace_); }

 private:
  Reply ask(Contestant& contestant, const Order& order) {
    Reply reply = contestant.member->client.value().ask(order);
    Result& result = contestant.result;
    if (const auto& found = reply.result) {
      result.prepare_us = found->prepare_us;
      result.error = found->error;
      result.gradient_errors = found->gradient_errors;
      result.gradients_repeat = found->gradients_repeat;
      result.counters = found->counters;
      result.extra_memory_bytes = found->extra_memory_bytes;
      result.notes = found->notes;
      if (!found->tensors.empty()) result.tensors = tensors_file(planned_.id, result.backend);
    }
    if (reply.status != Status::ok && contestant.is_ok()) {
      contestant.fail(reply.status, reply.reason);
      result.likely_cause = reply.likely_cause;
      attempt_.on_failure(result);
    }
    std::ranges::move(reply.trace, std::back_inserter(trace_));
    return reply;
  }

  bool skip_if_over(Contestant& contestant, double call_s, double slack, const char* how) {
    const double budget_s = rules_.setup.measure.budget_s;
    if (kFewestRounds * call_s <= slack * budget_s) return false;
    contestant.fail(Status::skipped,
                    fmt::format("a call {} {}, and {} do not fit the budget of {:g} s", how,
                                time_text(1e6 * call_s), kFewestRounds, budget_s));
    ask(contestant, {Operation::drop});
    return true;
  }

  // Masks differ from backend to backend, so under dropout every row is judged in float64.
  Reply begin(Contestant& contestant, bool repeated, bool is_last) {
    const Case& c = planned_.problem;
    if (!is_screened_) is_screened_ = c.dropout == 0 && !samples_all_rows(c);
    if (repeated || !*is_screened_) return ask(contestant, {Operation::begin});
    Screens& screens = team_.screens();
    Order order{.operation = Operation::begin,
                .screen = screens.provide(c, contestant.member->info)};
    order.leaves_screen =
        !is_last && !screens.holds_verified() && contestant.result.accuracy == Accuracy::exact;
    Reply reply = ask(contestant, order);
    if (!order.leaves_screen) return reply;
    // A failure may have come before its outputs were stored, or after.
    contestant.is_ok() ? screens.set_verified(contestant.result.backend) : screens.begin_case();
    return reply;
  }

  void enter(Contestant& contestant, bool repeated, bool is_last) {
    Order order{Operation::accept, std::nullopt, planned_.problem, repeated, !rules_.setup.timed};
    if (rules_.save_tensors && !repeated) {
      order.tensors = std::filesystem::absolute(
          rules_.folder / tensors_file(planned_.id, contestant.result.backend));
    }
    ask(contestant, order);
    if (!contestant.is_ok()) return;
    // The run's peaks say nothing of a backend's own device.
    if (!repeated && !contestant.member->info.notes.contains("own_device") &&
        skip_if_over(contestant, estimator_.call_s(contestant.result), 1, "would take about"))
      return;
    if (!order.tensors.empty())
      std::filesystem::create_directories(std::filesystem::path(order.tensors).parent_path());
    const double call_s = begin(contestant, repeated, is_last).call_s;
    if (!contestant.is_ok() || !rules_.setup.timed) return;
    estimator_.observe(contestant.result, call_s);
    // Most of its cost is paid by now, so only a call far over the budget is given up.
    if (!repeated && !rules_.setup.profile) skip_if_over(contestant, call_s, 3, "takes");
  }

  void time_round(Contestant& contestant, std::optional<int> cpu) {
    for (int tries = 1;; ++tries) {
      const double start_us = now_us();
      Reply reply = ask(contestant, {.operation = Operation::round, .cpu = cpu});
      if (!contestant.is_ok()) return;
      Round& round = reply.round.value();
      if (round.voided.empty() && round.median_us > 0) {
        contestant.spent_s += (now_us() - start_us) / 1e6;
        if (contestant.rounds.empty()) std::ranges::move(round.trace, std::back_inserter(trace_));
        contestant.rounds_us.push_back(contestant.rounds.emplace_back(std::move(round)).median_us);
        return;
      }
      const std::string why = round.voided.empty() ? "it took no time" : round.voided;
      auto& cautions = contestant.result.cautions;
      if (cautions.empty()) cautions.push_back({"voided_rounds", why});
      if (tries < kTriesOfARound) continue;
      contestant.fail(Status::crashed, fmt::format("{} rounds in a row were void: {}", tries, why));
      attempt_.on_failure(contestant.result);
      ask(contestant, {Operation::drop});
      return;
    }
  }

  // Rounds that were still getting faster were a warm-up. All start afresh, to stay paired.
  bool drop_unsettled(const std::vector<Contestant*>& contestants) const {
    const auto is_unsettled = [&](const Contestant* contestant) {
      return contestant->is_ok() && is_falling(contestant->rounds_us) &&
             2 * contestant->spent_s < measure_.budget_s;
    };
    if (std::ranges::none_of(contestants, is_unsettled)) return false;
    for (Contestant* contestant : contestants)
      *contestant = {contestant->member, contestant->result};
    return true;
  }

  // All go on while any needs to, so that their rounds stay paired.
  bool run_next_block(const std::vector<Contestant*>& contestants) {
    Measure hard_limits = measure_;
    hard_limits.min_rounds = hard_limits.max_rounds;
    std::vector<Contestant*> active;
    bool needed = false;
    for (Contestant* contestant : contestants) {
      if (!contestant->is_ok() ||
          should_stop(contestant->rounds_us, contestant->spent_s, hard_limits))
        continue;
      active.push_back(contestant);
      needed |= !should_stop(contestant->rounds_us, contestant->spent_s, measure_);
    }
    if (!needed) return false;
    order_.shuffle(active);
    // Where processors are left free, all follow the first, since each has its own neighbours.
    std::optional<int> cpu;
    for (Contestant* contestant : active) {
      time_round(*contestant, cpu);
      if (!cpu && contestant->is_ok()) cpu = contestant->rounds.back().cpu;
    }
    calibrate(active);
    return true;
  }

  // Once for each processor that the rounds ran on, since each has its own neighbours.
  void calibrate(const std::vector<Contestant*>& contestants) {
    std::map<std::optional<int>, std::vector<Contestant*>> by_cpu;
    for (Contestant* contestant : contestants) {
      if (contestant->is_ok()) by_cpu[contestant->rounds.back().cpu].push_back(contestant);
    }
    for (const auto& [cpu, there] : by_cpu) {
      const Reply reply = team_.device().ask({.operation = Operation::calibrate, .cpu = cpu});
      if (reply.status != Status::ok) continue;
      for (Contestant* contestant : there) contestant->calibration_us.push_back(reply.call_s * 1e6);
    }
  }

  const PlannedCase& planned_;
  const Attempt& attempt_;
  const Rules& rules_;
  Team& team_;
  Estimator& estimator_;
  Measure measure_;
  Draws order_;
  std::optional<bool> is_screened_;  // once a backend has accepted the case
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

std::string tensors_file(const std::string& id, const std::string& backend) {
  return fmt::format("tensors/{}/{}.safetensors", file_name_for(id), file_name_for(backend));
}

JournalEntry hold_contest(const PlannedCase& planned, const Attempt& attempt, const Rules& rules,
                          Team& team, Estimator& estimator) {
  const std::vector<Result>& earlier = attempt.earlier;
  const double start_us = now_us();
  const bool repeated = !earlier.empty();
  Result blank = blank_result(planned, earlier, rules.setup.measure.seed);
  std::vector<Contestant> all(team.members().size());
  std::vector<Contestant*> taking_part;
  for (std::size_t i = 0; i < all.size(); ++i) {
    Member& member = team.members()[i];
    blank.backend = member.info.name;
    all[i].result = repeated && earlier.at(i).status != Status::ok ? earlier[i] : blank;
    const auto fault = std::ranges::find(attempt.faults, member.info.name, &Result::backend);
    if (fault != attempt.faults.end()) all[i].result = *fault;
    all[i].result.accuracy = declared_accuracy(member.info.options, planned.problem.dtype);
    if (!member.client) all[i].fail(member.absent, member.info.unavailable);
    if (all[i].is_ok() && rules.stopped.contains(member.info.name)) {
      all[i].fail(Status::skipped, "--fail-fast, after its first fault");
    }
    if (!all[i].is_ok()) continue;
    all[i].member = &member;
    taking_part.push_back(&all[i]);
  }

  team.begin_case();
  Contest contest(planned, attempt, rules, team, estimator);
  contest.hold(taking_part, repeated);
  // The others held memory meanwhile.
  for (Contestant* contestant : taking_part) {
    if (contestant->result.status != Status::out_of_memory || taking_part.size() == 1) continue;
    blank.backend = contestant->result.backend;
    blank.accuracy = contestant->result.accuracy;
    *contestant = {contestant->member, blank};
    contest.hold({contestant}, repeated);
    if (contestant->is_ok())
      contestant->result.notes["alone"] = "not interleaved: it needed the others' memory";
  }

  JournalEntry entry{.session = attempt.session, .trace = contest.take_trace()};
  for (Contestant& contestant : all) entry.results.push_back(std::move(contestant.result));
  if (rules.setup.trace)
    entry.trace.push_back({"coordinator", "host", planned.id, start_us, now_us() - start_us});
  return entry;
}

Result verify_alone(const Case& c, Member& member, Rules rules, Team& team, Estimator& estimator) {
  rules.setup.timed = rules.save_tensors = false;
  const PlannedCase planned{id_of(c), c};
  Contestant contestant{&member, blank_result(planned, {}, rules.setup.measure.seed)};
  contestant.result.backend = member.info.name;
  contestant.result.accuracy = declared_accuracy(member.info.options, c.dtype);
  team.begin_case();
  Contest(planned, Attempt(), rules, team, estimator).hold({&contestant}, false);
  return contestant.result;
}

}  // namespace sdpa
