// A new axis that changes the scores must also be known to the code that plants keys, or a key that
// is lost from a long row would pass.
#include "bench/verify/planting.h"

#include <gmock/gmock.h>

#include "bench/config/traits.h"
#include "bench/problem/axes.h"
#include "bench/verify/judge.h"

namespace sdpa {
namespace {

// Whether a kernel that loses the first or the last key of each row is found wrong.
bool finds_lost_key(const Case& c, bool last) {
  Tensors inputs = make_inputs(c, 0);
  plant(c, inputs, 1, Accuracy::exact);
  const std::vector<Group> groups = whole_groups(c, 0, 1);
  const auto lose = [=](KeyRange keys, std::int64_t) {
    return last ? KeyRange{keys.begin, keys.end - 1} : KeyRange{keys.begin + 1, keys.end};
  };
  const ReferenceRows faulty = compute_reference(c, inputs, groups, {.keys = lose})[Role::out];
  Tensor got(shapes_of(c).at(Role::out));
  for (std::size_t i = 0; i < faulty.index.size(); ++i) {
    const auto [b, h, row] = faulty.index[i];
    store(got.shape().dtype, faulty.row(i).data(), c.head_dim_v, got.row(b, h, row));
  }
  return !judge(Role::out, got, compute_reference(c, inputs, groups)[Role::out]).failed.empty();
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
    if (c.scale == 0.0) continue;  // all weights are equal, whatever the keys
    for (const bool last : {false, true}) EXPECT_TRUE(finds_lost_key(c, last)) << id_of(c);
  }
}

}  // namespace
}  // namespace sdpa
