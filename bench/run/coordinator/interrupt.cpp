#include "bench/run/coordinator/interrupt.h"

#include <array>
#include <atomic>
#include <csignal>
#include <cstdint>
#include <ctime>

namespace sdpa {
namespace {

constexpr std::array kSignals{SIGINT, SIGTERM, SIGHUP};
// `timeout` and Slurm send one signal twice. A person who does so has waited longer.
constexpr std::int64_t kPatienceMs = 1000;

std::atomic<std::int64_t> arrived_ms = 0;
std::array<struct sigaction, kSignals.size()> usual{};

void note_arrival(int signal) {
  timespec now{};
  clock_gettime(CLOCK_MONOTONIC, &now);
  const std::int64_t now_ms = 1000 * now.tv_sec + now.tv_nsec / 1'000'000;
  if (arrived_ms == 0) arrived_ms = now_ms;
  if (signal != SIGINT || now_ms - arrived_ms < kPatienceMs) return;
  std::signal(signal, SIG_DFL);
  std::raise(signal);
}

}  // namespace

void catch_interrupts() {
  struct sigaction action{};
  action.sa_handler = note_arrival;
  action.sa_flags = SA_RESTART;
  for (std::size_t i = 0; i < kSignals.size(); ++i) {
    sigaction(kSignals[i], nullptr, &usual[i]);
    const bool under_nohup = kSignals[i] == SIGHUP && usual[i].sa_handler == SIG_IGN;
    if (!under_nohup) sigaction(kSignals[i], &action, nullptr);
  }
}

void release_interrupts() {
  for (std::size_t i = 0; i < kSignals.size(); ++i) sigaction(kSignals[i], &usual[i], nullptr);
}

bool was_interrupted() { return arrived_ms != 0; }

void stop_if_interrupted() {
  if (was_interrupted()) throw Interrupted();
}

}  // namespace sdpa
