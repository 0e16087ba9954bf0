// Which backends did not run which cases, and why, in few groups however many cases there are.
#include <cctype>
#include <tuple>

#include "bench/analysis/analysis.h"
#include "bench/analysis/shortfalls.h"

namespace sdpa {
namespace {

// Those in words such as "fp16" stay.
std::string without_numbers(const std::string& reason) {
  std::string kind;
  bool in_word = false;
  for (const unsigned char letter : reason) {
    in_word = std::isalpha(letter) || letter == '_' || (in_word && std::isdigit(letter));
    if (in_word || !(std::isdigit(letter) || letter == '.')) kind += static_cast<char>(letter);
  }
  return kind;
}

}  // namespace

std::vector<Refusal> refusals_of(const Analysis& analysis, const Sweep& sweep) {
  std::vector<Refusal> by_backend;
  std::map<std::tuple<std::size_t, Status, std::string>, std::size_t> places;
  for (std::size_t i = 0; i < sweep.cases.size(); ++i) {
    for (const Entry& entry : analysis.cases[sweep.cases[i].index].entries) {
      const Result& result = *entry.result;
      if (was_run(result)) continue;
      const auto [place, is_new] = places.try_emplace(
          {entry.backend, result.status, without_numbers(result.reason)}, by_backend.size());
      if (is_new) by_backend.push_back({result.status, result.reason, {entry.backend}});
      Refusal& refusal = by_backend[place->second];
      refusal.cases.push_back(i);
      refusal.is_example |= refusal.reason != result.reason;
    }
  }
  std::vector<Refusal> refusals;
  std::map<std::tuple<std::vector<std::size_t>, Status, std::string>, std::size_t> shared;
  for (const Refusal& own : by_backend) {
    const auto [place, is_new] =
        shared.try_emplace({own.cases, own.status, without_numbers(own.reason)}, refusals.size());
    Refusal& refusal = is_new ? refusals.emplace_back(own) : refusals[place->second];
    if (!is_new) refusal.backends.push_back(own.backends.front());
    refusal.is_example |= own.is_example || own.reason != refusal.reason;
  }
  return refusals;
}

}  // namespace sdpa
