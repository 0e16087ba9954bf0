// report.md, short enough to be a comment on GitHub.
#include "bench/report/markdown.h"

#include <fmt/core.h>

#include <algorithm>

#include "bench/report/models.h"
#include "bench/report/run/cache_tables.h"
#include "bench/report/run/formats.h"
#include "bench/report/run/summary.h"

namespace sdpa {
namespace {

constexpr std::size_t kMostItems = 10;
constexpr std::size_t kMostUnfoldedResults = 40;

std::string section(const char* title, const Table& table) {
  if (table.rows.empty()) return "";
  return fmt::format("\n### {}\n\n{}", title, fit_into(markdown_table(table), kCommentBytes / 12));
}

std::string with_notes(const Table& table, const Words& notes) {
  if (table.rows.empty()) return "";
  std::string text = fit_into(markdown_table(table), kCommentBytes / 12) + "\n";
  for (const std::string& note : notes) text += inline_text(note) + "\n\n";
  return text;
}

Words verdict_of(const Analysis& analysis, const std::vector<FormatComparison>& comparisons) {
  Words lines{fmt::format("## {}\n\n", inline_text(title_of(analysis.run)))};
  for (const std::string& line : preamble_of(analysis)) {
    lines.push_back(inline_text(line) + "\n\n");
  }
  lines.push_back(inline_text(tally_of(analysis)) + "\n\n");
  if (const std::string headline = formats_headline(comparisons); !headline.empty()) {
    lines.push_back("**" + inline_text(headline) + "**\n\n");
    lines.push_back(with_notes(leading_formats_table(comparisons), formats_notes(comparisons)));
    lines.push_back(inline_text(formats_legend(comparisons)) + "\n\n");
  }
  if (const auto recommendation = recommendation_of(analysis)) {
    lines.push_back("**" + inline_text(recommendation->headline) + "**\n\n");
    if (recommendation->has_routes)
      lines.push_back(markdown_code(use_line(*recommendation), "python") + "\n");
    const Words table = markdown_table(gains_table(analysis, *recommendation));
    lines.push_back(fit_into(table, kCommentBytes / 12) + "\n");
    for (const std::string& remark : recommendation->remarks)
      lines.push_back(inline_text(remark) + "\n\n");
  }
  for (const Total& total : analysis.totals) {
    if (!total.standing) continue;
    lines.push_back(fmt::format("- **{}**: {}\n", inline_text(title_of(total)),
                                inline_text(standing_text(*total.standing))));
  }
  for (const Sweep& sweep : analysis.sweeps) {
    const std::string name = "- **" + inline_text(sweep.name) + "**: ";
    for (const Standing& standing : sweep.standings) {
      lines.push_back(name + inline_text(standing_text(standing)) + "\n");
    }
    if (sweep.standings.empty() && analysis.timed)
      lines.push_back(name + "no backend has a time.\n");
  }
  return lines;
}

std::string finding_item(const Analysis& analysis, const Finding& finding) {
  std::string text =
      fmt::format("\n**{}**: {}\n", name_of(finding.kind), inline_text(finding.title));
  if (!finding.python.empty()) text += "\n" + markdown_code(finding.python, "python");
  if (finding.items.empty()) return text;
  for (const Finding::Group& group : finding.groups) {
    const Example example = example_of(analysis, group);
    text += "\n" + inline_text(group.title + (group.title.empty() ? "" : " ") + example.text) +
            "\n\n" + markdown_code(join(example.command, " "), "sh");
  }
  std::string list;
  for (std::size_t i = 0; i < std::min(finding.items.size(), kMostItems); ++i) {
    list += "- " + inline_text(item_text(finding.items[i])) + "\n";
  }
  if (finding.items.size() > kMostItems) {
    list += fmt::format("- and {} more in report.html\n", finding.items.size() - kMostItems);
  }
  if (finding.kind != Finding::Kind::fault || !finding.items[0].entry)
    return text + markdown_fold("Which", list, false);
  const Words command = repro_command(analysis, *finding.items[0].entry);
  return text + "\n" + list + "\n" + markdown_code(join(command, " "), "sh");
}

// What the verdict does not have already.
std::string caches_section(const Analysis& analysis,
                           const std::vector<FormatComparison>& comparisons) {
  constexpr std::size_t kMostUnfoldedShapes = 3;
  if (comparisons.empty()) return "";
  const bool is_in_verdict = !formats_headline(comparisons).empty();
  Words pieces{fmt::format("\n### {}\n\n", kCachesTitle)};
  if (!is_in_verdict) {
    pieces.push_back(inline_text(formats_legend(comparisons)) + "\n\n");
    pieces.push_back(with_notes(format_summary_table(comparisons), formats_notes(comparisons)));
  }
  for (const FormatComparison& comparison : comparisons) {
    std::string body;
    if (!is_in_verdict || comparisons.size() > 1)
      body = with_notes(formats_table(comparison), formats_notes({&comparison, 1}));
    if (const Table own = own_speedups_table(analysis, comparison); !own.rows.empty())
      body += inline_text(kOwnSpeedupsTitle) + ":\n\n" + with_notes(own, {});
    if (body.empty()) return "";
    pieces.push_back(
        markdown_fold(title_of(comparison), body, comparisons.size() <= kMostUnfoldedShapes));
  }
  return fit_into(pieces, kCommentBytes / 4);
}

std::string sweep_text(const Analysis& analysis, const Sweep& sweep, std::size_t bytes) {
  Words pieces = markdown_table(analysis.timed ? ranking_table(analysis, sweep, false)
                                               : support_table(analysis, sweep));
  pieces.emplace_back("\n");
  for (std::size_t i = 0; i < sweep.refusals.size(); ++i) {
    const std::string reason = refusal_text(analysis, sweep, sweep.refusals[i]);
    pieces.push_back(fmt::format("{}. {}\n", i + 1, inline_text(reason)));
  }
  if (const Table counts = counters_table(analysis, sweep); !counts.rows.empty()) {
    pieces.emplace_back("\nCounted in one call:\n\n");
    std::ranges::move(markdown_table(counts), std::back_inserter(pieces));
  }
  return markdown_fold(sweep.name + ": " + sweep.fixed, fit_into(pieces, bytes),
                       analysis.run.results.size() <= kMostUnfoldedResults);
}

// Whole if they fit; otherwise each sweep has an equal share of the room.
std::string sweeps_text(const Analysis& analysis, std::size_t bytes) {
  constexpr std::size_t kLeastShare = 2'000;
  constexpr std::size_t kFrame = 300;  // about the bytes of a fold and its title
  Words pieces;
  std::size_t total = 0;
  for (const Sweep& sweep : analysis.sweeps) {
    total += pieces.emplace_back(sweep_text(analysis, sweep, bytes)).size();
  }
  if (total + kCut.size() > bytes) {
    const std::size_t share = std::max(kLeastShare, bytes / pieces.size());
    for (std::size_t i = 0; i < pieces.size(); ++i) {
      if (pieces[i].size() > share)
        pieces[i] = sweep_text(analysis, analysis.sweeps[i], share - kFrame);
    }
  }
  return fit_into(pieces, bytes);
}

}  // namespace

std::string markdown_report(const Analysis& analysis) {
  const std::vector<FormatComparison> comparisons = format_comparisons_of(analysis);
  // It takes its room from the next two.
  const std::string caches = caches_section(analysis, comparisons);
  std::string text =
      fit_into(verdict_of(analysis, comparisons), kCommentBytes / 4 - caches.size() / 2);
  Words findings;
  for (const Finding& finding : analysis.findings)
    findings.push_back(finding_item(analysis, finding));
  text += fit_into(findings, kCommentBytes / 3 - caches.size() / 2) + caches;
  text += section("Models", models_table(analysis.run.models));
  text += section("Attention time of a whole step", totals_table(analysis));
  text += section("Time with a feature, over time without it", feature_costs_table(analysis));
  if (analysis.sweeps.empty()) return text;
  text += "\n### Results\n\n" + inline_text(legend_of(analysis)) + "\n";
  return text + sweeps_text(analysis, kCommentBytes - text.size());
}

}  // namespace sdpa
