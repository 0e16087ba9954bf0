// The second implementation that every row of a large case is compared with: one of our own
// backends, in a worker that is started when it is first needed.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "bench/run/coordinator/client.h"

namespace sdpa {

class Screens {
 public:
  // `command` starts a worker, and takes a plugin's path. `references` is the file of
  // bench/verify/cache.h.
  Screens(const Setup& setup, const std::vector<std::string>& command, int references);

  void begin_case() { held_.reset(); }

  // Sees to it that the cache holds outputs of the case that owe nothing to the subject's code, and
  // returns whose they are. Empty where none can be had.
  std::string provide(const Case& c, const BackendInfo& subject);
  // Whether a verified backend's outputs are in the cache. They serve for every other.
  bool holds_verified() const { return held_ && !held_->screen; }
  void set_verified(const std::string& backend) { held_ = {backend}; }

  std::vector<Client*> clients();

 private:
  struct Screen {
    std::string name;
    Client client;
    std::optional<std::string> description;  // once it has been opened
    bool is_broken = false;
  };
  struct Held {
    std::string name;
    const Screen* screen = nullptr;
  };

  static bool is_same_code(const Screen& screen, const BackendInfo& subject);

  std::vector<Screen> screens_;
  std::optional<Held> held_;
  int references_;
};

}  // namespace sdpa
