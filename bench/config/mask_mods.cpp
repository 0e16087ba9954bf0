#include "bench/config/mask_mods.h"

#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include "bench/base/errors.h"
#include "bench/base/files.h"
#include "bench/base/text.h"
#include "bench/config/python.h"
#include "bench/problem/axes.h"

namespace sdpa {

std::string find_mask_mod(const Node& value, const std::filesystem::path& folder, bool is_allowed) {
  const std::string& text = value.scalar();
  if (!is_allowed)
    value.fail(fmt::format("'{}' is a path to code; pass --allow-code if you trust it", text));
  const std::size_t colon = text.rfind(':');
  if (!names_a_mask_mod(text) || colon + 1 == text.size())
    value.fail(fmt::format("name the function too: {}:mask_mod", text.substr(0, colon)));
  const auto file =
      std::filesystem::absolute(folder / expand_home(text.substr(0, colon))).lexically_normal();
  std::error_code ignored;
  if (!std::filesystem::is_regular_file(file, ignored))
    value.fail(fmt::format("there is no file {}", file.string()));
  return file.string() + text.substr(colon);
}

void MaskMods::expect(const Case& c) {
  const Question question{c.mask_mod.function, {c.batch, c.heads, c.seq_q, c.seq_kv}};
  if (c.mask == MaskKind::mod && !answers_.contains(question)) expected_.insert(question);
}

void MaskMods::attach(Case& c) {
  if (c.mask != MaskKind::mod) return;
  expect(c);
  evaluate_expected();
  const auto& [mask_mod, shape] =
      answers_.at({c.mask_mod.function, {c.batch, c.heads, c.seq_q, c.seq_kv}});
  c.mask_mod = mask_mod;
  c.mask_shape.reset();
  if (shape != mask_shape_of(c)) c.mask_shape = shape;
}

void MaskMods::evaluate_expected() {
  if (expected_.empty()) return;
  if (!values_) values_.emplace();
  const std::set<Question> questions = std::exchange(expected_, {});
  const Json request{
      {"file", values_->path()}, {"most_elements", kMaxMaskElements}, {"masks", questions}};
  const std::string text = request.dump(-1, ' ', false, Json::error_handler_t::replace);
  const Json reply =
      Json::parse(ask_python(python_, "evaluate_masks.py", {}, text), nullptr, false);
  if (reply.contains("error")) throw InputError(plain(reply["error"].get<std::string>()));
  if (!reply.contains("masks")) throw InputError("Python ended while it evaluated a mask_mod");
  std::size_t place = 0;
  for (const Question& question : questions) {
    const Json& mask = reply["masks"].at(place++);
    answers_[question] = {{question.first, mask.at("digest").get<std::string>(), values_->path(),
                           mask.at("offset").get<std::int64_t>()},
                          mask.at("shape").get<std::array<std::int64_t, 4>>()};
  }
}

}  // namespace sdpa
