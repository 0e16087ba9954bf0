#include "bench/results/privacy.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <unistd.h>

#include <array>
#include <cctype>
#include <utility>

#include "bench/base/files.h"
#include "bench/base/values.h"
#include "bench/results/conditions.h"

namespace sdpa {
namespace {

constexpr std::string_view kHashed = "host-";
constexpr std::size_t kHashDigits = 8;

bool is_in_name(char letter) {
  return std::isalnum(letter & 0xff) != 0 || (letter & 0x80) != 0 ||
         std::string_view("_-.@").find(letter) != std::string_view::npos;
}

// The "-I" of a compiler's flag is no part of the path that follows it.
bool starts_at(const std::string& text, std::size_t at) {
  return at == 0 || !(is_in_name(text[at - 1]) || text[at - 1] == '~') ||
         (at >= 2 && text[at - 2] == '-');
}

// Where `start` stands as a whole; with `takes_name`, together with the name that follows it.
void replace_whole(std::string& text, const std::string& start, bool takes_name,
                   const std::string& with) {
  for (std::size_t at = 0; (at = text.find(start, at)) != std::string::npos; ++at) {
    std::size_t end = at + start.size();
    while (is_in_name(text[end])) ++end;
    while (end > at + start.size() && text[end - 1] == '.') --end;
    if (!starts_at(text, at) || takes_name != (end > at + start.size())) continue;
    text.replace(at, end - at, with);
    at += with.size() - 1;
  }
}

class Hider {
 public:
  explicit Hider(const Run& run) {
    std::error_code ignored;
    homes_ = {home_folder(), std::filesystem::canonical(home_folder(), ignored), "/root"};
    std::erase(homes_, "");
    std::vector<std::string> names = split(fact_of(run.environment, "host"), ",");
    std::array<char, 256> own{};
    if (gethostname(own.data(), own.size() - 1) == 0) names.emplace_back(own.data());
    for (const std::string& name : names) add_host(name);
    for (const std::string& name : names) add_host(name.substr(0, name.find('.')));
  }

  // Stored results may be another user's.
  void paths(std::string& text) const {
    if (text.find('/') == std::string::npos) return;
    for (const std::string& home : homes_) replace_whole(text, home, false, "~");
    for (const char* homes : {"/home/", "/Users/"}) replace_whole(text, homes, true, "~");
  }

  void paths(std::filesystem::path& path) const {
    std::string text = path;
    paths(text);
    path = text;
  }

  void paths(Facts& facts) const {
    for (auto& [key, value] : facts) paths(value);
  }

  void message(std::string& text) const {
    paths(text);
    for (const auto& [name, hashed] : hosts_) replace_whole(text, name, false, hashed);
  }

  void messages(Facts& facts) const {
    for (auto& [key, value] : facts) message(value);
  }

 private:
  // A short name may as well be a word of a message.
  void add_host(const std::string& name) {
    if (name.size() >= 5) hosts_.emplace_back(name, hashed_host(name));
  }

  std::vector<std::string> homes_;
  std::vector<std::pair<std::string, std::string>> hosts_;
};

void anonymise(Result& result, const Hider& hide) {
  hide.message(result.reason);
  hide.messages(result.notes);
  hide.paths(result.problem.inputs);
  hide.paths(result.problem.mask_mod.function);
  if (result.counters) {
    hide.paths(result.counters->unavailable);
    hide.paths(result.counters->refused_metrics);
  }
  for (Caution& caution : result.cautions) hide.paths(caution.detail);
  if (!result.smallest) return;
  hide.message(result.smallest->reason);
  hide.paths(result.smallest->problem.inputs);
}

}  // namespace

std::string hashed_host(const std::string& name) {
  const bool is_hashed = name.starts_with(kHashed) && name.size() == kHashed.size() + kHashDigits &&
                         name.find_first_not_of("0123456789abcdef", kHashed.size()) == name.npos;
  return is_hashed ? name : std::string(kHashed) + digest(name).substr(0, kHashDigits);
}

void anonymise(Run& run) {
  const Hider hide(run);
  if (const auto host = run.environment.find("host"); host != run.environment.end()) {
    std::vector<std::string> names = split(host->second, ",");  // merged shards have several
    for (std::string& name : names) name = hashed_host(name);
    host->second = fmt::to_string(fmt::join(names, ", "));
  }
  hide.paths(run.environment);
  for (const auto& [path, sum] : std::exchange(run.sources, {})) {
    std::string hidden = path;
    hide.paths(hidden);
    run.sources[hidden] = sum;
  }
  for (BackendInfo& info : run.backends) {
    for (std::string* text : {&info.use, &info.python, &info.description}) hide.paths(*text);
    if (auto& copy = info.copy) {
      for (auto* path : {&copy->project, &copy->folder, &copy->other}) hide.paths(*path);
    }
    hide.message(info.unavailable);
    hide.paths(info.options);
    hide.messages(info.notes);
  }
  for (Result& result : run.results) anonymise(result, hide);
  for (Run& part : run.parts) anonymise(part);
}

}  // namespace sdpa
