// `sdpa-bench backends`: the devices and their backends, and why one is unavailable.
#include <fmt/format.h>

#include <CLI/CLI.hpp>
#include <memory>
#include <span>

#include "bench/cli/flags.h"
#include "bench/config/python.h"
#include "bench/device/host.h"
#include "bench/device/open.h"
#include "bench/report/table.h"
#include "bench/run/coordinator/worker_pool.h"

namespace sdpa {
namespace {

std::vector<BackendInfo> backends_to_list(const BackendArguments& flags) {
  std::vector<NamedBackend> named;
  if (flags.names.empty()) {
    for (const std::string_view name : known_backends())
      named.push_back({{std::string(name), std::string(name)}});
  } else {
    named = read_backend_flags(flags.names);
  }
  apply_option_flags(flags.options, named);
  std::vector<BackendInfo> backends;
  for (const Variant& variant : variants_of(named)) backends.push_back(variant.info);
  return backends;
}

void print_row(const std::string& title, const std::string& text) {
  constexpr std::size_t kNameWidth = 17;
  std::string name = one_line(title) + " ";
  name.resize(std::max(name.size(), kNameWidth), ' ');
  for (const std::string& line : wrap(text, kTerminalWidth - 2 - kNameWidth)) {
    print("  " + std::exchange(name, std::string(kNameWidth, ' ')) + line + "\n");
  }
}

// cuDNN is loaded by its backend alone.
void list_cuda_libraries(const Setup& setup) {
  const WorkerPool pool(setup, {{"cudnn", "cudnn"}}, "");
  const Facts& facts = pool.environment();
  const BackendInfo cudnn = pool.backends().front();
  print(terminal_paragraph(fmt::format("{}: {}, capability {}", setup.device, facts.at("device"),
                                       facts.at("capability")),
                           0));
  print_row("driver", facts.contains("nvml")
                          ? fmt::format("{}; NVML is {}", facts.at("driver"), facts.at("nvml"))
                          : fmt::format("{}, for CUDA {}", facts.at("driver"), facts.at("cuda")));
  print_row("runtime", facts.contains(kNoNativeBackends)
                           ? "does not fit: " + facts.at(kNoNativeBackends)
                           : facts.at("runtime"));
  print_row("CUPTI", facts.at("cupti"));
  print_row("cuDNN", cudnn.notes.contains("cudnn") ? cudnn.notes.at("cudnn")
                                                   : "unavailable: " + cudnn.unavailable);
  print("\n");
}

// As many load at once as the memory allows.
std::vector<BackendInfo> loaded(const Setup& setup, std::span<const BackendInfo> wanted,
                                const std::string& python) {
  constexpr std::size_t kBytesOfAWorker = std::size_t{1} << 30;
  const std::size_t most = std::max<std::size_t>(available_host_memory() / kBytesOfAWorker, 1);
  std::vector<BackendInfo> backends;
  while (!wanted.empty()) {
    const auto some = wanted.first(std::min(most, wanted.size()));
    std::ranges::move(WorkerPool(setup, {some.begin(), some.end()}, python).backends(),
                      std::back_inserter(backends));
    wanted = wanted.subspan(some.size());
  }
  return backends;
}

// Returns whether all are available.
bool list_device(const std::string& device, const std::vector<BackendInfo>& backends,
                 const std::string& python) {
  const Setup setup{
      .device = device, .measure = resolve({}, parse_device(device)), .mode = {.timed = false}};
  if (device == "cpu") {
    print(terminal_paragraph("cpu: " + WorkerPool(setup, {}, "").environment().at("device"), 0));
  } else {
    list_cuda_libraries(setup);
  }
  bool all = true;
  for (const BackendInfo& backend : loaded(setup, backends, python)) {
    all = all && backend.unavailable.empty();
    std::string state = backend.description.empty() ? "available" : backend.description;
    if (runs_in_python(backend) && backend.notes.contains("cupti")) {
      state += "; CUPTI " + backend.notes.at("cupti");
    }
    print_row(backend.name,
              backend.unavailable.empty() ? state : "unavailable: " + backend.unavailable);
  }
  return all;
}

ExitStatus report_failure(const std::string& device, const CudaFailure& failure,
                          ExitStatus without_gpu) {
  print(terminal_paragraph(fmt::format("{}: unavailable: {}", device, failure.why), 0, 2));
  return failure.gpu_is_there ? kBadInput : without_gpu;
}

// What was asked for by name has to be there.
ExitStatus list_backends(const BackendArguments& flags) {
  const auto backends = backends_to_list(flags);
  const std::string python = interpreter_of(flags.python);
  const bool named = !flags.names.empty();
  if (named || !flags.device.empty()) {
    const std::string device = choose_device(flags.device);
    const auto failure = device == "cpu" ? std::nullopt : probe_cuda(device);
    if (failure) return report_failure(device, *failure, kFailed);
    return list_device(device, backends, python) || !named ? kFine : kFailed;
  }
  const auto failure = probe_cuda();
  if (!failure) {
    list_device("cuda:0", backends, python);
    print("\n");
  }
  list_device("cpu", backends, python);
  if (!failure) return kFine;
  print("\n");
  return report_failure("cuda:0", *failure, kFine);
}

}  // namespace

Command add_backends(CLI::App& app) {
  const auto flags = std::make_shared<BackendArguments>();
  CLI::App* parser =
      app.add_subcommand("backends", "List devices and backends, and why one is unavailable");
  add_backend_flags(*parser, *flags);
  return {parser, [flags] { return list_backends(*flags); }};
}

}  // namespace sdpa
