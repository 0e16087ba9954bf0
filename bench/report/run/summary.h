// The sentences and tables that the terminal, Markdown and the page share.
#pragma once

#include <string>

#include "bench/analysis/analysis.h"
#include "bench/analysis/recommendation.h"
#include "bench/report/table.h"

namespace sdpa {

// In the order in which they are counted.
inline constexpr std::array kStatusesShown{
    Status::ok,          Status::wrong,   Status::crashed,      Status::timeout,
    Status::unsupported, Status::skipped, Status::out_of_memory};

std::string title_of(const Run& run);
// The device and conditions: a line for the run, or one for each that is set side by side.
Words settings_of(const Run& run);
// Those, and whether the host was busy.
Words preamble_of(const Analysis& analysis);
// Such as "120 results: 96 ok, 24 unsupported".
std::string tally_of(const Analysis& analysis);
// What a ranking table's shorter titles and marks mean.
std::string legend_of(const Analysis& analysis);
bool has_caution(const Analysis& analysis, const Result& result);  // that is shown
std::string status_text(const Result& result);
// Such as "lossy (fp8)" and "padded": how a time was come by.
Words marks_of(const Result& result);

std::string title_of(const Total& program);
std::string standing_text(const Standing& standing);
// The line of Python that gets a recommendation's gain, or empty. A file does not know its folder.
std::string use_line(const Recommendation& recommendation,
                     const std::string& folder = "THIS_FOLDER");
std::string item_text(const Finding::Item& item);
std::string refusal_text(const Analysis& analysis, const Sweep& sweep, const Refusal& refusal);
Words repro_command(const Analysis& analysis, const Entry& entry);

// What shows a group of failures best, and the command that repeats it.
struct Example {
  std::string text;
  Words command;
};
Example example_of(const Analysis& analysis, const Finding::Group& group);

// The ranked results and the faults, case by case. Rows with `verdicts` have them as remarks.
Table ranking_table(const Analysis& analysis, const Sweep& sweep, bool verdicts);
Table table_by_backend(const Analysis& analysis, const std::string& first, bool numeric);
// Cases by backends. A refusal's cell has its number in Sweep::refusals, counted from 1. A large
// sweep has a row for each set of like cases, or else for each status.
Table support_table(const Analysis& analysis, const Sweep& sweep);
// Has no rows where nothing was counted.
Table counters_table(const Analysis& analysis, const Sweep& sweep);
Table flops_table(const Analysis& analysis);  // of each sweep
Table gains_table(const Analysis& analysis, const Recommendation& recommendation);
Table totals_table(const Analysis& analysis);
Table feature_costs_table(const Analysis& analysis);
Table backends_table(const Analysis& analysis);  // how many results have each status

}  // namespace sdpa
