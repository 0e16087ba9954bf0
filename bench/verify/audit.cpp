#include "bench/verify/audit.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <random>
#include <utility>

#include "bench/problem/topk.h"
#include "bench/verify/gradient_sums.h"

namespace sdpa {
namespace {

// What is read of each output after each call.
constexpr double kLeastBytes = 1 << 20;
constexpr double kBytesPerCallS = 2e8;
// A changed cache line costs the call that reads it some tens of nanoseconds.
constexpr double kCallSPerMarkedHead = 20e-6;
constexpr std::int64_t kMostMarkedHeads = 32;
constexpr std::size_t kMostJudgedAtOnce = 64;
constexpr int kMostAcquittals = 4;
// Judging takes a tenth of the rounds' time, but the first rounds are judged whatever it takes.
constexpr int kRoundTimePerCredit = 10;
constexpr int kRoundsAlwaysJudged = 3;
// A correct backend fails a test of chance with a chance below e^-28, or 1e-12.
constexpr double kEmptinessSurprise = 28;

// Not the run's seed: no backend may know the next inputs.
std::uint64_t unforeseeable_seed() {
  std::random_device device;
  return std::uniform_int_distribution<std::uint64_t>()(device);
}

RowBlock block_of(RowIndex index) { return {index.b, index.h, 1, index.row, 1}; }

bool is_all_zero(const Tensor& tensor, RowIndex index) {
  return std::ranges::all_of(load_row(tensor, index), [](double x) { return x == 0; });
}

}  // namespace

Audit::Audit(const Case& c, Tensors& inputs, Tensors outputs, Verifier& verifier, LiveTensors live,
             double call_s)
    : case_(c),
      inputs_(inputs),
      verified_(std::move(outputs)),
      seen_(verified_),
      verifier_(verifier),
      live_(std::move(live)),
      call_s_(call_s),
      draws_({unforeseeable_seed(), Stream::variation}) {}

std::vector<Role> Audit::timed_outputs() const {
  std::vector<Role> roles;
  for (const auto& [role, tensor] : verified_) {
    if (case_.pass != Pass::backward || is_gradient(role)) roles.push_back(role);
  }
  return roles;
}

void Audit::take_back() {
  if (!variation_) return;
  undo(*variation_, inputs_);
  unsent_ = std::exchange(variation_, std::nullopt)->patches;
}

Renewed Audit::choose_renewed() {
  if (looks_ == 0) return {};
  // A new key leaves the rest of its head with nothing to be compared to, so few heads take turns.
  if (case_.batch * case_.kv_heads < 8 && case_.dropout == 0 && looks_ % 2 == 1)
    return {true, false, false};
  // Latent values are part of their key, and under dropout only a dominant key can be judged.
  constexpr std::array<Renewed, 4> kKinds{
      {{true, true, true}, {false, true, true}, {false, true, false}, {false, false, true}}};
  return kKinds.at(draws_.between(0, has_latent_values(case_) ? 1 : case_.dropout > 0 ? 2 : 3));
}

void Audit::vary(bool lightly) {
  if (!variation_) round_start_ = Clock::now();
  take_back();
  const auto marked =
      std::min(static_cast<std::int64_t>(call_s_ / kCallSPerMarkedHead), kMostMarkedHeads);
  if (!next_) next_ = draw_variation(case_, inputs_, choose_renewed(), marked, draws_);
  variation_ = lightly ? draw_variation(case_, inputs_, {true, false, false}, 0, draws_)
                       : std::exchange(next_, std::nullopt);
  unsent_.insert(unsent_.end(), variation_->patches.begin(), variation_->patches.end());
  apply(*variation_, inputs_);
  live_.write(std::exchange(unsent_, {}));
}

// All of a small output. Of a large one a random stretch, which is one in memory too.
std::vector<RowBlock> Audit::choose_blocks(Role role) {
  const Shape& shape = seen_.at(role).shape();
  auto left = static_cast<std::int64_t>(std::max(kLeastBytes, call_s_ * kBytesPerCallS) /
                                        shape.row_bytes());
  const auto narrow = [&](std::int64_t& first, std::int64_t& count, std::int64_t most) {
    const std::int64_t kept = std::clamp<std::int64_t>(most, 1, count);
    // Drawn beyond both ends, so that the first and last are taken as often as any.
    first = std::clamp<std::int64_t>(draws_.between(1 - kept, count - 1), 0, count - kept);
    count = kept;
  };
  constexpr std::int64_t kMostEntries = 64;
  std::vector<RowBlock> blocks;
  const std::int64_t first = draws_.between(0, case_.batch - 1);
  for (std::int64_t i = 0; i < std::min(case_.batch, kMostEntries) && left > 0; ++i) {
    RowBlock block = rows_of_entry(case_, role, shape, (first + i) % case_.batch);
    if (block.rows == 0) continue;
    if (shape.stride[1] >= shape.stride[2])
      narrow(block.first_head, block.heads, left / block.rows);
    narrow(block.first_row, block.rows, left / block.heads);
    left -= block.heads * block.rows;
    blocks.push_back(block);
  }
  return blocks;
}

bool Audit::has_changed(Role role, RowIndex index) const {
  const Variation& variation = variation_.value();
  const std::int64_t group = case_.heads / case_.kv_heads;
  if (index.b != variation.row.b) return false;
  if (is_key_gradient(role)) return index.h == variation.row.h / group;
  return variation.key ? index.h / group == variation.row.h / group : index == variation.row;
}

void Audit::compare(Role role, const RowBlock& block) {
  if (acquitted_ >= kMostAcquittals) return;
  std::vector<RowIndex> suspects;
  for (RowBlock head = block; head.first_head < block.first_head + block.heads; ++head.first_head) {
    head.heads = 1;
    if (has_changed(role, {block.b, head.first_head, -1})) continue;
    std::ranges::copy_if(
        differing_rows(role, seen_.at(role), verified_.at(role), verifier_.tolerance(role), head),
        std::back_inserter(suspects), [&](RowIndex index) { return !has_changed(role, index); });
  }
  if (suspects.empty()) return;
  std::vector<RowIndex> some;
  for (std::size_t i = 0; i < suspects.size(); i += (suspects.size() - 1) / kMostJudgedAtOnce + 1)
    some.push_back(suspects[i]);
  verifier_.judge_rows(inputs_, role, seen_.at(role), some);
  ++acquitted_;
}

// Each call may have another mask, which cannot make a row infinite, nor very many of them zero.
void Audit::compare_under_dropout(Role role, const RowBlock& block) const {
  const Tensor& got = seen_.at(role);
  const Tensor& before = verified_.at(role);
  std::int64_t emptied = 0;
  bool has_value = false;
  for_each_row(block, [&](RowIndex index) {
    const auto [b, h, row] = index;
    if (has_changed(role, index)) return;
    if (has_non_finite(got.row(b, h, row), got.shape()) &&
        !has_non_finite(before.row(b, h, row), got.shape())) {
      throw Wrong(name_of(role, index) + " is not finite");
    }
    has_value = has_value || !is_all_zero(got, index);
    if (!has_value && !is_all_zero(before, index)) ++emptied;
  });
  if (role == Role::out && !has_value && emptied * -std::log(case_.dropout) > kEmptinessSurprise) {
    throw Wrong(fmt::format("{} rows of out are all zero", emptied));
  }
}

void Audit::look() {
  ++looks_;
  Witness witness;
  const RowIndex index = variation_.value().row;
  // Everything is read before anything is judged, so that work that goes on after the call is late.
  std::vector<std::pair<Role, RowBlock>> blocks;
  for (const Role role : timed_outputs()) {
    Tensor& seen = seen_.at(role);
    if (role == Role::out || role == Role::grad_q) {
      live_.read(role, block_of(index), seen);
      const std::byte* row = seen.row(index.b, index.h, index.row);
      witness.rows[role].assign(row, row + seen.shape().row_bytes());
      witness.looks_stale |=
          differing_rows(role, seen, verified_.at(role), verifier_.tolerance(role), block_of(index))
              .empty();
    }
    for (const RowBlock& block : choose_blocks(role))
      live_.read(role, blocks.emplace_back(role, block).second, seen);
  }
  for (const auto& [role, block] : blocks) {
    case_.dropout > 0 ? compare_under_dropout(role, block) : compare(role, block);
  }
  // Its patches hold the old bytes while it is applied.
  undo(*variation_, inputs_);
  witness.variation = *variation_;
  apply(*variation_, inputs_);
  witnesses_.push_back(std::move(witness));
}

// The latest call's dK and dV, in the key head that has changed.
void Audit::check_sums() {
  const std::int64_t group = case_.heads / case_.kv_heads;
  const std::int64_t b = variation_.value().row.b;
  const std::int64_t kv_head = variation_.value().row.h / group;
  const auto [seq_q, seq_kv] = lengths_of(case_, b);
  if (seq_kv == 0) return;
  const RowBlock keys{b, kv_head, 1, 0, seq_kv};
  for (const Role role : {Role::out, Role::grad_q, Role::grad_k, Role::grad_v}) {
    live_.read(role, is_key_gradient(role) ? keys : RowBlock{b, kv_head * group, group, 0, seq_q},
               seen_.at(role));
  }
  try {
    require_gradient_sums(case_, inputs_, seen_, b, kv_head, verifier_.accuracy());
  } catch (const Wrong&) {
    if (case_.dropout > 0) throw;
    std::vector<RowIndex> all_keys;
    for_each_row(keys, [&](RowIndex index) { all_keys.push_back(index); });
    for (const Role role : {Role::grad_k, Role::grad_v})
      verifier_.judge_rows(inputs_, role, seen_.at(role), all_keys);
  }
}

// The row is what its new key gives, or else nothing, and at most all that the other keys can give.
void Audit::judge_under_dropout(const Variation& variation) const {
  if (!variation.key) return;
  const std::vector<Group> groups = groups_of(case_, {variation.row});
  const auto value_of = [&](std::int64_t key) {
    std::vector<double> v(case_.head_dim_v);
    load(dtype_of(case_, Role::v),
         inputs_.at(Role::v).bytes().data() +
             key_offset(case_, inputs_, Role::v, groups[0].b, groups[0].kv_head, key),
         case_.head_dim_v, v.data());
    return norm_of(v);
  };
  const double factor = 1 / (1 - case_.dropout);
  const auto keep_key = [&](RowIndex, std::int64_t first, std::span<double> factors) {
    std::ranges::fill(factors, 0);
    factors[*variation.key - first] = factor;
  };
  const ReferenceRows kept =
      compute_reference(case_, inputs_, groups, {keep_key, verifier_.accuracy()})[Role::out];
  double longest = 0;
  for (const std::int64_t key :
       seen_keys(case_, inputs_, variation.row.b, variation.row.row).list()) {
    if (key != *variation.key) longest = std::max(longest, value_of(key));
  }
  const double size = norm_of(kept.values);
  const double others = (factor - size / value_of(*variation.key)) * longest;
  // A kernel may scale by a rate that is off by 1/256.
  const double limit =
      kept.limits[0] * (1 + others / size) + others + (size + others) * factor / 128;
  std::vector<double> got = load_row(seen_.at(Role::out), variation.row);
  const double if_dropped = norm_of(got);
  std::ranges::transform(got, kept.values, got.begin(), std::minus());
  if (!std::isfinite(limit) || if_dropped <= limit || norm_of(got) <= limit) return;
  throw Wrong(fmt::format(
      "{} is neither what its dominant key gives, nor what is left when that is dropped",
      name_of(Role::out, variation.row)));
}

// Whether the latest call dropped anything, in the last rows of one head. A mask of our own shows
// how many such rows dropout would leave as they are.
void Audit::check_for_drops() {
  constexpr std::int64_t kRows = 32;
  const RowIndex changed = variation_.value().row;
  const RowBlock block{changed.b, changed.h, 1, lengths_of(case_, changed.b).seq_q - kRows, kRows};
  if (block.first_row < 0) return;
  Tensor& got = seen_.at(Role::out);
  live_.read(Role::out, block, got);
  std::vector<RowIndex> rows;
  for_each_row(block, [&](RowIndex index) { rows.push_back(index); });
  const std::uint64_t seed = draws_.bits();
  const auto dropped_at = [&](double rate) {
    const auto drop = [&](RowIndex index, std::int64_t, std::span<double> factors) {
      Draws draws({seed, Stream::variation}, index.row);
      for (double& factor : factors)
        factor = rate > 0 && draws.chance(rate) ? 0 : 1 / (1 - case_.dropout);
    };
    return compute_reference(case_, inputs_, groups_of(case_, rows),
                             {drop, verifier_.accuracy()})[Role::out];
  };
  const ReferenceRows whole = dropped_at(0);
  const auto count_whole = [&](auto row_at) {
    std::int64_t count = 0;
    for (std::size_t i = 0; i < rows.size(); ++i) {
      std::vector<double> row = row_at(i);
      std::ranges::transform(row, whole.row(i), row.begin(), std::minus());
      count += norm_of(row) > whole.limits[i] ? 0 : 1;
    }
    return count;
  };
  if (count_whole([&](std::size_t i) { return load_row(got, rows[i]); }) < kRows) return;
  const ReferenceRows ours = dropped_at(case_.dropout);
  if (count_whole([&](std::size_t i) {
        return std::vector(ours.row(i).begin(), ours.row(i).end());
      }) > kRows / 8)
    return;
  throw Wrong(fmt::format("nothing is dropped in {} rows from {} on", kRows,
                          name_of(Role::out, rows.front())));
}

void Audit::judge_witness(Witness& witness) {
  const auto [b, h, row] = witness.variation.row;
  apply(witness.variation, inputs_);
  for (const auto& [role, bytes] : witness.rows) {
    std::ranges::copy(bytes, seen_.at(role).row(b, h, row));
    if (case_.dropout == 0) {
      verifier_.judge_rows(inputs_, role, seen_.at(role), {witness.variation.row});
    } else if (role == Role::out) {
      judge_under_dropout(witness.variation);
    }
  }
  undo(witness.variation, inputs_);
}

void Audit::conclude() {
  Clock::time_point start = Clock::now();
  credit_ += (start - round_start_) / kRoundTimePerCredit;
  const auto charge = [&] {
    const Clock::time_point now = Clock::now();
    credit_ -= now - std::exchange(start, now);
  };
  const bool is_due = ++rounds_ <= kRoundsAlwaysJudged || credit_.count() > 0;
  if (is_due && case_.pass != Pass::forward) check_sums();
  if (is_due && case_.pass != Pass::backward && case_.dropout > 0) check_for_drops();
  take_back();

  draws_.shuffle(witnesses_);
  const auto stale = std::ranges::find_if(witnesses_, &Witness::looks_stale);
  if (stale != witnesses_.end()) judge_witness(*stale);
  std::ranges::stable_partition(witnesses_,
                                [](const Witness& w) { return w.variation.key.has_value(); });
  for (std::size_t i = 0; i < witnesses_.size() && (i == 0 ? is_due : credit_.count() > 0); ++i) {
    judge_witness(witnesses_[i]);
    charge();
  }
  witnesses_.clear();
  acquitted_ = 0;
}

void Audit::restore() { live_.write(std::exchange(unsent_, {})); }

}  // namespace sdpa
