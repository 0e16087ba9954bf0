// All that a reader should know beside the ranking.
#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <set>

#include "bench/analysis/analysis.h"
#include "bench/analysis/routes.h"
#include "bench/analysis/shortfalls.h"
#include "bench/base/numbers.h"
#include "bench/results/conditions.h"
#include "bench/results/merge.h"

namespace sdpa {
namespace {

using Kind = Finding::Kind;

struct KindName {
  Kind kind;
  const char* name;
};

// The gravest first, as findings are listed.
constexpr std::array<KindName, 5> kKinds{{{Kind::fault, "fault"},
                                          {Kind::expected, "expected"},
                                          {Kind::caution, "caution"},
                                          {Kind::advice, "advice"},
                                          {Kind::note, "note"}}};

std::size_t rank_of(Kind kind) {
  return std::ranges::find(kKinds, kind, &KindName::kind) - kKinds.begin();
}

constexpr double kAdviceRatio = 1.05;
constexpr double kRoofNoise = 1.15;
// Span and host time have no intervals, so they overturn a winner only by a clear margin.
constexpr double kOverturningRatio = 1.05;

// Gathers items under titles that count them: `before`, so many of `noun`, `after`.
class Findings {
 public:
  Finding& add(Kind kind, const std::string& before, const char* noun, const std::string& after,
               Finding::Item item) {
    const auto [found, is_new] = index_.try_emplace(before + '\n' + after, findings_.size());
    if (is_new) findings_.push_back({kind});
    Finding& finding = findings_[found->second];
    finding.items.push_back(std::move(item));
    finding.title = before + quantity(finding.items.size(), noun) + after;
    return finding;
  }

  void add(Finding finding) { findings_.push_back(std::move(finding)); }

  std::vector<Finding> sorted() && {
    std::ranges::stable_sort(findings_, {}, [](const Finding& each) { return rank_of(each.kind); });
    return std::move(findings_);
  }

 private:
  std::map<std::string, std::size_t> index_;
  std::vector<Finding> findings_;
};

Finding::Item item_of(const Entry& entry, const std::string& text) {
  return {entry.result->backend + " on " + entry.result->id, text, &entry};
}

void add_fault(const Entry& entry, Findings& findings) {
  const Result& result = *entry.result;
  const char* verb = result.status == Status::wrong     ? " is wrong on "
                     : result.status == Status::crashed ? " crashed on "
                                                        : " timed out on ";
  findings.add(result.expected ? Kind::expected : Kind::fault, result.backend + verb, "case",
               result.expected ? ", as expected" : "", {result.id, result.reason, &entry});
}

void add_remarks(const Analysis& analysis, const Entry& entry, Findings& findings) {
  const Result& result = *entry.result;
  for (const Caution& caution : result.cautions) {
    if (!analysis.shows(caution)) continue;
    std::string kind = caution.kind;
    std::ranges::replace(kind, '_', ' ');
    findings.add(Kind::caution, "", "result", " flagged as " + kind,
                 item_of(entry, caution.detail));
  }
  if (result.status != Status::ok) return;
  if (!entry.is_exact()) {
    findings.add(
        Kind::note, result.backend + " is lossy in ", "case",
        fmt::format(": verified only to the accuracy of {}, it never wins over an exact backend",
                    name_of(result.accuracy)),
        {result.id, "", &entry});
  }
  if (!entry.false_time.empty()) {
    findings.add(Kind::fault, result.backend + " has a false time in ", "case", "",
                 {result.id, entry.false_time, &entry});
  } else if (const auto& roof = entry.efficiency.roof;
             roof && roof->share > kRoofNoise && entry.is_exact() &&
             // Codes may be multiplied in a faster unit than the roof assumes.
             !(roof->bound == Bound::compute && is_quantised(result.problem))) {
    findings.add(Kind::caution, "The measured peaks are exceeded by ", "result", "",
                 item_of(entry, percent_text(roof->share) + " of the limit"));
  }
  if (result.time && result.time->timer == kHostTimer) {
    findings.add(Kind::note, result.backend + " ran ", "case",
                 " on a device of its own, timed by the host's clock", {result.id, "", &entry});
  }
  if (const std::string why = fact_of(result.notes, "caution"); !why.empty()) {
    findings.add(Kind::caution, result.backend + " warns of its time in ", "case", ": " + why,
                 {result.id, "", &entry});
  }
  if (is_folded(result)) {
    findings.add(Kind::note, result.backend + " ran ", "case",
                 " with a key head's query heads folded into rows", {result.id, "", &entry});
  }
  if (result.notes.contains("padded")) {
    findings.add(Kind::note, result.backend + " ran ", "ragged or paged case", " padded",
                 {result.id, "", &entry});
  }
  if (result.notes.contains("as_mask")) {
    findings.add(Kind::note, result.backend + " ran ", "case",
                 " through an equivalent mask, which may not skip what is hidden",
                 {result.id, fact_of(result.notes, "as_mask"), &entry});
  }
  if (is_dequantised(result)) {
    findings.add(Kind::note, result.backend + " dequantises and then attends in ", "case",
                 ", and its time holds both", {result.id, "", &entry});
  }
  if (result.gradients_repeat == false) {
    findings.add(Kind::note, result.backend + "'s gradients differ from call to call in ", "case",
                 "", {result.id, "", &entry});
  }
  const std::string count = fact_of(result.notes, "flop_counter");
  if (!count.empty() && count != std::to_string(result.dense_flops)) {
    const std::string said = count == "0" ? "0 (it has no formula for this kernel)" : count;
    findings.add(Kind::note, "FlopCounterMode differs from the dense count in ", "result", "",
                 item_of(entry, fmt::format("{}, where dense is {}", said, result.dense_flops)));
  }
  if (!result.counters) return;
  const std::string& unavailable = result.counters->unavailable;
  if (!unavailable.empty()) {
    findings.add(Kind::note, "No executed FLOPs for ", "result", ": " + unavailable,
                 item_of(entry, ""));
  }
  for (const auto& [metric, why] : result.counters->refused_metrics) {
    if (why == unavailable) continue;
    findings.add(Kind::note, "No " + metric + " for ", "result", ": " + why, item_of(entry, ""));
  }
}

// Says whether another clock would put a result that is behind ahead of those that lead.
bool add_overturn(const RankedCase& ranked, const Entry& winner, const std::string& clock,
                  double (*read)(const Timing&), Findings& findings) {
  const Entry* leader = &winner;
  const Entry* rival = nullptr;
  const auto us = [&](const Entry* entry) { return read(*entry->result->time); };
  for (const Entry& entry : ranked.entries) {
    if (!entry.ranked() || entry.conditions != winner.conditions || !(us(&entry) > 0) ||
        entry.place == Place::lossy)
      continue;
    const Entry*& best = entry.leads() ? leader : rival;
    if (!best || us(&entry) < us(best)) best = &entry;
  }
  if (!rival || !(us(leader) > kOverturningRatio * us(rival))) return false;
  findings.add(Kind::caution, "By " + clock + " the winner would change in ", "case", "",
               {winner.result->id,
                fmt::format("{} takes {}, and {} {}", rival->result->backend, time_text(us(rival)),
                            leader->result->backend, time_text(us(leader))),
                rival});
  return true;
}

void add_overturns(const RankedCase& ranked, Findings& findings) {
  const auto span = [](const Timing& time) { return time.span_us; };
  // Calls in a loop go at the pace of the slower of host and device.
  const auto host = [](const Timing& time) { return std::max(time.host_us, time.span_us); };
  const Entry* previous = nullptr;
  for (const Entry& entry : ranked.entries) {
    const bool is_first = !previous || previous->conditions != entry.conditions;
    previous = &entry;
    if (!entry.ranked() || !is_first) continue;
    const bool by_span = add_overturn(ranked, entry, "span (first kernel to last)", span, findings);
    if (!by_span || host(*entry.result->time) > span(*entry.result->time)) {
      add_overturn(ranked, entry, "host time", host, findings);
    }
  }
}

void add_advice(const Analysis& analysis, const RankedCase& ranked, const Entry& automatic,
                Findings& findings) {
  const BackendInfo& own = analysis.backends[automatic.backend];
  const auto best = std::ranges::find_if(ranked.entries, [&](const Entry& entry) {
    const BackendInfo& info = analysis.backends[entry.backend];
    return entry.ranked() && entry.origin == automatic.origin &&
           entry.conditions == automatic.conditions && !forced_kernel_of(info).empty() &&
           info.options == own.options && info.python == own.python &&
           is_folded(*entry.result) == is_folded(*automatic.result);
  });
  if (best == ranked.entries.end()) return;
  const std::string& use = analysis.backends[best->backend].use;
  const std::string chosen = fact_of(automatic.result->notes, "torch_choice");
  const Ratio ratio = ratio_of(automatic, *best);
  if (use == chosen || !(ratio.value > kAdviceRatio) || !is_slower(ratio)) return;
  const std::string text =
      fmt::format("{} as long{}", ratio_text(ratio.value), chosen.empty() ? "" : " with " + chosen);
  findings
      .add(Kind::advice, own.name + " is slower than " + best->result->backend + " in ", "case",
           ". To choose it:", {automatic.result->id, text, &automatic})
      .python =
      fmt::format("with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.{}):",
                  forced_kernel_of(analysis.backends[best->backend]));
}

void add_gaps(const Run& run, Findings& findings) {
  const std::string name = run.label.empty() ? "This run" : "The run " + run.label;
  Words missing;
  for (const Shard& shard : run.missing_shards) {
    missing.push_back(fmt::format("{}/{}", shard.index, shard.count));
  }
  if (!missing.empty()) {
    findings.add({Kind::fault, fmt::format("{} is missing shard{} {}", name,
                                           missing.size() > 1 ? "s" : "", listing(missing))});
  } else if (!run.complete) {
    findings.add({Kind::fault, name + " was interrupted, so results are missing"});
  }
  for (const std::string& reason : unverified_backends(run)) findings.add({Kind::fault, reason});
  if (is_lone_shard(run)) {
    findings.add({Kind::note, fmt::format("{} is shard {}/{} alone", name, run.shard->index,
                                          run.shard->count)});
  }
}

Facts setup_of(const Run& part) {
  Run head{.environment = part.environment, .measure = part.measure, .backends = part.backends};
  for (BackendInfo& info : head.backends) info.name = own_name(part, info);
  Facts facts = environment_of(head);
  facts.merge(conditions_of(head));
  return facts;
}

void add_differences(const Run& run, Findings& findings) {
  std::vector<Facts> all;
  std::map<std::string, std::set<std::string>> values;
  for (const Run& part : run.parts) {
    for (const auto& [key, value] : all.emplace_back(setup_of(part))) values[key].insert(value);
  }
  for (const auto& [key, distinct] : values) {
    if (distinct.size() < 2) continue;
    Words each;
    for (std::size_t i = 0; i < all.size(); ++i) {
      if (all[i].contains(key)) each.push_back(all[i][key] + " (" + run.parts[i].label + ")");
    }
    findings.add(Kind::caution, "The runs differ in ", "respect", "", {key, join(each, ", ")});
  }
}

}  // namespace

const char* name_of(Finding::Kind kind) { return kKinds.at(rank_of(kind)).name; }

std::vector<Finding> findings_of(const Analysis& analysis, GateFinding gate_finding) {
  Findings findings;
  if (analysis.run.parts.empty()) add_gaps(analysis.run, findings);
  if (analysis.run.threshold) findings.add(gate_finding(analysis.run, false));
  for (const Run& part : parts_of(analysis.run)) {
    add_gaps(part, findings);
    if (part.threshold) findings.add(gate_finding(part, true));
    for (Finding& finding : coverage_findings(part)) findings.add(std::move(finding));
  }
  if (analysis.conditions.size() > 1) {
    for (std::size_t i = 0; i < analysis.conditions.size(); ++i) {
      findings.add(Kind::caution, "Not comparable, so ranked apart: ", "set", " of conditions",
                   {fmt::format("set {}", i + 1), analysis.conditions[i]});
    }
  }
  add_differences(analysis.run, findings);
  for (const RankedCase& ranked : analysis.cases) {
    add_overturns(ranked, findings);
    for (const Entry& entry : ranked.entries) {
      if (is_fault(entry.result->status)) add_fault(entry, findings);
      add_remarks(analysis, entry, findings);
      if (entry.ranked() && analysis.backends[entry.backend].use == "torch.auto") {
        add_advice(analysis, ranked, entry, findings);
      }
    }
  }
  for (Finding& finding : coverage_findings(analysis.run)) findings.add(std::move(finding));
  std::vector<Finding> sorted = std::move(findings).sorted();
  for (Finding& finding : sorted) finding.groups = groups_of(analysis, finding);
  return sorted;
}

}  // namespace sdpa
