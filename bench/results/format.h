// results.json.
#pragma once

#include <filesystem>

#include "bench/problem/axes.h"
#include "bench/results/efficiency.h"
#include "bench/results/run.h"

namespace sdpa {

inline constexpr int kFormatVersion = 1;

// `path` is a results.json or its folder.
std::filesystem::path results_file(const std::filesystem::path& path);
// Of such a path. Throws InputError, naming the file and the cause.
Run read_run(const std::filesystem::path& path);
std::string run_to_text(const Run& run);

// JSON text in which bytes that are not UTF-8 have become U+FFFD.
std::string to_text(const Json& json, int indent = -1);

// How deeply its lists and objects are nested.
int depth_of_json(std::string_view text);

// Throws Json::exception, or InputError where the nesting is deep enough to exhaust the stack.
Json parse_json(std::string_view text);

// For nlohmann::json.
void to_json(Json& json, const Result& result);
void from_json(const Json& json, Result& result);
void to_json(Json& json, const Efficiency& efficiency);  // adds its fields to a result's
void to_json(Json& json, const Run& run);
void from_json(const Json& json, Run& run);
void to_json(Json& json, const Measure& measure);
void from_json(const Json& json, Measure& measure);
void to_json(Json& json, const Peaks& peaks);
void from_json(const Json& json, Peaks& peaks);
void to_json(Json& json, const BackendInfo& info);
void from_json(const Json& json, BackendInfo& info);
void to_json(Json& json, const WholeStep& step);
void from_json(const Json& json, WholeStep& step);
void to_json(Json& json, const Span& span);
void from_json(const Json& json, Span& span);
void to_json(Json& json, const Kernel& kernel);
void from_json(const Json& json, Kernel& kernel);
void to_json(Json& json, const Counters& counters);
void from_json(const Json& json, Counters& counters);
void to_json(Json& json, const Caution& caution);
void from_json(const Json& json, Caution& caution);
void to_json(Json& json, const Timing& time);
void from_json(const Json& json, Timing& time);
void to_json(Json& json, const ErrorSummary& error);
void from_json(const Json& json, ErrorSummary& error);
void to_json(Json& json, const Membership& membership);
void from_json(const Json& json, Membership& membership);
void to_json(Json& json, const Shard& shard);
void from_json(const Json& json, Shard& shard);

}  // namespace sdpa
