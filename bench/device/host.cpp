#include "bench/device/host.h"

#include <fmt/core.h>
#include <link.h>
#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <charconv>
#include <fstream>
#include <limits>
#include <set>
#include <sstream>
#include <system_error>

namespace sdpa {
namespace {

std::optional<std::int64_t> integer_in(const std::string& path) {
  return leading_integer(first_line(path));
}

std::string cpu_folder(const std::string& root, int cpu) {
  return fmt::format("{}/sys/devices/system/cpu/cpu{}", root, cpu);
}

// The folders of this process's cgroups for a controller, and of their ancestors, in both versions.
// In a container only some of them exist.
std::vector<std::string> cgroup_folders(const std::string& root, const std::string& controller) {
  std::vector<std::string> folders;
  std::ifstream file(root + "/proc/self/cgroup");
  for (std::string line; std::getline(file, line);) {  // number:controllers:path
    const auto first = line.find(':');
    const auto second = line.find(':', first + 1);
    if (second == std::string::npos) continue;
    const std::string names = line.substr(first + 1, second - first - 1);
    const bool listed = ("," + names + ",").find("," + controller + ",") != std::string::npos;
    if (!names.empty() && !listed) continue;
    std::string path = line.substr(second + 1) + "/";
    for (auto slash = path.rfind('/'); slash != std::string::npos; slash = path.rfind('/')) {
      path.resize(slash);
      folders.push_back(fmt::format("{}/sys/fs/cgroup/{}{}/", root, names, path));
    }
  }
  return folders;
}

// The processors' worth of time that a cgroup grants, rounded up.
std::optional<std::int64_t> cpu_quota(const std::string& folder) {
  const std::string both = first_line(folder + "cpu.max");
  const bool unified = !both.empty();
  const auto quota = unified ? leading_integer(both) : integer_in(folder + "cpu.cfs_quota_us");
  const auto period = unified ? leading_integer(both.substr(both.find(' ') + 1))
                              : integer_in(folder + "cpu.cfs_period_us");
  if (quota.value_or(0) <= 0 || period.value_or(0) <= 0) return std::nullopt;
  return (*quota + *period - 1) / *period;
}

// A cgroup's usage includes cached files, which the kernel drops on demand.
std::optional<std::int64_t> memory_left(const std::string& folder) {
  const bool unified = !first_line(folder + "memory.max").empty();
  const auto limit = integer_in(folder + (unified ? "memory.max" : "memory.limit_in_bytes"));
  auto used = integer_in(folder + (unified ? "memory.current" : "memory.usage_in_bytes"));
  if (!limit || !used) return std::nullopt;
  for (const std::string key : {"inactive_file", "active_file"}) {
    *used -=
        leading_integer(field(folder + "memory.stat", unified ? key : "total_" + key)).value_or(0);
  }
  return std::max<std::int64_t>(0, *limit - std::max<std::int64_t>(0, *used));
}

}  // namespace

std::string first_line(const std::string& path) {
  std::ifstream file(path);
  std::string line;
  std::getline(file, line);
  return line;
}

std::string field(const std::string& path, std::string_view key) {
  std::ifstream file(path);
  for (std::string line; std::getline(file, line);) {
    if (!line.starts_with(key)) continue;
    const auto colon = line.find(':');
    const auto next = line.find_first_not_of(" \t", key.size());
    if (colon != std::string::npos ? next != colon : next == key.size()) continue;  // a longer key
    const auto value = line.find_first_not_of(": \t", key.size());
    return value == std::string::npos ? "" : line.substr(value);
  }
  return "";
}

std::optional<std::int64_t> leading_integer(std::string_view text) {
  std::int64_t value = 0;
  const auto result = std::from_chars(text.data(), text.data() + text.size(), value);
  return result.ec == std::errc() ? std::optional(value) : std::nullopt;
}

std::vector<int> usable_cpus() {
  std::vector<cpu_set_t> sets(8);  // Linux allows 8192 processors
  const std::size_t size = sets.size() * sizeof(cpu_set_t);
  if (sched_getaffinity(0, size, sets.data()) != 0) {
    throw std::system_error(errno, std::generic_category(), "sched_getaffinity");
  }
  std::vector<int> cpus;
  for (std::size_t cpu = 0; cpu < 8 * size; ++cpu) {
    if (CPU_ISSET_S(cpu, size, sets.data())) cpus.push_back(static_cast<int>(cpu));
  }
  return cpus;
}

void stay_on(int cpu) {
  cpu_set_t only;
  CPU_ZERO(&only);
  CPU_SET(cpu, &only);
  sched_setaffinity(0, sizeof only, &only);
}

void move_to(int cpu) {
  cpu_set_t usable;
  if (sched_getaffinity(0, sizeof usable, &usable) != 0 || !CPU_ISSET(cpu, &usable)) return;
  stay_on(cpu);
  sched_setaffinity(0, sizeof usable, &usable);
}

int usable_cores(const std::vector<int>& cpus, const std::string& root) {
  std::set<std::int64_t> cores;  // each by its first logical processor
  for (const int cpu : cpus) {
    cores.insert(
        integer_in(cpu_folder(root, cpu) + "/topology/thread_siblings_list").value_or(cpu));
  }
  std::int64_t count = std::ssize(cores);
  for (const std::string& folder : cgroup_folders(root, "cpu")) {
    count = std::min(count, cpu_quota(folder).value_or(count));
  }
  return static_cast<int>(count);
}

std::int64_t cache_bytes(const std::vector<int>& cpus, const std::string& root) {
  std::set<std::string> seen;
  std::int64_t total = 0;
  for (const int cpu : cpus) {
    for (int index = 0;; ++index) {
      const std::string folder = fmt::format("{}/cache/index{}/", cpu_folder(root, cpu), index);
      const auto kibibytes = integer_in(folder + "size");
      if (!kibibytes) break;
      if (first_line(folder + "type") == "Instruction") continue;
      const auto name = first_line(folder + "level") + " " + first_line(folder + "shared_cpu_list");
      if (seen.insert(name).second) total += *kibibytes * 1024;
    }
  }
  return total;
}

double busy_seconds(const std::vector<int>& cpus, const std::string& root) {
  std::ifstream file(root + "proc/stat");
  double ticks = 0;
  for (std::string line; std::getline(file, line) && line.starts_with("cpu");) {
    const auto cpu =
        line[3] == ' ' ? std::nullopt : leading_integer(std::string_view(line).substr(3));
    if (!cpu || std::ranges::count(cpus, *cpu) == 0) continue;
    std::istringstream fields(line.substr(line.find(' ')));
    double user = 0, nice = 0, system = 0, idle = 0, waiting = 0, hard = 0, soft = 0, stolen = 0;
    fields >> user >> nice >> system >> idle >> waiting >> hard >> soft >> stolen;
    ticks += user + nice + system + stolen;
  }
  return ticks / sysconf(_SC_CLK_TCK);
}

std::int64_t available_memory(const std::string& root) {
  const auto kibibytes = leading_integer(field(root + "/proc/meminfo", "MemAvailable"));
  std::int64_t bytes = kibibytes ? *kibibytes * 1024 : std::numeric_limits<std::int64_t>::max();
  for (const std::string& folder : cgroup_folders(root, "memory")) {
    bytes = std::min(bytes, memory_left(folder).value_or(bytes));
  }
  return bytes;
}

std::vector<std::filesystem::path> loaded_libraries() {
  std::vector<std::filesystem::path> paths;
  const auto collect = [](dl_phdr_info* library, std::size_t, void* into) {
    static_cast<decltype(paths)*>(into)->emplace_back(library->dlpi_name);
    return 0;
  };
  dl_iterate_phdr(collect, &paths);
  return paths;
}

}  // namespace sdpa
