// The flags that `compare` and `history` share.
#pragma once

#include <CLI/CLI.hpp>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "bench/cli/flags.h"
#include "bench/report/document.h"

namespace sdpa {

struct VerdictOptions {
  std::optional<double> threshold;  // as a share
  std::string out;
  std::string format = "terminal";
  ReportFlags reports;

  std::string text_of(const Document& document) const {
    return format == "markdown" ? markdown_document(document) : terminal_document(document);
  }
};

inline void add_verdict_options(CLI::App& parser, VerdictOptions& options,
                                const std::string& threshold_help,
                                const std::vector<std::string>& formats) {
  add_threshold_flag(parser, options.threshold, threshold_help);
  parser
      .add_option("--out", options.out, "Also write every format, and the page, into this folder")
      ->type_name("DIR")
      ->check([](const std::string& path) {
        const bool is_file = std::filesystem::exists(path) && !std::filesystem::is_directory(path);
        return is_file ? path + " is not a folder" : "";
      });
  add_names_flag(parser, options.reports);
  parser.add_option("--format", options.format, "What to print")->check(CLI::IsMember(formats));
  parser.add_flag_callback("--json", [&options] { options.format = "json"; }, "--format json");
}

}  // namespace sdpa
