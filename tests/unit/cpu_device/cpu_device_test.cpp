#include <gtest/gtest.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstring>
#include <filesystem>
#include <fstream>
#include <thread>

#include "bench/base/errors.h"
#include "bench/device/cpu/threads.h"
#include "bench/device/device.h"
#include "bench/device/host.h"
#include "bench/device/open.h"

namespace sdpa {
namespace {

void nothing_between(bool /*after_call*/, bool /*before_call*/) {}

constexpr DLDevice kCpu{kDLCPU, 0};

// Writes to pages that the process did not have, and gives them back.
void touch_new_memory(std::size_t bytes) {
  void* memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  madvise(memory, bytes, MADV_NOHUGEPAGE);
  std::memset(memory, 1, bytes);
  munmap(memory, bytes);
}

TEST(Devices, AreNamedStrictly) {
  EXPECT_EQ(name_of(parse_device("cuda")), "cuda:0");
  EXPECT_EQ(name_of(parse_device("cuda:12")), "cuda:12");
  for (const char* bad : {"", "gpu", "cpu:0", "cuda:", "cuda:-1", "cuda:1x", "cuda:99999999999"}) {
    EXPECT_THROW(parse_device(bad), InputError) << bad;
  }
}

TEST(Devices, RefuseWhatTheyCannotMeasure) {
  EXPECT_EQ(resolve({}, kCpu).cache, Cache::warm);
  EXPECT_THROW(resolve({.timer = Timer::cupti}, kCpu), InputError);
  EXPECT_THROW(resolve({.launch = Launch::graph}, kCpu), InputError);
  EXPECT_THROW(resolve({.metrics = {"dram__bytes.sum"}}, kCpu), InputError);
  EXPECT_THROW(resolve({.timer = Timer::steady}, {kDLCUDA, 0}), InputError);
}

TEST(Cpu, TimesALongCallOnceAndWhole) {
  int calls = 0;
  const Call sleep = [&] { ++calls, std::this_thread::sleep_for(std::chrono::milliseconds(20)); };
  const Round round = open_device(kCpu, {})->time_round(sleep, 20e-3, nothing_between);
  EXPECT_EQ(calls, 1);
  EXPECT_EQ(round.calls, 1);
  EXPECT_GE(round.median_us, 20e3);
}

TEST(Cpu, SaysWhereARoundRanIfItHadAChoice) {
  const std::vector<int> cpus = usable_cpus();
  const auto with_threads = [](int threads) {
    return open_device(kCpu, {.measure = {.threads = threads}});
  };
  EXPECT_EQ(with_threads(std::ssize(cpus))->time_round([] {}, 1, nothing_between).cpu,
            std::nullopt);
  if (cpus.size() < 2) GTEST_SKIP() << "only one processor is usable";
  const auto device = with_threads(1);
  for (const int cpu : {cpus.front(), cpus.back()}) {
    const std::jthread pinned(
        [&] { EXPECT_EQ(device->time_round([=] { stay_on(cpu); }, 1, nothing_between).cpu, cpu); });
  }
  EXPECT_GT(device->calibrate(cpus.back()), 0);
}

TEST(Cpu, SeesMemoryThatWasFreedAgain) {
  const auto device = open_device(kCpu, {});
  EXPECT_THROW(device->allocate(std::size_t{1} << 50), OutOfMemory);
  touch_new_memory(64 << 20);
  device->start_memory_watch();
  touch_new_memory(16 << 20);
  const auto peak = device->peak_extra_memory();
  if (!peak) GTEST_SKIP() << "this kernel cannot reset a process's peak";
  EXPECT_NEAR(*peak, 16 << 20, 4 << 20);
}

TEST(Cpu, CountsOnEveryThreadOrSaysWhyNot) {
  const Counters counters =
      open_device(kCpu, {.measure = {.metrics = {"page-faults"}}})
          ->count([] { std::thread(touch_new_memory, 1000 * getpagesize()).join(); }, DType::fp32);
  EXPECT_EQ(counters.scalar_flops.has_value(), counters.unavailable.empty());
  if (counters.metrics.empty()) GTEST_SKIP() << counters.refused_metrics.at("page-faults");
  EXPECT_NEAR(counters.metrics.at("page-faults"), 1200, 200);
}

class Host : public testing::Test {
 protected:
  ~Host() override { std::filesystem::remove_all(root_); }

  void write(const std::string& path, const std::string& text) {
    std::filesystem::create_directories(std::filesystem::path(root_ + path).parent_path());
    std::ofstream(root_ + path) << text << "\n";
  }

  const std::string root_ = testing::TempDir() + "host" + std::to_string(getpid());
};

TEST_F(Host, CountsSharedCoresAndCachesOnce) {
  for (int cpu = 0; cpu < 4; ++cpu) {
    const std::string folder = "/sys/devices/system/cpu/cpu" + std::to_string(cpu);
    const std::string siblings = cpu % 2 == 0 ? "0,2" : "1,3";
    write(folder + "/topology/thread_siblings_list", siblings);
    for (const std::string index : {"0", "1", "2"}) {
      const std::string cache = (folder + "/cache/index").append(index);
      write(cache + "/type", index == "1" ? "Instruction" : "Data");
      write(cache + "/level", index);
      write(cache + "/size", index == "2" ? "1024K" : "32K");
      write(cache + "/shared_cpu_list", index == "2" ? "0-3" : siblings);
    }
  }
  EXPECT_EQ(usable_cores({0, 1, 2, 3}, root_), 2);
  EXPECT_EQ(cache_bytes({0, 1, 2, 3}, root_), (1024 + 2 * 32) * 1024);
}

TEST_F(Host, KeepsToTheLimitsOfAParentCgroup) {
  write("/proc/meminfo", "MemAvailable:   8000 kB");
  write("/proc/self/cgroup", "0::/job/step");
  write("/sys/fs/cgroup/job/step/cpu.max", "max 100000");
  EXPECT_EQ(available_memory(root_), 8000 * 1024);
  write("/sys/fs/cgroup/job/cpu.max", "150000 100000");
  write("/sys/fs/cgroup/job/memory.max", "5000");
  write("/sys/fs/cgroup/job/memory.current", "4000");
  write("/sys/fs/cgroup/job/memory.stat", "inactive_file 700\nactive_file 50");
  EXPECT_EQ(usable_cores({0, 1, 2, 3}, root_), 2);
  EXPECT_EQ(available_memory(root_), 1750);
}

}  // namespace
}  // namespace sdpa
