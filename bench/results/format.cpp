#include "bench/results/format.h"

#include <fmt/format.h>

#include "bench/base/errors.h"
#include "bench/base/files.h"
#include "bench/problem/flops.h"
#include "bench/results/fields.h"

namespace sdpa {
namespace {

constexpr std::uintmax_t kMaxResultsBytes = std::uintmax_t{2} << 30;

void fields(auto io, Is<Timing> auto& time) {
  io("timer", time.timer);
  io("median", time.median_us);
  io("ci", time.ci_us);
  io("rounds", time.rounds_us);
  io("sessions", time.sessions);
  io("calibration", time.calibration_us);
  io("read_loop", time.read_loop_us);
  io("span", time.span_us);
  io("host", time.host_us);
  io("calls", time.calls);
  io("clock_mhz", time.clock_mhz);
  io("energy_j", time.energy_j);
  io("other_load", time.other_load);
}

void fields(auto io, Is<ErrorSummary> auto& error) {
  io("relative", error.relative);
  io("worst_row", error.worst_row);
  io("max_abs", error.max_abs);
  io("pcc", error.pcc);
  io("of_limit", error.of_limit);
  io("over_honest", error.over_honest);
  io("rows", error.rows);
  io("quantisation", error.quantisation);
}

void fields(auto io, Is<Kernel> auto& kernel) {
  io("name", kernel.name);
  io("time_us", kernel.time_us);
  io("launches", kernel.launches);
  io("grid", kernel.grid);
  io("block", kernel.block);
  io("registers", kernel.registers);
  io("shared_bytes", kernel.shared_bytes);
}

void fields(auto io, Is<Counters> auto& counters) {
  io("unavailable", counters.unavailable);
  io("tensor_flops", counters.tensor_flops);
  io("scalar_flops", counters.scalar_flops);
  io("tensor_flops_by_type", counters.tensor_flops_by_type);
  io("dram_bytes", counters.dram_bytes);
  io("l2_bytes", counters.l2_bytes);
  io("tensor_pipe", counters.tensor_pipe);
  io("occupancy", counters.occupancy);
  io("metrics", counters.metrics);
  io("refused_metrics", counters.refused_metrics);
}

void fields(auto io, Is<Caution> auto& caution) {
  io("kind", caution.kind);
  io("detail", caution.detail);
}

void fields(auto io, Is<Membership> auto& membership) {
  io("name", membership.sweep);
  io("calls", membership.calls);
  io("shapes", membership.shapes);
}

void fields(auto io, Is<Result> auto& result) {
  io("status", result.status, kStatusNames);
  io("reason", result.reason);
  io("likely_cause", result.likely_cause);
  io("expected", result.expected);
  io["flops"]("dense", result.dense_flops);
  io["flops"]("useful", result.useful_flops);
  io("bytes", result.bytes);
  io("time_us", result.time);
  io("rechecks", result.rechecks);
  io("prepare_us", result.prepare_us);
  io("first_call_us", result.first_call_us);
  io("error", result.error);
  io("gradient_errors", result.gradient_errors);
  io("gradients_repeat", result.gradients_repeat);
  io("counters", result.counters);
  io("extra_memory_bytes", result.extra_memory_bytes);
  io("kernels", result.kernels);
  io("cautions", result.cautions);
  io("notes", result.notes);
  io("sweeps", result.sweeps);
}

void fields(auto io, Is<Measure> auto& measure) {
  io("timer", measure.timer, kTimerNames);
  io("cache", measure.cache, kCacheNames);
  io("load", measure.load, kLoadNames);
  io("launch", measure.launch, kLaunchNames);
  io.later("caller", measure.caller, kCallerNames);
  io("traffic", measure.traffic);
  io.later("kv_cache", measure.kv_cache, kKvCacheNames);
  io("threads", measure.threads);
  io("precision", measure.precision);
  io("budget_s", measure.budget_s);
  io("timeout_s", measure.timeout_s);
  io("warmup_s", measure.warmup_s);
  io("min_rounds", measure.min_rounds);
  io("max_rounds", measure.max_rounds);
  io("sessions", measure.sessions);
  io("seed", measure.seed);
  io("counters", measure.counters);
  io("metrics", measure.metrics);
}

void fields(auto io, Is<Peaks> auto& peaks) {
  io("flops_per_s", peaks.flops_per_s);
  io("bytes_per_s", peaks.bytes_per_s);
  io("cached_bytes_per_s", peaks.cached_bytes_per_s);
  io("cache_bytes", peaks.cache_bytes);
  io("launch_us", peaks.launch_us);
}

void fields(auto io, Is<ProjectCopy> auto& copy) {
  io("project", copy.project);
  io("folder", copy.folder);
  io("other", copy.other);
}

void fields(auto io, Is<BackendInfo> auto& info) {
  io("name", info.name);
  io("use", info.use);
  io("options", info.options);
  io("python", info.python);
  io("description", info.description);
  io("unavailable", info.unavailable);
  io("hash", info.hash);
  io("notes", info.notes);
  io("required", info.required);
  io("copy", info.copy);
}

void fields(auto io, Is<Span> auto& span) {
  io("process", span.process);
  io("track", span.track);
  io("name", span.name);
  io("start_us", span.start_us);
  io("duration_us", span.duration_us);
}

void fields(auto io, Is<Shard> auto& shard) {
  io("index", shard.index);
  io("count", shard.count);
}

void fields(auto io, Is<WholeStep::Part> auto& part) {
  io("id", part.id);
  io("calls", part.calls);
  io("name", part.name);
}

void fields(auto io, Is<WholeStep> auto& step) {
  io("name", step.name);
  io("parts", step.parts);
}

void fields(auto io, Is<Coverage> auto& coverage) {
  io("backend", coverage.backend);
  io("covered", coverage.covered);
  io("not_covered", coverage.not_covered);
  io("pairs", coverage.pairs);
  io("pairs_met", coverage.pairs_met);
  io("thin", coverage.thin);
}

void fields(auto io, Is<Run> auto& run) {
  io("name", run.name);
  io("label", run.label);
  io("started", run.started);
  io("complete", run.complete);
  io("baseline", run.baseline);
  io("threshold", run.threshold);
  io("shard", run.shard);
  io("missing_shards", run.missing_shards);
  io("plan", run.plan);
  io("environment", run.environment);
  io("sources", run.sources);
  io("lookups", run.lookups);
  io("measure", run.measure);
  io("peaks", run.peaks);
  io("backends", run.backends);
  io("models", run.models);
  io("steps", run.steps);
  io("coverage", run.coverage);
  io("parts", run.parts);
  io("results", run.results);
}

}  // namespace

SDPA_JSON_FROM_FIELDS(Timing)
SDPA_JSON_FROM_FIELDS(ErrorSummary)
SDPA_JSON_FROM_FIELDS(Kernel)
SDPA_JSON_FROM_FIELDS(Counters)
SDPA_JSON_FROM_FIELDS(Caution)
SDPA_JSON_FROM_FIELDS(Membership)
SDPA_JSON_FROM_FIELDS(Measure)
SDPA_JSON_FROM_FIELDS(Peaks)
SDPA_JSON_FROM_FIELDS(ProjectCopy)
SDPA_JSON_FROM_FIELDS(BackendInfo)
SDPA_JSON_FROM_FIELDS(Span)
SDPA_JSON_FROM_FIELDS(Shard)
SDPA_JSON_FROM_FIELDS(WholeStep::Part)
SDPA_JSON_FROM_FIELDS(WholeStep)
SDPA_JSON_FROM_FIELDS(Coverage)

void to_json(Json& json, const Result& result) {
  json["id"] = result.id;
  json["sweep"] = result.sweeps.empty() ? "" : result.sweeps.front().sweep;
  json["backend"] = result.backend;
  json["case"] = case_to_json(result.problem);
  fields(Writer{json}, result);
  if (result.interleaved)
    json["notes"].erase(kNotInterleavedNote);  // a backend's own means nothing
  const Counters counters = result.counters.value_or(Counters{});
  const Writer flops{json["flops"]};
  flops("executed", executed_flops(counters));
  flops("executed_tensor", counters.tensor_flops);
  flops("executed_scalar", counters.scalar_flops);
  if (!result.tensors.empty()) json["tensors"] = result.tensors;
  if (result.accuracy != Accuracy::exact) json["accuracy"] = name_of(result.accuracy);
  if (const auto& smallest = result.smallest) {
    json["smallest"] = {{"id", id_of(smallest->problem)},
                        {"case", case_to_json(smallest->problem)},
                        {"reason", smallest->reason}};
  }
}

void from_json(const Json& json, Result& result) {
  json.at("id").get_to(result.id);
  json.at("backend").get_to(result.backend);
  result.problem = case_from_json(json.at("case"));
  fields(Reader{json}, result);
  result.interleaved = !result.notes.contains(kNotInterleavedNote);
  Reader{json}("tensors", result.tensors);
  if (json.contains("accuracy"))
    result.accuracy = parse_accuracy(json["accuracy"].get<std::string>());
  if (json.contains("smallest")) {
    result.smallest = {case_from_json(json["smallest"].at("case")), json["smallest"].at("reason")};
  }
  if (result.sweeps.empty()) result.sweeps = {{json.at("sweep")}};
}

void to_json(Json& json, const Efficiency& efficiency) {
  const Writer write{json};
  write("tflops", efficiency.tflops);
  write("gb_per_s", efficiency.gb_per_s);
  write("flop_waste", efficiency.flop_waste);
  write("byte_waste", efficiency.byte_waste);
  write("verdict", efficiency.verdict);
  json["roofline"] = nullptr;
  if (!efficiency.roof) return;
  write["roofline"]("bound", std::string(name_of(efficiency.roof->bound)));
  write["roofline"]("limit_us", efficiency.roof->limit_us);
  write["roofline"]("share", efficiency.roof->share);
}

void to_json(Json& json, const Run& run) {
  json["format_version"] = kFormatVersion;
  fields(Writer{json}, run);
  // For scripts. These follow from the rest, and are not read back.
  for (std::size_t i = 0; i < run.results.size(); ++i) {
    to_json(json["results"][i], efficiency_of(run.results[i], run));
    json["results"][i]["cache_bytes_per_token"] = cache_bytes_per_token(run.results[i].problem);
  }
  if (!run.trace.empty()) json["trace"] = run.trace;
}

void from_json(const Json& json, Run& run) {
  const int version = json.at("format_version");
  if (version > kFormatVersion) {
    throw InputError(
        fmt::format("format_version {} is newer than this program's, {}", version, kFormatVersion));
  }
  if (!json.contains("results")) throw InputError("it has no 'results'");
  fields(Reader{json}, run);
  Reader{json}("trace", run.trace);
}

std::string to_text(const Json& json, int indent) {
  return json.dump(indent, ' ', false, Json::error_handler_t::replace);
}

int depth_of_json(std::string_view text) {
  int deepest = 0;
  int depth = 0;
  bool quoted = false;
  for (std::size_t i = 0; i < text.size(); ++i) {
    if (quoted && text[i] == '\\') {
      ++i;
    } else if (text[i] == '"') {
      quoted = !quoted;
    } else if (!quoted) {
      depth += (text[i] == '[' || text[i] == '{') - (text[i] == ']' || text[i] == '}');
      deepest = std::max(deepest, depth);
    }
  }
  return deepest;
}

Json parse_json(std::string_view text) {
  if (depth_of_json(text) > 64) throw InputError("it is nested deeper than the limit of 64");
  return Json::parse(text);
}

std::string run_to_text(const Run& run) { return to_text(run, 1) + "\n"; }

std::filesystem::path results_file(const std::filesystem::path& path) {
  return std::filesystem::is_directory(path) ? path / "results.json" : path;
}

Run read_run(const std::filesystem::path& path) {
  const auto file = results_file(path);
  const std::string text = read_file(file, kMaxResultsBytes);
  const auto not_results = [&](std::string_view why) {
    return InputError(fmt::format("{} is not a results file: {}", file.string(), why));
  };
  // Parsing takes many times a file's size.
  if (text.find("\"format_version\"") == std::string::npos)
    throw not_results("it has no 'format_version'");
  try {
    return parse_json(text).get<Run>();
  } catch (const Json::exception& error) {
    const std::string_view what = error.what();
    throw not_results(what.substr(what.find(' ') + 1));  // without the library's code for it
  } catch (const InputError& error) {
    throw InputError(fmt::format("{}: {}", file.string(), error.what()));
  }
}

}  // namespace sdpa
