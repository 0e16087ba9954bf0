// What the coordinator and a worker say to each other: lines of JSON over one socket. A request is
// answered by any number of replies that announce a step, then by one that does not.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "bench/device/device.h"
#include "bench/results/run.h"

namespace sdpa {

inline constexpr int kSocketFile = 3;
inline constexpr int kReferenceFile = 4;

enum class Operation : std::uint8_t {
  open,       // the device, and the backend if there is one
  peaks,      // of the device
  calibrate,  // the fixed workload
  read_loop,  // one round of the loop that only reads a case's bytes, which is kept until `drop`
  accept,     // take a case, or refuse it before any memory is spent
  begin,      // prepare, verify and warm up
  round,
  finish,  // count, verify again and release
  drop     // release
};

struct Setup {
  std::string device;
  Measure measure;
  Mode mode;
  std::string backend;  // its name; empty for a worker that only has the device
  Facts options;
  std::string libraries;  // a worker may be any interpreter, and so cannot find them itself
};

struct Request {
  Operation operation = Operation::open;
  std::optional<Setup> setup;   // open
  std::optional<Case> problem;  // accept, read_loop
  bool sample_only = false;     // accept: only the sample is checked, as in a later session
  bool untimed = false;         // accept: only verified, even in a timed run; peaks: rough ones do
  std::string tensors;          // accept: the file in which to save them
  std::string screen;           // begin: the backend whose outputs are in the cache, if any
  bool leaves_screen = false;   // begin: this one's take their place, once they are verified
  std::optional<int> cpu;       // round and read_loop: where to start it; calibrate
  std::uint64_t bytes = 0;      // read_loop
  std::string form;             // accept: the note `form` for which `sample_only` holds
};

// A stretch of work, which the coordinator holds to a deadline.
struct Step {
  std::string name;
  double limit_s = 0;     // 0: the harness's own work, which is not charged to the backend
  bool is_timed = false;  // the coordinator keeps still meanwhile
};

// Why a worker did not open, where that changes what becomes of the run.
enum class OpenFailure : std::uint8_t {
  other,
  no_gpu,        // the device did not open, because there is none
  no_device,     // the device did not open, for another reason
  load_error,    // the backend's file is no plugin, or an option's value is bad
  wrong_device,  // the backend is not made for this device
};

struct Reply {
  std::optional<Step> step;
  Status status = Status::ok;
  std::string reason;
  std::string likely_cause;
  bool bad_input = false;      // the user is at fault, not the backend
  bool needs_restart = false;  // the worker must not be used again
  OpenFailure open_failure = OpenFailure::other;

  Facts facts;  // open: of the device, or the backend's notes
  std::string description;
  bool has_own_device = false;  // open
  std::optional<Peaks> peaks;
  std::optional<Round> round;
  double call_s = 0;             // begin: one warm call; calibrate and read_loop: the workload
  std::optional<Result> result;  // begin and finish: what is known so far
  std::vector<Span> trace;
  std::vector<std::string> sources;    // files of code loaded since the last reply
  std::vector<std::string> libraries;  // the same, by the paths that the loader was led to
};

std::string encode(const Request& request);
std::string encode(const Reply& reply);
// These throw std::runtime_error.
Request decode_request(const std::string& line);
Reply decode_reply(const std::string& line);

// One end of the socket.
class Channel {
 public:
  explicit Channel(int file = -1) : file_(file) {}

  // False where the other end is gone.
  bool send(const std::string& line) const;
  // A line that has already arrived.
  std::optional<std::string> take_line();
  // Waits for more bytes. False where the other end is gone.
  bool receive();

  int file() const { return file_; }

 private:
  int file_;
  std::string arrived_;
};

}  // namespace sdpa
