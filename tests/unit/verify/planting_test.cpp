// A new axis that changes the scores must also be known to the code that plants keys, or a key that
// is lost from a long row would pass.
#include "bench/verify/planting.h"

#include <gmock/gmock.h>

#include "bench/base/text.h"
#include "bench/config/traits.h"
#include "bench/problem/axes.h"
#include "bench/problem/mask.h"
#include "bench/problem/topk.h"
#include "bench/verify/diagnosis.h"
#include "bench/verify/judge.h"

namespace sdpa {
namespace {

Tensors planted_inputs(const Case& c) {
  Tensors inputs = make_inputs(c, 0);
  plant(c, inputs, 1, Accuracy::exact);
  return inputs;
}

ReferenceRows reference_of(const Case& c, const Tensors& inputs,
                           const ReferenceOptions& options = {}) {
  return compute_reference(c, inputs, whole_groups(c, 0, 1), options)[Role::out];
}

Tensor output_of(const Case& c, const ReferenceRows& rows) {
  Tensor got(shapes_of(c).at(Role::out));
  for (std::size_t i = 0; i < rows.index.size(); ++i) {
    const auto [b, h, row] = rows.index[i];
    store(got.shape().dtype, rows.row(i).data(), c.head_dim_v, got.row(b, h, row));
  }
  return got;
}

// Whether a kernel that loses the first or the last key of each row is found wrong.
bool finds_lost_key(const Case& c, bool last) {
  const Tensors inputs = planted_inputs(c);
  const auto lose = [=](KeyRange keys, std::int64_t) {
    return last ? KeyRange{keys.begin, keys.end - 1} : KeyRange{keys.begin + 1, keys.end};
  };
  const Tensor got = output_of(c, reference_of(c, inputs, {.keys = lose}));
  return !judge(Role::out, got, reference_of(c, inputs)).failed.empty();
}

// Every switch that there is, and every value that `check` tries of a number or a dtype.
std::vector<std::pair<const Axis*, std::string>> settings() {
  std::vector<std::pair<const Axis*, std::string>> all;
  for (const Axis& axis : axes()) {
    if (axis.type == Axis::Type::boolean) all.emplace_back(&axis, "true");
  }
  for (const Trait& trait : traits()) {
    const Axis* axis = find_axis(trait.name);
    if (!axis || (axis->type != Axis::Type::number && axis->name != "dtype")) continue;
    for (const std::string& value : trait.values) all.emplace_back(axis, value);
  }
  return all;
}

TEST(Planting, ShowsAKeyThatALongRowLosesWhateverTheAxes) {
  for (const auto& [axis, value] : settings()) {
    Case c{.heads = 1, .seq_q = 4, .seq_kv = 32768, .head_dim = 32};
    axis->parse(c, value);
    complete(c);
    for (const bool last : {false, true}) EXPECT_TRUE(finds_lost_key(c, last)) << id_of(c);
  }
}

TEST(Planting, ShowsAKeyThatALongRowLosesInEveryFormat) {
  const Trait& formats = traits()[trait_named("quantisation")];
  for (const std::string& format : formats.values) {
    Case c{.heads = 1, .seq_q = 1, .seq_kv = 16384, .head_dim = 32};
    formats.set(c, format);
    complete(c);
    EXPECT_TRUE(finds_lost_key(c, true)) << id_of(c);
  }
}

// Changes a case or its inputs into what a kernel takes them for.
using Slip = std::function<void(Case&, Tensors&, int by)>;

void move_padding(Case& c, Tensors& inputs, int by) {
  Tensor& mask = inputs.at(Role::mask);
  const std::int64_t end =
      places_above(mask_terms(mask, 0, 0, 0, KeySet(KeyRange{0, c.seq_kv})), -1).size();
  store(DType::boolean, by > 0 ? 1 : 0, mask.row(0, 0, 0) + end + std::min(by, 0));
}

// The last key of each row is lost, or the one after the row's first run of keys is seen.
void move_indices(Case& c, Tensors& inputs, int by) {
  for (std::int64_t row = 0; row < c.seq_q; ++row) {
    const std::int64_t count = std::ssize(listed_keys(inputs.at(Role::indices), 0, row));
    const std::int64_t extra = seen_keys(c, inputs, 0, row).ranges().front().end;
    store(DType::int32, by > 0 ? extra : -1,
          inputs.at(Role::indices).row(0, row, count + std::min(by, 0)));
  }
}

TEST(Planting, ShowsAnEdgeThatIsOneKeyOffHoweverFlatTheScores) {
  const auto move = [](auto field) -> Slip {
    return [=](Case& c, Tensors&, int by) {
      c.*field = std::optional<std::int64_t>(c.*field).value() + by;
    };
  };
  const Slip move_length = [](Case& c, Tensors&, int by) { c.lengths[0].seq_kv += by; };
  const std::vector<std::pair<std::string, Slip>> slips{
      {"window_left=8001", move(&Case::window_left)},
      {"window_left=8002 mask=bool mask_density=0.1", move(&Case::window_left)},
      {"causal=bottom_right window=8003", move(&Case::window)},
      {"attention_chunk=6001", move(&Case::attention_chunk)},
      {"causal=top_left prefix=9001", move(&Case::prefix)},
      {"window_left=3001 prefix=7001", move(&Case::prefix)},
      {"seq_q=1 lengths=1x9001,1x12000", move_length},
      {"mask=padding", move_padding},
      {"topk=9000 topk_block=1024", move_indices}};
  for (const auto& [rule, slip] : slips) {
    for (const char* flat :
         {"softcap=2 seq_q=1", "softcap=0.01 seq_q=3", "scale=0 seq_q=1 dtype=fp16",
          "scale=0 seq_q=16", "head_dim=3 seq_q=2"}) {
      Case c{.heads = 1, .seq_kv = 12000, .head_dim = 8};
      for (const std::string& setting : split(std::string(flat) + " " + rule, " "))
        find_axis(split(setting, "=")[0])->parse(c, split(setting, "=")[1]);
      complete(c);
      const Tensors inputs = planted_inputs(c);
      const ReferenceRows wanted = reference_of(c, inputs);
      for (const int by : {-1, 1}) {
        Case taken = c;
        Tensors read = inputs;
        slip(taken, read, by);
        EXPECT_FALSE(
            judge(Role::out, output_of(c, reference_of(taken, read)), wanted).failed.empty())
            << id_of(c) << " by " << by;
      }
    }
  }
}

// Planted scores are equal at any scale, and a larger one widens the limits.
TEST(Planting, LeadsToNoCauseThatOnlyWidensTheLimits) {
  Case c{.heads = 1, .seq_q = 16, .seq_kv = 1000, .head_dim = 32, .alibi = true, .softcap = 50};
  complete(c);
  const Tensors inputs = planted_inputs(c);
  const ReferenceRows wanted = reference_of(c, inputs);
  int wrong = 0;
  for (int percent = 80; percent < 100; ++percent) {
    const auto shortened = [=](std::int64_t offset) { return 0.01 * percent * std::abs(offset); };
    const Tensor got = output_of(c, reference_of(c, inputs, {.distance = shortened}));
    const Judgement judgement = judge(Role::out, got, wanted);
    if (judgement.failed.empty()) continue;
    ++wrong;
    EXPECT_EQ(likely_cause(c, inputs, {}, Role::out, got, wanted, judgement), "") << percent;
  }
  EXPECT_GT(wrong, 5);
}

}  // namespace
}  // namespace sdpa
