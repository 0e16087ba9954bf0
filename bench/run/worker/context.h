// What lasts as long as a worker does.
#pragma once

#include <sdpa_bench/backend.h>

#include <memory>

#include "bench/device/nvtx.h"
#include "bench/run/protocol.h"

namespace sdpa {

inline constexpr double kPreparationTimeouts = 5;

struct Context {
  Channel channel{kSocketFile};
  Setup setup;
  std::unique_ptr<Device> device;
  std::unique_ptr<Device> host_clock;  // times a backend that has a device of its own
  SdpaBackend backend{};
  std::vector<Span> trace;
  bool starts_slowly = true;  // until a warm-up has shown otherwise

  // Tells the coordinator what comes next, and within how many timeouts it has to end.
  void announce(const std::string& step, double timeouts = 0) const {
    channel.send(encode(Reply{.step = Step{step, timeouts * setup.measure.timeout_s}}));
  }
  Device& timer() const { return host_clock ? *host_clock : *device; }
};

// A part of the work on a case: nested NVTX ranges, and a span of the trace.
class Phase {
 public:
  Phase(Context& context, const std::string& id, const char* name)
      : context_(context),
        name_(name),
        case_range_(id),
        backend_range_(context.setup.backend),
        range_(name) {}
  Phase(const Phase&) = delete;
  Phase& operator=(const Phase&) = delete;
  ~Phase() {
    if (!context_.setup.mode.trace) return;
    context_.trace.push_back(
        {context_.setup.backend, "host", name_, start_us_, now_us() - start_us_});
  }

 private:
  Context& context_;
  const char* name_;
  NvtxRange case_range_;
  NvtxRange backend_range_;
  NvtxRange range_;
  double start_us_ = now_us();
};

}  // namespace sdpa
