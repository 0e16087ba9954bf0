#include "bench/config/backends.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>
#include <set>

#include "bench/base/files.h"
#include "bench/base/values.h"

namespace sdpa {
namespace embedded {
std::string_view backend_catalog();
}

namespace {

namespace fs = std::filesystem;

// A row of python/sdpa_bench/backends/catalog.json.
struct BuiltIn {
  std::string name;
  BackendKind kind;
  bool on_cpu, on_cuda;
  std::string call;
};

const std::vector<BuiltIn>& built_ins() {
  static const std::vector<BuiltIn> all = [] {
    const auto catalog = nlohmann::json::parse(embedded::backend_catalog());
    std::vector<BuiltIn> rows;
    for (const nlohmann::json& row : catalog.at("backends")) {
      const auto devices = row.at("devices").get<std::set<std::string>>();
      rows.push_back({row.at("name").get<std::string>(),
                      row.contains("module") ? BackendKind::python : BackendKind::native,
                      devices.contains("cpu"), devices.contains("cuda"), row.value("call", "")});
    }
    return rows;
  }();
  return all;
}

const BuiltIn* find_built_in(std::string_view name) {
  const auto found = std::ranges::find(built_ins(), name, &BuiltIn::name);
  return found == built_ins().end() ? nullptr : &*found;
}

bool is_path(const std::string& use) {
  return use.find('/') != std::string::npos || use.ends_with(".so") || use.ends_with(".py") ||
         use.find(".py:") != std::string::npos;
}

void require_permission(const Node& node, Code code) {
  if (code != Code::refused) return;
  node.fail(fmt::format("'{}' is a path to code; pass --allow-code if you trust it", node.text));
}

void set_use(BackendInfo& backend, const Node& use, const fs::path& folder, Code code) {
  backend.use = usual_backend_name(use.scalar());
  if (find_built_in(backend.use)) return;
  if (!is_path(use.text)) {
    use.fail(
        fmt::format("unknown backend '{}'{}", use.text, suggestion(use.text, known_backends())));
  }
  require_permission(use, code);
  if (use.text.ends_with(".py"))
    use.fail(fmt::format("name the function too: {}:attention", use.text));
  backend.use = fs::absolute(folder / expand_home(use.text)).lexically_normal();
  std::error_code ignored;
  if (code == Code::allowed && !fs::is_regular_file(file_of(backend), ignored)) {
    use.fail(fmt::format("there is no file {}", file_of(backend).string()));
  }
}

void read_long_form(NamedBackend& named, const Node& node, const fs::path& folder, Code code) {
  BackendInfo& backend = named.info;
  node.entries(std::array<std::string_view, 4>{"name", "use", "options", "python"});
  const Node* name = node.find("name");
  const Node* use = node.find("use");
  if (!name && !use) node.fail("a backend needs name or use");
  set_use(backend, use ? *use : *name, folder, code);
  if (name && use) backend.name = name->scalar();
  if (const Node* options = node.find("options")) {
    for (const Node& option : options->entries()) set_option(named, option.key, option);
  }
  if (const Node* python = node.find("python")) {
    const bool on_path = python->scalar().find('/') == std::string::npos;
    require_permission(*python, code);
    backend.python =
        on_path ? python->text : fs::absolute(folder / expand_home(python->text)).string();
  }
}

NamedBackend read_backend(const Node& node, const fs::path& folder, Code code) {
  NamedBackend named;
  BackendInfo& backend = named.info;
  if (node.is_map()) {
    read_long_form(named, node, folder, code);
  } else {
    Node use = node;
    if (const auto sign = node.scalar().find('='); sign != std::string::npos) {
      backend.name = node.text.substr(0, sign);
      use.text.erase(0, sign + 1);
    }
    set_use(backend, use, folder, code);
  }
  if (backend.name.empty()) {
    backend.name = find_built_in(backend.use) ? backend.use : file_of(backend).stem().string();
  }
  return named;
}

const std::string& given_name(const NamedBackend& backend) { return backend.info.name; }

auto& find_by_name(auto& backends, const std::string& name, std::string_view place, auto name_in) {
  for (const std::string& spelling : {name, usual_backend_name(name)}) {
    const auto found = std::ranges::find(backends, spelling, name_in);
    if (found != backends.end()) return *found;
  }
  Words names(backends.size());
  std::ranges::transform(backends, names.begin(), name_in);
  throw InputError(
      fmt::format("{}: '{}' is not among this run's backends: {}", place, name, join(names, ", ")));
}

}  // namespace

BackendKind kind_of(const BackendInfo& backend) {
  if (const BuiltIn* row = find_built_in(backend.use)) return row->kind;
  const bool script = fs::path(backend.use).filename().string().find(".py:") != std::string::npos;
  return script ? BackendKind::script : BackendKind::library;
}

bool runs_in_python(const BackendInfo& backend) {
  const BackendKind kind = kind_of(backend);
  return kind == BackendKind::python || kind == BackendKind::script;
}

std::string library_call_of(const BackendInfo& backend) {
  const BuiltIn* row = find_built_in(backend.use);
  return row ? row->call : "";
}

bool needs_cuda(const BackendInfo& backend) {
  const BuiltIn* row = find_built_in(backend.use);
  return row && row->kind == BackendKind::python && !row->on_cpu &&
         !backend.options.contains("device") && !backend.options.contains("rocm_fa_library");
}

fs::path file_of(const BackendInfo& backend) {
  const bool script = kind_of(backend) == BackendKind::script;
  return script ? backend.use.substr(0, backend.use.rfind(':')) : backend.use;
}

std::vector<std::string_view> known_backends() {
  std::vector<std::string_view> names;
  names.reserve(built_ins().size());
  for (const BuiltIn& row : built_ins()) names.push_back(row.name);
  return names;
}

std::vector<BackendInfo> own_backends(bool cuda) {
  std::vector<BackendInfo> backends;
  for (const auto& [name, kind, on_cpu, on_cuda, call] : built_ins()) {
    if (kind == BackendKind::native && (cuda ? on_cuda : on_cpu)) backends.push_back({name, name});
  }
  return backends;
}

bool is_own_backend(std::string_view use, bool cuda) {
  return std::ranges::count(own_backends(cuda), use, &BackendInfo::use) > 0;
}

std::string usual_backend_name(const std::string& name) {
  constexpr std::string_view kEnum = "sdpbackend.";
  constexpr std::string_view kSuffix = "_attention";
  std::string word = folded(name);
  const bool pytorch = word.starts_with(kEnum) || word.ends_with(kSuffix);
  if (word.starts_with(kEnum)) word.erase(0, kEnum.size());
  if (word.ends_with(kSuffix)) word.resize(word.size() - kSuffix.size());
  if (pytorch && !word.starts_with("torch.")) word.insert(0, "torch.");
  if (word == "torch") word = "torch.auto";
  return find_built_in(word) ? word : name;
}

std::vector<NamedBackend> read_backends(const Node& list, const fs::path& folder, Code code,
                                        const std::vector<NamedBackend>& defined) {
  std::vector<NamedBackend> backends;
  for (const Node& node : list.one_or_more()) {
    const auto same = std::ranges::find(defined, node.text, given_name);
    NamedBackend backend = same == defined.end() ? read_backend(node, folder, code) : *same;
    if (std::ranges::count(backends, backend.info.name, given_name) > 0) {
      node.fail(fmt::format("two backends are named '{}'; write NAME=USE", backend.info.name));
    }
    backends.push_back(std::move(backend));
  }
  return backends;
}

std::vector<NamedBackend> read_backend_flags(const std::vector<std::string>& flags,
                                             const std::vector<NamedBackend>& defined, Code code) {
  Node list = parse_flag_value("[]", "backends", "--backend");
  for (const std::string& flag : flags) {
    const Node value = parse_flag_value(flag, "backends", "--backend");
    std::error_code ignored;
    // A comma may be part of a path, but not of the name before it or the function after it.
    const std::string path = file_of({.use = flag.substr(flag.find('=') + 1)});
    const bool is_file =
        std::ranges::count(path, ',') == std::ranges::count(flag, ',') && fs::exists(path, ignored);
    if (!value.is_scalar() || is_file) {
      std::ranges::copy(value.one_or_more(), std::back_inserter(list.items));
      continue;
    }
    for (const std::string& name : split(flag, ",")) {
      list.items.push_back({.text = name, .source = list.source});
    }
  }
  return read_backends(list, "", code, defined);
}

const BackendInfo& find_backend(const std::vector<BackendInfo>& backends, const std::string& name,
                                std::string_view place) {
  return find_by_name(backends, name, place, &BackendInfo::name);
}

void apply_option_flags(const std::vector<std::string>& flags,
                        std::vector<NamedBackend>& backends) {
  for (const std::string& flag : flags) {
    const std::size_t sign = flag.find('=');
    const std::size_t dot = flag.rfind('.', sign);
    if (sign == std::string::npos || dot == std::string::npos) {
      throw InputError(fmt::format("--option: '{}' is not BACKEND.KEY=VALUE", flag));
    }
    set_option(find_by_name(backends, flag.substr(0, dot), "--option", given_name),
               flag.substr(dot + 1, sign - dot - 1),
               parse_option_value(flag.substr(sign + 1), "--option " + flag.substr(0, sign)));
  }
}

}  // namespace sdpa
