#include "bench/run/coordinator/screens.h"

#include <algorithm>
#include <filesystem>

#include "bench/base/files.h"
#include "bench/device/builtin_backends.h"
#include "bench/device/open.h"
#include "bench/verify/cache.h"

namespace sdpa {

// The fastest that take nearly every case come first. A GPU's host serves where its own cannot.
Screens::Screens(const Setup& setup, const std::vector<std::string>& command, int references)
    : references_(references) {
  const auto add = [&](const std::string& device, const char* name) {
    const auto file = builtin_backend_file(library_folder(), device != "cpu", name);
    if (!std::filesystem::exists(file)) return;
    const Measure measure{.timer = device == "cpu" ? Timer::steady : Timer::events,
                          .cache = Cache::warm,
                          .timeout_s = 5 * std::max(setup.measure.timeout_s, Measure().timeout_s),
                          .seed = setup.measure.seed};
    const Setup own{.device = device,
                    .measure = resolve(measure, parse_device(device)),
                    .mode = {.timed = false, .profile = setup.mode.profile},
                    .backend = name};
    std::vector<std::string> words = command;
    words.push_back(file);
    screens_.push_back({std::string(name) + (device == setup.device ? "" : " on the CPU"),
                        Client(words, own, references)});
  };
  if (setup.device != "cpu") {
    for (const char* name : {"efficient", "math"}) add(setup.device, name);
  }
  for (const char* name : {"flash", "math"}) add("cpu", name);
}

// Also another build of it, or a copy under another name.
bool Screens::is_same_code(const Screen& screen, const BackendInfo& subject) {
  return std::filesystem::path(subject.use).stem() == screen.name ||
         subject.description == screen.description;
}

std::string Screens::provide(const Case& c, const BackendInfo& subject) {
  if (holds_verified() || (held_ && !is_same_code(*held_->screen, subject))) return held_->name;
  held_.reset();
  clear_screens(references_);
  for (Screen& screen : screens_) {
    if (screen.is_broken || is_same_code(screen, subject)) continue;
    if (!screen.description) {
      const Reply opened = screen.client.open();
      screen.description = opened.description;
      screen.is_broken = opened.status != Status::ok;
      if (screen.is_broken || is_same_code(screen, subject)) continue;
    }
    // Its own sample is judged too, so that a faulty screen is passed over.
    Reply reply =
        screen.client.ask({.operation = Operation::accept, .problem = c, .sample_only = true});
    if (reply.status == Status::ok)
      reply = screen.client.ask({.operation = Operation::begin, .leaves_screen = true});
    screen.is_broken = reply.status == Status::crashed || reply.status == Status::timeout;
    if (reply.status != Status::ok) continue;
    screen.client.ask({Operation::drop});
    held_ = {screen.name, &screen};
    return screen.name;
  }
  return "";
}

std::vector<Client*> Screens::clients() {
  std::vector<Client*> clients;
  clients.reserve(screens_.size());
  for (Screen& screen : screens_) clients.push_back(&screen.client);
  return clients;
}

}  // namespace sdpa
