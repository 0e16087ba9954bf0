#include "bench/base/parallel.h"

#include <sched.h>

#include <algorithm>
#include <future>
#include <vector>

namespace sdpa {
namespace {

int allowed_cpus() {
  cpu_set_t cores;
  return sched_getaffinity(0, sizeof cores, &cores) == 0 ? CPU_COUNT(&cores) : 1;
}

}  // namespace

void parallel_for(std::int64_t count, double cost,
                  const std::function<void(std::int64_t, std::int64_t)>& body) {
  constexpr double kWorthAThreadNs = 5e5;
  thread_local bool nested = false;
  auto parts = std::min(count, static_cast<std::int64_t>(count * cost / kWorthAThreadNs));
  if (parts > 1) parts = std::min<std::int64_t>(parts, allowed_cpus());
  if (parts <= 1 || nested) return body(0, count);

  std::vector<std::future<void>> running;
  running.reserve(parts);
  for (std::int64_t part = 0; part < parts; ++part) {
    running.push_back(std::async(std::launch::async, [&, part] {
      nested = true;
      body(count * part / parts, count * (part + 1) / parts);
    }));
  }
  for (auto& part : running) part.get();
}

}  // namespace sdpa
