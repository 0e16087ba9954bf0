#include <fmt/core.h>

#include <algorithm>
#include <functional>
#include <map>
#include <span>

#include "bench/gate/conclusion.h"
#include "bench/report/comparison/formats.h"
#include "bench/report/models.h"
#include "bench/report/reports.h"
#include "bench/report/repro.h"
#include "bench/report/run/cache_tables.h"
#include "bench/report/run/summary.h"

namespace sdpa {
namespace {

constexpr std::size_t kMostRemarks = 3;  // items of a finding that is no fault
constexpr std::size_t kMostFaults = 10;
constexpr std::size_t kMostCommands = 3;  // for the faults of one finding
constexpr std::size_t kMostReasons = 5;
constexpr std::ptrdiff_t kScreenLines = 30;
constexpr std::ptrdiff_t kMostFaultLines = 8;
constexpr std::size_t kMostSweeps = 10;

std::string heading(const Analysis& analysis) {
  std::string text = terminal_sentence(title_of(analysis.run));
  for (const std::string& line : preamble_of(analysis)) text += terminal_sentence(line);
  return text;
}

std::string sweep_heading(const Sweep& sweep) {
  return "\n" + terminal_paragraph(one_line(sweep.name + ": " + sweep.fixed), 0, 4);
}

std::string titled(const char* title, const Table& table) {
  return table.rows.empty() ? "" : fmt::format("\n{}\n{}", title, terminal_table(table));
}

std::string finding_title(const Finding& finding) {
  const char* kind = finding.kind == Finding::Kind::fault ? "FAULT" : name_of(finding.kind);
  return "\n" + terminal_sentence(fmt::format("{}: {}", kind, finding.title));
}

// `check` keeps a command on one line, however long, so that scripts can pick it out.
std::string command_text(const Words& command, bool wraps) {
  return wraps ? wrap_command(command, 4, kTerminalWidth) : "    " + join(command, " ") + "\n";
}

std::string groups_text(const Analysis& analysis, const Finding& finding, bool wraps) {
  std::string text;
  for (const Finding::Group& group : finding.groups) {
    const Example example = example_of(analysis, group);
    text +=
        terminal_paragraph(group.title, 2, 2) +
        terminal_paragraph(example.text, group.title.empty() ? 2 : 4, group.title.empty() ? 2 : 0) +
        command_text(example.command, wraps);
  }
  return text;
}

std::string finding_text(const Analysis& analysis, const Finding& finding, bool wraps = true) {
  std::string text = finding_title(finding) + terminal_paragraph(finding.python, 4);
  if (!finding.groups.empty() && finding.items.size() > kMostCommands) {
    return text + groups_text(analysis, finding, wraps) + "  report.html has each of them.\n";
  }
  const auto is_brief = [](const Finding::Item& item) { return item.text.empty(); };
  if (!finding.is_fault() && std::ranges::all_of(finding.items, is_brief)) return text;
  for (std::size_t i = 0; i < finding.items.size(); ++i) {
    const Finding::Item& item = finding.items[i];
    if (item.entry && i == (finding.is_fault() ? kMostFaults : kMostRemarks)) {
      return text + fmt::format("  and {} more in report.html\n", finding.items.size() - i);
    }
    text += terminal_paragraph(item_text(item), 2, 2);
    if (finding.kind == Finding::Kind::fault && item.entry && i < kMostCommands) {
      text += command_text(repro_command(analysis, *item.entry), wraps);
    }
  }
  return text + groups_text(analysis, finding, wraps);
}

std::string findings_text(const Analysis& analysis) {
  std::string text;
  for (const Finding& finding : analysis.findings) text += finding_text(analysis, finding);
  return text;
}

// The commonest reasons why cases were not verified, for each backend.
std::string refusals_text(const Analysis& analysis) {
  std::string text;
  for (const BackendInfo& backend : analysis.backends) {
    std::map<std::string, std::size_t> cases;
    for (const Result& result : analysis.run.results) {
      if (!was_run(result) && result.backend == backend.name) ++cases[result.reason];
    }
    if (cases.empty()) continue;
    std::vector<std::pair<std::string, std::size_t>> reasons(cases.begin(), cases.end());
    std::ranges::stable_sort(reasons, std::greater{}, [](const auto& r) { return r.second; });
    text += "\n" + terminal_sentence(backend.name + " was not verified on");
    for (const auto& [reason, count] :
         std::span(reasons).first(std::min(reasons.size(), kMostReasons))) {
      text += terminal_paragraph(quantity(count, "case") + ": " + one_line(reason), 2, 2);
    }
    if (reasons.size() > kMostReasons) text += "  and more in report.html\n";
  }
  return text;
}

// As many tables as it takes for the backends' columns to fit.
std::string matrix_text(const Table& whole) {
  std::string text;
  for (std::size_t next = 1; next < whole.columns.size();) {
    Table part{{whole.columns[0]}};
    for (const Row& row : whole.rows) part.rows.push_back({{row.cells[0]}});
    for (std::size_t used = 2; next < whole.columns.size(); ++next) {
      std::size_t width = width_of(whole.columns[next].title);
      for (const Row& row : whole.rows) width = std::max(width, width_of(row.cells[next]));
      used += width + 2;
      if (used > kTerminalWidth && part.columns.size() > 1) break;
      part.columns.push_back(whole.columns[next]);
      for (std::size_t i = 0; i < whole.rows.size(); ++i) {
        part.rows[i].cells.push_back(whole.rows[i].cells[next]);
      }
    }
    text += terminal_table(part);
  }
  return text;
}

// How much is said of quantised caches.
enum class Detail : std::uint8_t { all, shapes, summary, least };

std::string format_notes_text(std::span<const FormatComparison> comparisons) {
  std::string text;
  for (const std::string& note : formats_notes(comparisons))
    text += terminal_paragraph(one_line(note), 2, 2);
  return text;
}

// The bytes, which are its last column, give way where they would break each row in two.
std::string shortest_summary_text(Table table) {
  const std::string whole = terminal_table(table);
  table.columns.pop_back();
  for (Row& row : table.rows) row.cells.pop_back();
  const std::string narrow = terminal_table(table);
  return std::ranges::count(narrow, '\n') < std::ranges::count(whole, '\n') ? narrow : whole;
}

std::string caches_text(const Analysis& analysis, const std::vector<FormatComparison>& comparisons,
                        Detail detail) {
  if (comparisons.empty()) return "";
  const std::string headline = detail == Detail::least ? "" : formats_headline(comparisons);
  std::string text = "\n" + terminal_sentence(headline.empty() ? kCachesTitle : headline);
  const std::string legend = terminal_sentence(formats_legend(comparisons));
  if (detail != Detail::all && detail != Detail::shapes && comparisons.size() > 1) {
    const Table summary = format_summary_table(comparisons);
    return text +
           (detail == Detail::least ? shortest_summary_text(summary) : terminal_table(summary)) +
           format_notes_text(comparisons) + legend;
  }
  for (const FormatComparison& comparison : comparisons) {
    text += terminal_paragraph(one_line(title_of(comparison)), 0, 4) +
            terminal_table(formats_table(comparison)) + format_notes_text({&comparison, 1});
    const Table own = own_speedups_table(analysis, comparison);
    if (detail == Detail::all && !own.rows.empty())
      text += fmt::format("  {}\n{}", kOwnSpeedupsTitle, matrix_text(own));
    if (comparisons.size() > 1) text += "\n";
  }
  if (detail == Detail::all) text += terminal_table(format_summary_table(comparisons));
  return text + legend;
}

// The most that fits on the screen below `above`, and the summary in any case.
std::string with_caches(const std::string& above, const Analysis& analysis,
                        const std::vector<FormatComparison>& comparisons) {
  for (const Detail detail : {Detail::all, Detail::shapes, Detail::summary}) {
    std::string text = above + caches_text(analysis, comparisons, detail);
    if (std::ranges::count(text, '\n') < kScreenLines) return text;
  }
  return above + caches_text(analysis, comparisons, Detail::least);
}

std::string support_text(const Analysis& analysis) {
  std::string text = heading(analysis);
  for (const Sweep& sweep : analysis.sweeps) {
    text += sweep_heading(sweep) + matrix_text(support_table(analysis, sweep));
    for (std::size_t i = 0; i < sweep.refusals.size(); ++i) {
      const std::string reason = refusal_text(analysis, sweep, sweep.refusals[i]);
      text += terminal_paragraph(fmt::format("[{}] {}", i + 1, reason), 2, 4);
    }
  }
  text += caches_text(analysis, format_comparisons_of(analysis), Detail::all);
  return text + findings_text(analysis) + "\n" + terminal_sentence(tally_of(analysis));
}

std::string tables_text(const Analysis& analysis) {
  const auto was_counted = [](const Result& result) { return result.counters.has_value(); };
  const bool verdicts =
      analysis.cases.size() == 1 || std::ranges::any_of(analysis.run.results, was_counted);
  std::string text = terminal_sentence(legend_of(analysis));
  for (const Sweep& sweep : analysis.sweeps) {
    text += sweep_heading(sweep) + terminal_table(ranking_table(analysis, sweep, verdicts));
    for (const Refusal& refusal : sweep.refusals) {
      text += terminal_paragraph("- " + refusal_text(analysis, sweep, refusal), 2, 2);
    }
    text += titled("  Counted in one call", counters_table(analysis, sweep));
  }
  text += titled("Attention time of a whole step", totals_table(analysis));
  if (!analysis.feature_costs.empty()) {
    text += "\nTime with a feature, over time without it\n" +
            matrix_text(feature_costs_table(analysis));
  }
  return text;
}

Words standing_lines(const Analysis& analysis) {
  Words lines;
  const auto add = [&](const std::string& subject, const std::string& text) {
    lines.push_back(terminal_paragraph(one_line(subject + ": " + text), 2, 4));
  };
  for (const Sweep& sweep : analysis.sweeps) {
    for (const Standing& standing : sweep.standings) add(sweep.name, standing_text(standing));
    if (sweep.standings.empty()) add(sweep.name, "no backend has a time.");
  }
  for (const Total& total : analysis.totals) {
    if (total.standing) add(title_of(total), standing_text(*total.standing));
  }
  return lines;
}

// The last stays, since it may sum up the others.
template <class Item>
std::string cut_to(std::size_t most, std::vector<Item>& items) {
  if (items.size() <= most) return "";
  const std::size_t cut = items.size() - most;
  items.erase(items.begin() + most - 1, items.end() - 1);
  return fmt::format("  and {} more\n", cut);
}

std::string recommendation_text(const Analysis& analysis, Recommendation recommendation,
                                const std::string& folder, std::size_t most_rows) {
  std::string text = "\n" + terminal_sentence(recommendation.headline);
  if (recommendation.has_routes) text += "    " + one_line(use_line(recommendation, folder)) + "\n";
  if (analysis.cases.size() > 1 && most_rows > 0) {
    const std::string more = cut_to(most_rows, recommendation.gains);
    text += terminal_table(gains_table(analysis, recommendation)) + more;
  }
  for (const std::string& remark : recommendation.remarks) text += terminal_sentence(remark);
  return text;
}

// Faults are never left out. Where they are long, the screen that follows names them again.
std::string brief_findings(const Analysis& analysis) {
  std::string faults;
  Words titles;
  for (const Finding& finding : analysis.findings) {
    if (finding.kind == Finding::Kind::fault) faults += finding_text(analysis, finding);
  }
  const bool are_long = std::ranges::count(faults, '\n') > kMostFaultLines;
  for (const Finding& finding : analysis.findings) {
    if (finding.kind == Finding::Kind::note || finding.kind == Finding::Kind::advice) continue;
    if (finding.kind != Finding::Kind::fault || are_long)
      titles.push_back(finding_title(finding).substr(1));
  }
  const std::string more = cut_to(kMostRemarks, titles);
  return faults + (titles.empty() ? "" : "\n") + join(titles, "") + more;
}

}  // namespace

// The verdict is last, where the eye is when the run ends.
std::string terminal_report(const Run& run, const std::string& folder, bool with_tables) {
  const Analysis analysis(run, gate_finding);
  if (!analysis.timed) return support_text(analysis);
  const auto recommendation = recommendation_of(analysis);
  const std::string tally = "\n" + terminal_sentence(tally_of(analysis));
  const std::string gate =
      run.threshold ? "\n" + terminal_document(comparison_document(compare_paired(run))) : "";
  Words standings = standing_lines(analysis);
  const std::vector<FormatComparison> caches = format_comparisons_of(analysis);

  if (with_tables || run.measure.counters || std::ssize(run.results) < kScreenLines) {
    const std::string whole =
        heading(analysis) + (with_tables ? models_text(run.models) : "") + tables_text(analysis) +
        findings_text(analysis) + tally + join(standings, "") +
        (recommendation ? recommendation_text(analysis, *recommendation, folder, SIZE_MAX) : "") +
        caches_text(analysis, caches, Detail::all);
    const bool fits = std::ranges::count(whole + gate, '\n') < kScreenLines;
    if (with_tables || run.measure.counters || fits) return whole + gate;
  }
  const std::string start = heading(analysis) + brief_findings(analysis) + tally +
                            "For every table and finding, see the report, or pass --tables.\n";
  if (run.threshold) return start + gate;
  // The formats take the room of the sweeps.
  if (recommendation) {
    const std::size_t rows = caches.empty() ? kMostSweeps : 0;
    return with_caches(start + recommendation_text(analysis, *recommendation, folder, rows),
                       analysis, caches);
  }
  const std::string more = cut_to(caches.empty() ? kMostSweeps : kMostRemarks, standings);
  return with_caches(start + "\n" + join(standings, "") + more, analysis, caches);
}

std::string terminal_support(const Run& run) {
  Analysis analysis(run, gate_finding);
  analysis.timed = false;
  return support_text(analysis);
}

std::string terminal_check(const Run& run) {
  Analysis analysis(run, gate_finding);
  analysis.timed = false;
  std::string text = heading(analysis) + "\n" + terminal_table(backends_table(analysis));
  text += refusals_text(analysis);
  for (const Finding& finding : analysis.findings) text += finding_text(analysis, finding, false);
  if (run.coverage.empty() && outcome_of(run) == Outcome::passed) {
    text += "\nThis was a part of the suite, so its coverage is not judged.\n";
  }
  return text + "\n" + terminal_sentence(tally_of(analysis));
}

}  // namespace sdpa
