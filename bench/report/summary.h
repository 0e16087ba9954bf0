// The sentences and tables that the terminal, Markdown and the page share.
#pragma once

#include <string>

#include "bench/report/analysis.h"
#include "bench/report/table.h"

namespace sdpa {

std::string title_of(const Run& run);
// The device and conditions: a line for the run, or one for each that is set side by side.
Words settings_of(const Run& run);
// Those, and whether the host was busy.
Words preamble_of(const Analysis& analysis);
// Such as "120 results: 96 ok, 24 unsupported".
std::string tally_of(const Analysis& analysis);
// What a ranking table's shorter titles and marks mean.
std::string legend_of(const Analysis& analysis);
std::string status_text(const Result& result);

// Of each captured program, under its title.
std::vector<std::pair<std::string, Standing>> program_standings(const Analysis& analysis);
std::string standing_text(const Standing& standing);
std::string item_text(const Finding::Item& item);
std::string refusal_text(const Analysis& analysis, const Sweep& sweep, const Refusal& refusal);
Words repeat_command(const Analysis& analysis, const Entry& entry);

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
Table totals_table(const Analysis& analysis);
Table costs_table(const Analysis& analysis);
Table backends_table(const Analysis& analysis);  // how many results have each status

}  // namespace sdpa
