#include "bench/config/sweep.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "bench/base/values.h"
#include "bench/config/random_case.h"

namespace sdpa {
namespace {

// Up to this many query rows against a longer cache are a step of decoding.
constexpr std::int64_t kMostDecodeRows = 16;

// A key that is set again no longer multiplies the cases.
Settings overlay(Settings below, const Settings& above) {
  const auto sets = [&](std::string_view key) {
    return std::ranges::any_of(above, [&](const auto& other) { return other->key == key; });
  };
  std::erase_if(below, [&](const auto& dimension) { return sets(dimension->key); });
  below.insert(below.end(), above.begin(), above.end());
  return below;
}

Draft applied(Draft draft, const std::vector<const Choice*>& choices) {
  for (const Choice* choice : choices) (*choice)(draft);
  return draft;
}

// A draft has a value where setting it would change nothing.
bool has(const Draft& draft, const Choice& value) { return applied(draft, {&value}) == draft; }

// A file of inputs replaces these defaults, so that what the sweep writes can be held to the file.
Draft with_stored(Draft base, const Draft& written) {
  if (!written.stored) return base;
  base.c.mask = written.stored->mask;
  if (!holds_operands(*written.stored)) {
    base.c.batch = std::max(base.c.batch, mask_shape_of(*written.stored)[0]);
    return base;
  }
  base.c.dtype = written.stored->dtype;
  base.c.batch = written.stored->batch;
  return base;
}

bool is_decoding(const Draft& written) {
  if (written.c.pass != Pass::forward) return false;
  if (written.distribution) return written.distribution->decode == 1;
  const auto decodes = [](Lengths l) { return l.seq_q <= kMostDecodeRows && l.seq_q < l.seq_kv; };
  if (written.c.lengths.empty()) return decodes({written.c.seq_q, written.c.seq_kv});
  return std::ranges::all_of(written.c.lengths, decodes);
}

// The rows follow keys that an earlier step has made, so no encoder runs.
bool continues_a_decoder(const Draft& draft) {
  if (draft.layer->part != kDecoder) return false;
  if (draft.distribution) return draft.distribution->decode > 0 || draft.distribution->chunk > 0;
  if (draft.c.lengths.empty()) return draft.c.seq_q != draft.c.seq_kv;
  return std::ranges::any_of(draft.c.lengths, [](Lengths l) { return l.seq_q != l.seq_kv; });
}

// A sweep's lengths are those of the text, where a model has a part that takes text.
Lengths fixed_lengths_of(const Layer& layer, const Draft& written) {
  if (!layer.fixed_length || std::ranges::all_of(written.model->layers, &Layer::fixed_length) ||
      (written.stored && holds_operands(*written.stored)))
    return {};
  return {layer.part == kCrossAttention ? 0 : layer.geometry.seq_q, layer.geometry.seq_kv};
}

// The model's part of a case, given what the sweep writes.
Draft base_of(const Layer& layer, const Draft& written) {
  Draft base{.c = layer.geometry,
             .bias_per_head = layer.bias_per_head,
             .layer = &layer,
             .fixed = fixed_lengths_of(layer, written),
             .calls = layer.calls};
  base.c.model = written.model->name;
  if (written.c.pass == Pass::forward) base.c.dropout = 0;
  if (written.distribution || !written.c.lengths.empty() ||
      (written.stored && holds_operands(*written.stored))) {
    base.c.seq_q = base.c.seq_kv = 0;
  }
  const bool absorbed = written.latent_form == LatentForm::automatic
                            ? is_decoding(written)
                            : written.latent_form == LatentForm::absorbed;
  if (layer.latent_dim > 0 && absorbed) {
    base.c.scale = scale_of(layer.geometry);
    base.c.kv_heads = 1;
    base.c.head_dim = layer.latent_dim;
    base.c.head_dim_v = layer.latent_dim_v;
  }
  return base;
}

bool advance(std::vector<std::size_t>& digits, const Settings& settings) {
  for (std::size_t i = digits.size(); i-- > 0;) {
    if (++digits[i] < settings[i]->choices.size()) return true;
    digits[i] = 0;
  }
  return false;
}

}  // namespace

Settings read_settings(const Node& map, KeyReader& reader,
                       const std::vector<std::string_view>& other_keys) {
  std::vector<std::string_view> known = case_keys();
  known.insert(known.end(), other_keys.begin(), other_keys.end());
  map.entries(known);
  Settings settings;
  for (const std::string_view key : case_keys()) {
    if (const Node* entry = map.find(key))
      settings.push_back(std::make_shared<Dimension>(reader.read(*entry)));
  }
  return settings;
}

std::vector<Case> overridden(Case c, const Settings& settings) {
  if (settings.empty()) return {c};
  if (c.kv_heads == c.heads) c.kv_heads = 0;
  if (c.head_dim_v == c.head_dim) c.head_dim_v = 0;
  std::vector<Case> cases;
  std::vector<std::size_t> digits(settings.size());
  do {
    Draft draft{c};
    for (std::size_t i = 0; i < digits.size(); ++i) settings[i]->choices[digits[i]](draft);
    try {
      cases.push_back(finish(draft));
    } catch (const InputError&) {
      continue;
    }
  } while (advance(digits, settings));
  return cases;
}

SweepSpec::SweepSpec(const Node& node, KeyReader& reader, const Settings& defaults,
                     const Settings& flags, double& count) {
  const Settings own =
      overlay(defaults, read_settings(node, reader, {"name", "cases", "exclude", "random"}));
  if (const Node* random = node.find("random")) {
    random->entries(std::array<std::string_view, 3>{"count", "seed", "variants"});
    if (!random->find("count")) random->fail("the key count is missing");
    random_count_ = random->find("count")->integer(1, kMaxSize);
    if (const Node* seed = random->find("seed")) random_seed_ = seed->integer(0, kMaxSeed);
    if (const Node* variants = random->find("variants"))
      random_variants_ = variants->read(parse_bool);
  }
  const auto add = [&](const Node& entry, const Settings& settings) {
    entries_.push_back({&entry, overlay(settings, flags)});
    double product = std::max<double>(random_count_, 1);
    for (const auto& dimension : entries_.back().settings) product *= dimension->cases;
    count += product;
    if (count > kMaxCases)
      node.fail(fmt::format("{:.0f} cases or more are past the limit of 1,000,000", count));
  };
  if (const Node* cases = node.find("cases")) {
    for (const Node& entry : cases->one_or_more())
      add(entry, overlay(own, read_settings(entry, reader)));
  } else {
    add(node, own);
  }
  if (const Node* exclude = node.find("exclude")) {
    for (const Node& entry : exclude->one_or_more()) {
      excluded_.push_back(read_settings(entry, reader));
      if (excluded_.back().empty()) entry.fail("an empty entry would exclude every case");
    }
  }
}

// Draws again while the random axes contradict the written ones.
Draft SweepSpec::draw(const Choices& choices, std::int64_t index) const {
  constexpr int kAttempts = 200;
  for (int attempt = 1;; ++attempt) {
    const Draft draft = applied(
        {random_case(random_seed_, index * kAttempts + attempt, random_variants_)}, choices);
    try {
      finish(draft);
      return draft;
    } catch (const InputError&) {
      if (attempt == kAttempts) throw;
    }
  }
}

std::vector<Draft> SweepSpec::drafts_of(const Choices& choices, std::int64_t random_index) const {
  if (random_count_ > 0) return {draw(choices, random_index)};
  const Draft written = applied({}, choices);
  if (!written.model)
    return {written.stored ? applied(with_stored({}, written), choices) : written};
  std::vector<Draft> drafts;
  for (const Layer& layer : written.model->layers) {
    Draft draft = applied(with_stored(base_of(layer, written), written), choices);
    if (draft.c.causal == Causal::none && written.c.window == 0) draft.c.window = 0;
    drafts.push_back(std::move(draft));
  }
  if (std::ranges::any_of(drafts, continues_a_decoder))
    std::erase_if(drafts, [](const Draft& draft) { return draft.layer->part == kEncoder; });
  return drafts;
}

std::optional<Case> SweepSpec::unless_excluded(const Draft& written, bool lenient) const {
  const auto is_excluded = [&](const auto& holds) {
    const auto matches = [&](const auto& key) { return std::ranges::any_of(key->choices, holds); };
    return std::ranges::any_of(
        excluded_, [&](const Settings& entry) { return std::ranges::all_of(entry, matches); });
  };
  if (excluded_.empty() && !lenient) return finish(written);
  Draft whole = written;
  try {
    whole.c = finish(written);
  } catch (const InputError&) {
    if (lenient || is_excluded([&](const Choice& value) { return has(written, value); }))
      return std::nullopt;
    throw;
  }
  // A value counts as written too, unless it is a default that the finished case has replaced.
  Draft resolved = whole;
  if (is_quantised(whole.c)) resolved.format_scale = resolved.c.kv_scale = kv_scale_of(whole.c);
  const auto holds = [&](const Choice& value) {
    return has(whole, value) || has(resolved, value) || (has(written, value) && !has({}, value));
  };
  return is_excluded(holds) ? std::nullopt : std::optional(std::move(whole.c));
}

void SweepSpec::try_last_cases() const {
  for (const auto& [node, settings] : entries_) {
    Choices choices;
    for (const auto& dimension : settings) choices.push_back(&dimension->choices.back());
    try {
      for (const Draft& draft : drafts_of(choices, 0)) unless_excluded(draft, false);
    } catch (const InputError& error) {
      node->fail(error.what());
    }
  }
}

bool SweepSpec::sets_key(std::string_view start) const {
  return std::ranges::any_of(entries_, [&](const Entry& entry) {
    return std::ranges::any_of(entry.settings,
                               [&](const auto& d) { return d->key.starts_with(start); });
  });
}

void SweepSpec::expand(const std::function<void(Case, const Origin&)>& emit, bool lenient) const {
  Origin origin;
  for (const auto& [node, settings] : entries_) {
    std::vector<std::size_t> digits(settings.size());
    Choices choices(settings.size());
    try {
      do {
        for (std::size_t i = 0; i < digits.size(); ++i)
          choices[i] = &settings[i]->choices[digits[i]];
        for (std::int64_t index = 0; index < std::max<std::int64_t>(random_count_, 1); ++index) {
          for (const Draft& draft : drafts_of(choices, index)) {
            origin.calls = draft.calls;
            origin.shapes = draft.shapes;
            origin.model = draft.model.get();
            origin.layer = draft.layer;
            if (auto c = unless_excluded(draft, lenient)) emit(std::move(*c), origin);
          }
          ++origin.combination;
        }
      } while (advance(digits, settings));
    } catch (const InputError& error) {
      node->fail(error.what());
    }
    ++origin.entry;
  }
}

}  // namespace sdpa
