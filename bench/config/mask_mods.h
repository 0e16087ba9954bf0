// Has the user's Python evaluate each mask_mod of a plan, and keeps the values for the run.
#pragma once

#include <array>
#include <filesystem>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <utility>

#include "bench/base/temporary_file.h"
#include "bench/config/node.h"
#include "bench/problem/case.h"

namespace sdpa {

inline constexpr std::int64_t kMaxMaskElements = std::int64_t{1} << 34;

// A value FILE.py:NAME of `mask`, with the path made absolute from `folder`. Throws InputError.
std::string find_mask_mod(const Node& value, const std::filesystem::path& folder, bool is_allowed);

class MaskMods {
 public:
  // Empty: the interpreter on PATH.
  explicit MaskMods(std::string python) : python_(std::move(python)) {}

  // Python takes seconds to start, so all the cases that were expected are evaluated together.
  void expect(const Case& c);
  // These two throw InputError.
  void evaluate_expected();
  // Gives a case with a mask_mod its mask's shape and values.
  void attach(Case& c);

 private:
  // The function, and the batch, heads, seq_q and seq_kv.
  using Question = std::pair<std::string, std::array<std::int64_t, 4>>;
  struct Answer {
    MaskMod mask_mod;
    std::array<std::int64_t, 4> shape{};
  };

  std::string python_;
  std::optional<TemporaryFile> values_;
  std::set<Question> expected_;
  std::map<Question, Answer> answers_;
};

}  // namespace sdpa
