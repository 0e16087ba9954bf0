#include "bench/config/expectation.h"

#include <fmt/format.h>
#include <re2/re2.h>

#include <algorithm>
#include <array>

#include "bench/base/values.h"
#include "bench/config/backends.h"

namespace sdpa {

IdFilter compile_filter(const std::string& pattern) {
  const auto compiled = std::make_shared<RE2>(pattern, RE2::Quiet);
  if (!compiled->ok()) {
    throw InputError(fmt::format("not a regular expression: {}", compiled->error()));
  }
  return [compiled](const std::string& id) { return RE2::PartialMatch(id, *compiled); };
}

std::vector<Expectation> read_expectations(const Node& list,
                                           const std::vector<std::string>& sweeps) {
  constexpr std::array<std::string_view, 4> kKeys{"backend", "filter", "status", "reason"};
  std::vector<Expectation> expectations;
  for (const Node& entry : list.one_or_more()) {
    Expectation expectation{.sweeps = sweeps};
    for (const Node& part : entry.entries(kKeys)) {
      if (part.key == "backend") expectation.backend = part.scalar();
      if (part.key == "filter") expectation.filter = part.read(compile_filter);
      if (part.key == "status") {
        expectation.status = part.read([](auto& text) { return parse_name(text, kStatusNames); });
      }
    }
    if (expectation.backend.empty() && !expectation.filter && !expectation.status) {
      entry.fail("needs a backend, a filter or a status");
    }
    expectations.push_back(std::move(expectation));
  }
  return expectations;
}

bool is_expected(const std::vector<Expectation>& expectations, const Result& result) {
  return is_fault(result.status) && std::ranges::any_of(expectations, [&](const Expectation& e) {
           const auto is_own = [&](const Membership& m) {
             return std::ranges::count(e.sweeps, m.sweep) > 0;
           };
           return std::ranges::any_of(result.sweeps, is_own) &&
                  (e.backend.empty() || e.backend == result.backend ||
                   usual_backend_name(e.backend) == result.backend) &&
                  (!e.filter || e.filter(result.id)) && (!e.status || e.status == result.status);
         });
}

}  // namespace sdpa
