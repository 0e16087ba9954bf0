// journal.jsonl: the run's description, then a line for each fault and for each finished case. It
// survives a kill.
#pragma once

#include <filesystem>
#include <optional>
#include <string_view>
#include <vector>

#include "bench/base/file_descriptor.h"
#include "bench/results/run.h"

namespace sdpa {

// All backends on one case in one session.
struct JournalEntry {
  int session = 0;
  int recheck = 0;          // of the paired gate, from 1; 0 in the run itself
  bool unfinished = false;  // it holds only a fault, which was seen while the case went on
  std::vector<Result> results;
  std::vector<Span> trace;
  Facts sources;  // those of Run::sources that are new
  Facts lookups;  // the same of Run::lookups
};

struct JournalContents {
  std::optional<Run> head;  // without results
  std::vector<JournalEntry> entries;
  std::size_t whole_bytes = 0;  // before a line that a kill cut short
};

// Throws InputError for a damaged line.
JournalContents parse_journal(std::string_view text);

class Journal {
 public:
  // Makes the folder, and holds it against other runs. Throws InputError.
  explicit Journal(const std::filesystem::path& folder);

  // Whether the file starts as a journal does, or is empty.
  static bool is_journal(const std::filesystem::path& file);

  bool is_empty() const;
  // What it holds. New entries then follow these.
  JournalContents resume();
  void start(const Run& head);
  void append(const JournalEntry& entry);

 private:
  void write_line(const std::string& line);
  void cut_to(std::size_t bytes);

  std::filesystem::path path_;
  FileDescriptor file_;
  double synced_us_ = 0;
};

}  // namespace sdpa
