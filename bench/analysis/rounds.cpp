#include "bench/analysis/rounds.h"

#include <algorithm>
#include <cmath>

namespace sdpa {

Sessions log_rounds(const Timing& time) {
  std::map<int, std::vector<double>> groups;
  for (std::size_t i = 0; i < time.rounds_us.size(); ++i) {
    const int session = time.sessions.size() == time.rounds_us.size() ? time.sessions[i] : 0;
    groups[session].push_back(std::log(time.rounds_us[i]));
  }
  Sessions sessions;
  for (auto& [number, group] : groups) sessions.push_back(std::move(group));
  return sessions;
}

Sessions log_ratios(const Timing& a, const Timing& b) {
  Sessions ratios = log_rounds(a);
  const Sessions others = log_rounds(b);
  ratios.resize(std::min(ratios.size(), others.size()));
  for (std::size_t session = 0; session < ratios.size(); ++session) {
    std::vector<double>& logs = ratios[session];
    // A backend that has spent its budget sits out the rest of a session.
    logs.resize(std::min(logs.size(), others[session].size()));
    for (std::size_t i = 0; i < logs.size(); ++i) logs[i] -= others[session][i];
  }
  return ratios;
}

std::vector<double> pooled(const Sessions& sessions) {
  std::vector<double> values;
  for (const auto& session : sessions) values.insert(values.end(), session.begin(), session.end());
  return values;
}

}  // namespace sdpa
