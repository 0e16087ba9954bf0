// What Linux says of this machine and this process. `root` is the folder that holds proc and sys.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace sdpa {

// Empty where the file cannot be read.
std::string first_line(const std::string& path);

// The value in the first line of the form "key: value" or "key value"; empty where there is none.
std::string field(const std::string& path, std::string_view key);

// The integer with which the text begins.
std::optional<std::int64_t> leading_integer(std::string_view text);

// The logical processors on which this process may run.
std::vector<int> usable_cpus();

// Binds the calling thread. A refusal is harmless: the scheduler then places it.
void stay_on(int cpu);
// Moves it there, and leaves it free to move on.
void move_to(int cpu);

// The physical cores behind `cpus`, or fewer where a cgroup grants less time than that.
int usable_cores(const std::vector<int>& cpus, const std::string& root = "/");

// The size of all data caches that serve `cpus`, each counted once.
std::int64_t cache_bytes(const std::vector<int>& cpus, const std::string& root = "/");

// Since the machine started: the time that `cpus` spent on any process, or lost to another guest.
double busy_seconds(const std::vector<int>& cpus, const std::string& root = "/");

// Bytes of host memory that can still be had, within any cgroup's limit.
std::int64_t available_memory(const std::string& root);
inline std::size_t available_host_memory() { return available_memory("/"); }

// Of this process, by the paths that the loader was led to.
std::vector<std::filesystem::path> loaded_libraries();

}  // namespace sdpa
