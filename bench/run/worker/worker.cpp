// A worker's main loop: it carries out the coordinator's requests until the socket closes.
#include <fcntl.h>
#include <malloc.h>

#include <utility>

#include "bench/base/errors.h"
#include "bench/device/cpu/read_loop.h"
#include "bench/device/driver.h"
#include "bench/device/host.h"
#include "bench/device/open.h"
#include "bench/run/worker/backend.h"
#include "bench/run/worker/libraries.h"
#include "bench/run/worker/trial.h"

namespace sdpa {
namespace {

constexpr int kMostReusedBytes = 32 << 20;

// The ABI has no status for a failure to start, so a plugin tells its kind by these notes.
void take_opening_notes(Reply& reply) {
  Facts notes = take_notes();
  if (notes.erase("wrong_device") > 0) reply.open_failure = OpenFailure::wrong_device;
  if (notes.erase("load_error") > 0) reply.open_failure = OpenFailure::load_error;
  if (notes.erase("start_fault") > 0) reply.status = Status::crashed;
  reply.facts.merge(notes);
}

// What a backend said, as it started, to try if it fails. It leads, since reasons get cut short.
void add_hint(const std::string& hint, Reply& reply) {
  if (hint.empty() || !is_fault(reply.status)) return;
  reply.reason.insert(0, hint + " ");
}

class Worker {
 public:
  explicit Worker(SdpaBackendEntry entry) : entry_(entry) {}

  void serve() {
    while (true) {
      if (const auto line = context_.channel.take_line()) {
        context_.channel.send(encode(answer(decode_request(*line))));
      } else if (!context_.channel.receive()) {
        return;
      }
    }
  }

 private:
  void open(const Setup& setup, Reply& reply) {
    context_.setup = setup;
    // Fresh pages would cost more than small cases do. A timed backend keeps the usual allocator.
    if (!setup.mode.timed) {
      mallopt(M_MMAP_THRESHOLD, kMostReusedBytes);
      mallopt(M_TRIM_THRESHOLD, 8 * kMostReusedBytes);
    }
    const DLDevice id = parse_device(setup.device);
    try {
      context_.device =
          open_device(id, {setup.measure, setup.mode.profile, setup.mode.trace, setup.libraries});
    } catch (const std::runtime_error& error) {
      reply.open_failure =
          dynamic_cast<const NoGpu*>(&error) ? OpenFailure::no_gpu : OpenFailure::no_device;
      throw std::runtime_error(error.what());
    }
    if (!entry_) {
      reply.facts = context_.device->describe();
      reply.facts.merge(context_.device->load_libraries());
      return;
    }
    const SdpaBackend& backend = context_.backend =
        load_backend(entry_, id, setup.measure.threads, setup.options);
    reply.facts = context_.device->load_libraries();
    if (backend.description) reply.description = backend.description;
    if (!backend.own_device) return;
    // The host cannot empty the caches of a device that it does not know.
    context_.host_clock = open_device({kDLCPU, 0}, {{.load = setup.measure.load}});
    reply.has_own_device = true;
    reply.facts["own_device"] = backend.own_device;
  }

  double time_read_loop_us(const Request& request) {
    if (request.cpu) move_to(*request.cpu);
    if (!read_loop_) {
      const Case& c = request.problem.value();
      // Where heads lie side by side, a page is best read whole.
      const bool is_interleaved =
          c.page_size == 1 || c.layout == Layout::bshd || c.layout == Layout::strided;
      const std::int64_t piece_bytes = (is_interleaved ? c.kv_heads : 1) * c.page_size *
                                       (c.head_dim + c.head_dim_v) / 2 * size_of(kv_dtype_of(c)) /
                                       values_per_element(kv_dtype_of(c));
      read_loop_.emplace(*context_.device, context_.setup.measure, request.bytes, piece_bytes);
    }
    return read_loop_->time_us();
  }

  Effort effort_for(const Request& peaks) const {
    const Mode& mode = context_.setup.mode;
    if (peaks.untimed) return Effort::least;
    return mode.quick || !mode.timed ? Effort::quick : Effort::full;
  }

  void carry_out(const Request& request, Reply& reply) {
    switch (request.operation) {
      case Operation::open:
        return open(request.setup.value(), reply);
      case Operation::peaks:
        reply.peaks = context_.device->measure_peaks(effort_for(request));
        return;
      case Operation::calibrate:
        reply.call_s = context_.device->calibrate(request.cpu) / 1e6;
        return;
      case Operation::read_loop:
        reply.call_s = time_read_loop_us(request) / 1e6;
        return;
      case Operation::accept:
        take_notes();
        trial_.emplace(context_, request);
        return;
      case Operation::begin:
        reply.call_s = trial_.value().begin(request);
        return;
      case Operation::round:
        if (request.cpu) move_to(*request.cpu);
        reply.round = trial_.value().time_round();
        return;
      case Operation::finish:
        return trial_.value().finish();
      case Operation::drop:
        return read_loop_.reset();
    }
  }

  // Turns what is thrown into the reply's status. The first failure stands.
  template <class Work>
  void attempt(Reply& reply, Work work) {
    const auto fail = [&](Status status, const std::string& reason, bool needs_restart) {
      reply.needs_restart |= needs_restart;
      if (reply.status != Status::ok) return;
      reply.status = status;
      reply.reason = reason;
    };
    try {
      work();
    } catch (const Wrong& error) {
      if (reply.status == Status::ok) reply.likely_cause = error.cause;
      fail(Status::wrong, error.reason(), false);
    } catch (const Unsupported& error) {
      fail(Status::unsupported, error.what(), false);
    } catch (const OutOfMemory& error) {
      fail(Status::out_of_memory, error.what(), false);
    } catch (const std::bad_alloc&) {
      fail(Status::out_of_memory, "host memory ran out", false);
    } catch (const BackendError& error) {
      fail(Status::crashed, error.what(), context_.device->id().device_type != kDLCPU);
    } catch (const InputError& error) {
      reply.bad_input = true;
      fail(Status::crashed, error.what(), true);
    } catch (const std::exception& error) {
      fail(Status::crashed, error.what(), true);
    }
  }

  Reply answer(const Request& request) {
    Reply reply;
    attempt(reply, [&] { carry_out(request, reply); });
    if (request.operation == Operation::open) take_opening_notes(reply);
    if (auto hint = reply.facts.extract("fault_hint")) fault_hint_ = hint.mapped();
    add_hint(fault_hint_, reply);
    const bool ends = request.operation == Operation::finish ||
                      request.operation == Operation::drop || reply.status != Status::ok;
    if (trial_ && (ends || request.operation == Operation::begin)) reply.result = trial_->result();
    // Such a worker is about to be killed, and its backend may not survive a release.
    if (trial_ && ends && !reply.needs_restart) {
      attempt(reply, [&] {
        context_.device->synchronize();
        if (context_.setup.mode.timed) context_.timer().end_case();
        trial_.reset();
      });
    }
    reply.sources = take_sources();
    reply.libraries = libraries_.take_new();
    reply.trace = std::exchange(context_.trace, {});
    return reply;
  }

  SdpaBackendEntry entry_;
  Context context_;
  std::optional<Trial> trial_;
  std::optional<cpu::ReadLoop> read_loop_;
  LoadedLibraries libraries_;
  std::string fault_hint_;
};

}  // namespace
}  // namespace sdpa

// `entry` is null for a worker that only has the device.
extern "C" [[gnu::visibility("default")]] int sdpa_worker_main(SdpaBackendEntry entry) {
  // A backend's own children must not keep the socket open after the worker has died.
  fcntl(sdpa::kSocketFile, F_SETFD, FD_CLOEXEC);
  fcntl(sdpa::kReferenceFile, F_SETFD, FD_CLOEXEC);
  std::setvbuf(stdout, nullptr, _IONBF, 0);  // so that a crash loses none of what was printed
  try {
    sdpa::Worker(entry).serve();
    return 0;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}
