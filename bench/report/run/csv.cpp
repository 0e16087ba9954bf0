// results.csv: a row per result. A numeric column holds a number or nothing.
#include <fmt/core.h>

#include <cmath>
#include <nlohmann/json.hpp>
#include <unordered_map>

#include "bench/analysis/cache_formats.h"
#include "bench/problem/axes.h"
#include "bench/problem/flops.h"
#include "bench/report/run/formats.h"
#include "bench/results/conditions.h"
#include "bench/results/format.h"

namespace sdpa {
namespace {

// Never a spreadsheet's formula.
std::string escape_csv(std::string_view text) {
  std::string cell = plain(text);
  const std::size_t first = cell.find_first_not_of(" \n");
  if (first != std::string::npos && is_among(cell[first], "=+-@")) cell.insert(cell.begin(), '\'');
  if (cell.find_first_of(",;\"\n") == std::string::npos) return cell;
  std::string quoted = "\"";
  for (const char c : cell) quoted.append(c == '"' ? 2 : 1, c);
  return quoted + '"';
}

// Each cell is added with its column's name, so that the head cannot drift from the rows.
class Line {
 public:
  explicit Line(bool is_head) : is_head_(is_head) {}

  void text(std::string_view name, std::string_view value) { add(name, escape_csv(value)); }
  void number(std::string_view name, std::optional<double> value) {
    add(name, value && std::isfinite(*value) ? fmt::format("{}", *value) : "");
  }
  void count(std::string_view name, std::optional<std::uint64_t> value) {
    add(name, value ? std::to_string(*value) : "");
  }
  void flag(std::string_view name, std::optional<bool> value) {
    add(name, !value ? "" : *value ? "true" : "false");
  }
  void axis(std::string_view name, const Json& value) {
    if (value.is_number() || value.is_boolean()) return add(name, value.dump());
    text(name, value.is_null()     ? ""
               : value.is_string() ? value.get<std::string>()
                                   : to_text(value));
  }

  std::string finish() && {
    cells_.back() = '\n';
    return std::move(cells_);
  }

 private:
  void add(std::string_view name, std::string_view cell) {
    cells_.append(is_head_ ? name : cell).append(",");
  }

  bool is_head_;
  std::string cells_;
};

template <class Whole, class Part>
std::optional<Part> member(const std::optional<Whole>& whole, Part Whole::* part) {
  return whole ? std::optional((*whole).*part) : std::nullopt;
}

void add_time(Line& line, const Entry& entry) {
  const Result& result = *entry.result;
  const std::optional<Timing>& time = result.time;
  line.text("timer", time ? time->timer : "");
  line.number("median_us", member(time, &Timing::median_us));
  line.number("ci_low_us", time ? time->ci_us[0] : NAN);
  line.number("ci_high_us", time ? time->ci_us[1] : NAN);
  line.number("span_us", member(time, &Timing::span_us));
  line.number("host_us", member(time, &Timing::host_us));
  line.number("rounds", time ? time->rounds_us.size() : NAN);
  line.number("prepare_us", result.prepare_us);
  line.number("clock_mhz", time ? time->clock_mhz : std::nullopt);
  line.number("energy_j", time ? time->energy_j : std::nullopt);
  line.text("place", name_of(entry.place));
  line.number("speedup", entry.speedup);
}

void add_work(Line& line, const Entry& entry) {
  const Result& result = *entry.result;
  const Efficiency& efficiency = entry.efficiency;
  const Counters counters = result.counters.value_or(Counters{});
  line.number("tflops", efficiency.tflops);
  line.number("gb_per_s", efficiency.gb_per_s);
  line.count("flops_dense", result.dense_flops);
  line.count("flops_useful", result.useful_flops);
  line.count("flops_executed", executed_flops(counters));
  line.count("flops_executed_tensor", counters.tensor_flops);
  line.count("flops_executed_scalar", counters.scalar_flops);
  line.count("bytes", result.bytes);
  line.count("dram_bytes", counters.dram_bytes);
  line.count("l2_bytes", counters.l2_bytes);
  line.number("tensor_pipe", counters.tensor_pipe);
  line.number("occupancy", counters.occupancy);
  line.number("flop_waste", efficiency.flop_waste);
  line.number("byte_waste", efficiency.byte_waste);
  line.text("bound", efficiency.roof ? name_of(efficiency.roof->bound) : "");
  line.number("roofline_share", member(efficiency.roof, &Roof::share));
  line.text("verdict", efficiency.verdict);
  line.count("extra_memory_bytes", result.extra_memory_bytes);
}

void add_errors(Line& line, const Result& result) {
  line.number("error_relative", member(result.error, &ErrorSummary::relative));
  line.number("error_worst_row", member(result.error, &ErrorSummary::worst_row));
  line.number("error_max_abs", member(result.error, &ErrorSummary::max_abs));
  line.text("accuracy", result.accuracy == Accuracy::exact ? "" : name_of(result.accuracy));
  line.number("pcc", member(result.error, &ErrorSummary::pcc));
  for (const std::string name : {"dq", "dk", "dv"}) {
    const auto found = result.gradient_errors.find(name);
    line.number("error_" + name,
                found == result.gradient_errors.end() ? NAN : found->second.relative);
  }
  line.flag("gradients_repeat", result.gradients_repeat);
}

void add_remark_cells(Line& line, const Entry& entry) {
  const Result& result = *entry.result;
  Words sweeps;
  Words cautions;
  Words kernels;
  for (const Membership& membership : result.sweeps) sweeps.push_back(membership.sweep);
  for (const Caution& caution : result.cautions) cautions.push_back(caution.kind);
  for (const Kernel& kernel : result.kernels) kernels.push_back(kernel.name);
  line.flag("padded", result.notes.contains("padded"));
  line.text("torch_choice", fact_of(result.notes, "torch_choice"));
  line.text("cautions", join(cautions, "; "));
  line.text("kernels", join(kernels, "; "));
  line.text("sweeps", join(sweeps, "; "));
  const Run& run = *entry.origin;
  line.text("label", run.label);
  line.text("device", fact_of(run.environment, "device"));
  line.text("cache", name_of(run.measure.cache));
  line.text("load", name_of(run.measure.load));
  line.text("launch", name_of(run.measure.launch));
  line.count("threads", run.measure.threads);
  line.text("as_mask", fact_of(result.notes, "as_mask"));
}

// These come last, with their two axes, so that the earlier columns keep their places.
void add_cache(Line& line, const Result& result, const FormatTime& time) {
  const Case& c = result.problem;
  line.text("kv_dtype", c.kv_dtype ? name_of(*c.kv_dtype) : "");
  line.text("kv_scale", kv_scale_name(c));
  line.count("cache_bytes_per_token", cache_bytes_per_token(c));
  line.number("error_quantisation", result.error ? result.error->quantisation : std::nullopt);
  line.flag("dequantised", is_dequantised(result));
  line.number("cache_speedup", member(time.speedup, &Speedup::value));
  line.text("cache_pace", time.speedup ? name_of(time.speedup->pace) : "");
  line.number("cache_own_speedup", member(time.own_speedup, &Speedup::value));
  line.text("cache_speedup_over", time.speedup ? time.speedup->over->result->backend : "");
}

std::unordered_map<const Entry*, FormatTime> format_times_of(const Analysis& analysis) {
  std::unordered_map<const Entry*, FormatTime> times;
  for (const FormatComparison& comparison : format_comparisons_of(analysis)) {
    for (const CacheFormat& format : comparison.formats) {
      for (const FormatTime& time : format.times) times.emplace(time.entry, time);
    }
  }
  return times;
}

std::string line_of(const Entry& entry, const Json& problem, const FormatTime& time, bool is_head) {
  const Result& result = *entry.result;
  Line line(is_head);
  line.text("id", result.id);
  line.text("sweep", result.sweeps[0].sweep);
  line.text("backend", result.backend);
  line.text("status", name_of(result.status));
  line.text("reason", result.reason);
  line.flag("expected", result.expected);
  for (const Axis& axis : axes()) {
    if (axis.name != "kv_dtype" && axis.name != "kv_scale")
      line.axis(axis.name, problem.value(std::string(axis.name), Json()));
  }
  line.count("calls", result.sweeps[0].calls);
  add_time(line, entry);
  add_work(line, entry);
  add_errors(line, result);
  add_remark_cells(line, entry);
  add_cache(line, result, time);
  return std::move(line).finish();
}

}  // namespace

std::string csv_report(const Analysis& analysis) {
  const Result blank{.sweeps = {{}}};
  std::string text = line_of({&blank, &analysis.run}, case_to_json(blank.problem), {}, true);
  auto times = format_times_of(analysis);
  for (const RankedCase& ranked : analysis.cases) {
    const Json problem = case_to_json(ranked.any().problem);
    for (std::size_t backend = 0; backend < analysis.backends.size(); ++backend) {
      if (const Entry* entry = ranked.find(backend))
        text += line_of(*entry, problem, times[entry], false);
    }
  }
  return text;
}

}  // namespace sdpa
