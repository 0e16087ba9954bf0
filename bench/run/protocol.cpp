#include "bench/run/protocol.h"

#include <sys/socket.h>

#include <array>
#include <cerrno>

#include "bench/results/fields.h"
#include "bench/results/format.h"

namespace sdpa {
namespace {

constexpr auto kOperationNames =
    std::to_array<Named<Operation>>({{Operation::open, "open"},
                                     {Operation::peaks, "peaks"},
                                     {Operation::calibrate, "calibrate"},
                                     {Operation::read_loop, "read_loop"},
                                     {Operation::accept, "accept"},
                                     {Operation::begin, "begin"},
                                     {Operation::round, "round"},
                                     {Operation::finish, "finish"},
                                     {Operation::drop, "drop"}});
constexpr auto kOpenFailureNames =
    std::to_array<Named<OpenFailure>>({{OpenFailure::other, "other"},
                                       {OpenFailure::no_gpu, "no_gpu"},
                                       {OpenFailure::no_device, "no_device"},
                                       {OpenFailure::load_error, "load_error"},
                                       {OpenFailure::wrong_device, "wrong_device"}});
constexpr std::size_t kLongestLine = 256 << 20;

void fields(auto io, Is<Setup> auto& setup) {
  io("device", setup.device);
  io("measure", setup.measure);
  io("timed", setup.mode.timed);
  io("quick", setup.mode.quick);
  io("profile", setup.mode.profile);
  io("trace", setup.mode.trace);
  io("backend", setup.backend);
  io("options", setup.options);
  io("libraries", setup.libraries);
}

void fields(auto io, Is<Step> auto& step) {
  io("name", step.name);
  io("limit_s", step.limit_s);
}

void fields(auto io, Is<Round> auto& round) {
  io("voided", round.voided);
  io("timer", round.timer);
  io("median_us", round.median_us);
  io("span_us", round.span_us);
  io("host_us", round.host_us);
  io("calls", round.calls);
  io("clock_mhz", round.clock_mhz);
  io("energy_j", round.energy_j);
  io("cpu", round.cpu);
  io("kernels", round.kernels);
  io("cautions", round.cautions);
  io("trace", round.trace);
}

}  // namespace

SDPA_JSON_FROM_FIELDS(Setup)
SDPA_JSON_FROM_FIELDS(Step)
SDPA_JSON_FROM_FIELDS(Round)

namespace {

void fields(auto io, Is<Request> auto& request) {
  io("operation", request.operation, kOperationNames);
  io("setup", request.setup);
  io("bytes", request.bytes);
  io("sample_only", request.sample_only);
  io("form", request.form);
  io("untimed", request.untimed);
  io("tensors", request.tensors);
  io("screen", request.screen);
  io("leaves_screen", request.leaves_screen);
  io("cpu", request.cpu);
}

void fields(auto io, Is<Reply> auto& reply) {
  io("step", reply.step);
  io("status", reply.status, kStatusNames);
  io("reason", reply.reason);
  io("likely_cause", reply.likely_cause);
  io("bad_input", reply.bad_input);
  io("needs_restart", reply.needs_restart);
  io("open_failure", reply.open_failure, kOpenFailureNames);
  io("has_own_device", reply.has_own_device);
  io("facts", reply.facts);
  io("description", reply.description);
  io("peaks", reply.peaks);
  io("round", reply.round);
  io("call_s", reply.call_s);
  io("result", reply.result);
  io("trace", reply.trace);
  io("sources", reply.sources);
  io("libraries", reply.libraries);
}

// Whatever is wrong with a message, it is not the user's input.
template <class Read>
auto decode(const std::string& line, Read read) {
  try {
    return read(parse_json(line));
  } catch (const std::exception& error) {
    throw std::runtime_error(std::string("a message is damaged: ") + error.what());
  }
}

}  // namespace

std::string encode(const Request& request) {
  Json json;
  fields(Writer{json}, request);
  if (request.problem) {
    json["case"] = case_to_json(*request.problem);
    json["mask_file"] = request.problem->mask_mod.file;
    json["mask_offset"] = request.problem->mask_mod.offset;
  }
  return to_text(json);
}

std::string encode(const Reply& reply) {
  Json json;
  fields(Writer{json}, reply);
  return to_text(json);
}

Request decode_request(const std::string& line) {
  return decode(line, [](const Json& json) {
    Request request;
    fields(Reader{json}, request);
    if (!json.contains("case")) return request;
    MaskMod& mask_mod = request.problem.emplace(case_from_json(json["case"])).mask_mod;
    mask_mod.file = json.value("mask_file", "");
    mask_mod.offset = json.value("mask_offset", std::int64_t{0});
    return request;
  });
}

Reply decode_reply(const std::string& line) {
  return decode(line, [](const Json& json) {
    Reply reply;
    fields(Reader{json}, reply);
    return reply;
  });
}

bool Channel::send(const std::string& line) const {
  const std::string bytes = line + '\n';
  for (std::size_t done = 0; done < bytes.size();) {
    const ssize_t sent = ::send(file_, bytes.data() + done, bytes.size() - done, MSG_NOSIGNAL);
    if (sent < 0 && errno != EINTR) return false;
    if (sent > 0) done += sent;
  }
  return true;
}

std::optional<std::string> Channel::take_line() {
  const std::size_t end = arrived_.find('\n');
  if (end == std::string::npos) return std::nullopt;
  std::string line = arrived_.substr(0, end);
  arrived_.erase(0, end + 1);
  return line;
}

bool Channel::receive() {
  std::array<char, 1 << 16> bytes;
  const ssize_t count = recv(file_, bytes.data(), bytes.size(), 0);
  if (count > 0) arrived_.append(bytes.data(), count);
  return (count > 0 || (count < 0 && errno == EINTR)) && arrived_.size() < kLongestLine;
}

}  // namespace sdpa
