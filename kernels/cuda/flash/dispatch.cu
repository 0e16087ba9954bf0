#include <algorithm>
#include <functional>
#include <numeric>
#include <queue>

#include "kernels/cuda/common/scores.cuh"
#include "kernels/cuda/flash/dispatch.h"
#include "kernels/cuda/flash/packed_mask.h"
#include "kernels/cuda/flash/tensor_map.h"
#include "kernels/cuda/flash/variants.h"

namespace sdpa::kernels::cuda::hopper {
namespace {

// Tiles and patches are counted in an int, with room to stride past the last.
constexpr double kMaxCount = 1 << 30;

bool has_additive_mask(const Problem& p) { return p.mask && p.mask.dtype != DType::boolean; }

// Why no forward variant can do the problem, or null.
const char* forward_obstacle(const Problem& p) {
  if (p.is_quantised()) return "the Hopper kernels read no quantised tensors";
  if (p.page_size % kWarpRows != 0) return "the Hopper kernels need pages in multiples of 16 keys";
  if (!suits_tma(p.q) || !suits_tma(p.k) || !suits_tma(p.v) || !suits_tma(p.out)) {
    return "the Hopper kernels need dims and strides in multiples of 8, and no stride of 0";
  }
  // A row whose scores are all far from zero has a log-sum-exp too coarse to give its weights
  // back. The mma.sync kernels keep the rest of it from one pass to the other.
  if (has_additive_mask(p) && p.pass != SDPA_PASS_FORWARD) {
    return "the Hopper kernels give no gradients under an additive mask";
  }
  if (has_additive_mask(p) && p.mask.dtype != p.dtype()) {
    return "the Hopper kernels need a mask of bools or of the inputs' type";
  }
  const int longest = std::max(p.seq_q, p.seq_kv);
  if (1.0 * p.batch * p.heads * ceil_div(longest, kGroupRows) > kMaxCount ||
      (p.mask && packed_shape(p.mask, p.seq_kv).patches() > kMaxCount)) {
    return "the Hopper kernels take at most 2^30 tiles";
  }
  return nullptr;
}

const char* backward_obstacle(const Problem& p) {
  if (p.mask && packed_shape(transposed(p.mask), p.seq_q).patches() > kMaxCount) {
    return "the Hopper kernels take at most 2^30 tiles";
  }
  if (!suits_tma(p.grad_out) || !suits_tma(p.grad_q) || !suits_tma(p.grad_k) ||
      !suits_tma(p.grad_v)) {
    return "the Hopper backward kernel needs strides in multiples of 8";
  }
  return nullptr;
}

// Whether the problem fills wgmma's 64 rows well enough to gain from them.
bool suits_wgmma(const Problem& p, int multiprocessors) {
  if (p.seq_kv <= kGroupRows) return false;
  // A call this short does not repay the launch that packs a mask.
  const double tiles = 1.0 * p.batch * p.heads * ceil_div(p.seq_q, kGroupRows);
  if (has_additive_mask(p) && p.seq_kv <= 256 && tiles <= multiprocessors) return false;
  // Packing an additive mask costs more than reading it once.
  if (has_additive_mask(p) && p.mask.shape[2] > 1 &&
      p.mask.shape[0] * p.mask.shape[1] == std::int64_t{p.batch} * p.heads) {
    return false;
  }
  double pairs = 0;
  double padded_pairs = 0;
  for (int b = 0; b < (p.host_lengths != nullptr ? p.batch : 1); ++b) {
    const Band band = p.host_band(b);
    pairs += 1.0 * band.seq_q * band.seq_kv;
    padded_pairs += 1.0 * round_up(band.seq_q, kGroupRows) * band.seq_kv;
  }
  return pairs > padded_pairs / 2;
}

bool fits(const ForwardShape& shape, const Problem& p) {
  return p.head_dim <= shape.dim && p.head_dim_v <= shape.dim_v &&
         ((p.page_size == 0 && !p.lengths) || shape.takes_lengths_and_pages()) &&
         (shape.general || (has_plain_scores(p) && p.dropout == 0 && !KeyRules(p).has_gap()));
}

bool fits(const BackwardShape& shape, const Problem& p) {
  return std::max(p.head_dim, p.head_dim_v) <= shape.dim &&
         (shape.general || (!p.mask && p.dropout == 0 && p.softcap == 0 && !p.alibi_slopes));
}

// The variants that can do the problem and that the option `wanted` allows.
template <class Shapes>
std::vector<int> candidates(const Shapes& shapes, const Problem& p, const std::string& wanted,
                            const char* obstacle) {
  if (wanted == kMma) return {};
  std::vector<int> variants;
  for (int i = 0; obstacle == nullptr && i < std::ssize(shapes); ++i) {
    const bool allowed = wanted == kAuto || wanted == kWgmma || wanted == name_of(shapes[i]);
    if (allowed && fits(shapes[i], p)) variants.push_back(i);
  }
  refuse_if(variants.empty() && wanted != kAuto,
            obstacle != nullptr ? obstacle : wanted + " does not cover these dims and features");
  return variants;
}

// All of a step's keys, or as many as always lie in one page.
int keys_together(const Problem& p, const ForwardShape& s) { return std::gcd(s.keys, p.page_size); }

// A rough model of a step's cycles, which only ranks shapes, as they rank on an H100.
// The tensor cores work for all groups; a group's own Q K' and softmax come one after the other.
// The producer starts one copy at a time, which can be the limit where pages are small.
double step_cycles(const Problem& p, const ForwardShape& s) {
  constexpr double kTermsPerCycle = 32;  // of 64 rows
  constexpr double kFixed = 200;
  constexpr double kCopy = 64;
  const double products = s.groups * s.keys * (s.dim + s.dim_v) / kTermsPerCycle;
  const double alone = s.keys * (s.dim / kTermsPerCycle + 9);
  const int copies = s.keys / keys_together(p, s) * (s.dim + s.dim_v) / kBoxColumns;
  const double busy = std::max({products, alone, copies * kCopy}) + kFixed;
  return busy * (s.general ? 1.15 : 1) * (s.holds_q ? 0.96 : 1);
}

double tile_cycles(const Problem& p, const ForwardShape& s, const RowTile& tile) {
  // Without room in shared memory, the output leaves from registers.
  const double epilogue = s.output_bytes() > 0 ? 300 : 600;
  const BlockSpan span = key_blocks(KeyRules(p), tile, s.rows(), s.keys);
  return std::max(span.count(), 1) * step_cycles(p, s) + epilogue;
}

// Tiles line up with the end of the rows, so that a causal head's short tile is its cheapest.
int last_row_of(const Band& band, int rows) { return round_up(band.seq_q, kGroupRows) - rows; }

// One head's tiles, longest first: of the whole batch if it is ragged, and else of one entry.
std::vector<RowTile> row_tiles(const Problem& p, const ForwardShape& s) {
  std::vector<RowTile> tiles;
  for (int b = 0; b < (p.host_lengths != nullptr ? p.batch : 1); ++b) {
    const Band band = p.host_band(b);
    for (int row = last_row_of(band, s.rows()); row > -s.rows(); row -= s.rows()) {
      tiles.push_back({b, 0, row, Lengths::of(band)});
    }
  }
  std::stable_sort(tiles.begin(), tiles.end(), [&](const RowTile& a, const RowTile& b) {
    return tile_cycles(p, s, a) > tile_cycles(p, s, b);
  });
  return tiles;
}

int heads_sharing_tiles(const Problem& p) {
  return p.host_lengths != nullptr ? p.heads : p.batch * p.heads;
}

struct Estimate {
  double cycles = kInfinity;  // until the last multiprocessor finishes
  double mean_cycles = 0;     // of a multiprocessor
};

// Each multiprocessor takes the longest tile left. Every head has `tiles`, in cycles, longest
// first.
Estimate estimate(const std::vector<double>& tiles, int heads, int multiprocessors) {
  const int rounds = heads / multiprocessors;  // that every multiprocessor has of each tile
  std::priority_queue<double, std::vector<double>, std::greater<>> loads(
      {}, std::vector<double>(multiprocessors));
  double of_head = 0;
  double most = 0;
  for (const double cycles : tiles) {
    of_head += cycles;
    for (int i = 0; i < heads % multiprocessors; ++i) {
      const double load = loads.top() + cycles;
      loads.pop();
      loads.push(load);
      most = std::max(most, load);
    }
  }
  return {rounds * of_head + most, of_head * heads / multiprocessors};
}

Estimate estimate(const Problem& p, const ForwardShape& s, int multiprocessors) {
  std::vector<double> tiles;
  for (const RowTile& tile : row_tiles(p, s)) tiles.push_back(tile_cycles(p, s, tile));
  return estimate(tiles, heads_sharing_tiles(p), multiprocessors);
}

double backward_cycles(const Problem& p, const BackwardShape& s, int shares, int multiprocessors) {
  constexpr double kStep = 2560;  // on the tensor cores
  const double ends =
      (shares == 1 ? 2 : 4) * kStep;  // loading the keys, and storing their gradients
  const bool ragged = p.host_lengths != nullptr;
  const int heads = p.group() / shares;
  std::vector<double> tiles;
  for (int b = 0; b < (ragged ? p.batch : 1); ++b) {
    for (int key = 0; key < p.seq_kv; key += BackwardShape::kKeys) {
      const BlockSpan span =
          row_blocks(KeyRules(p), Lengths::of(p.host_band(b)), key, BackwardShape::kKeys, s.rows());
      tiles.push_back(kStep * heads * (span.end - span.begin) + ends);
    }
  }
  std::sort(tiles.begin(), tiles.end(), std::greater<>());
  return estimate(tiles, (ragged ? 1 : p.batch) * p.kv_heads * shares, multiprocessors).cycles;
}

// More shares fill the chip where key heads are few, and cost memory, so each must gain a tenth.
int shares_for(const Problem& p, const BackwardShape& s, int multiprocessors) {
  int best = 1;
  double least = backward_cycles(p, s, best, multiprocessors);
  for (int shares = 2; shares <= std::min(p.group(), multiprocessors); ++shares) {
    if (p.group() % shares != 0) continue;
    const double cycles = backward_cycles(p, s, shares, multiprocessors);
    if (cycles < 0.9 * least) {
      least = cycles;
      best = shares;
    }
  }
  return best;
}

// Whether a few long tiles would leave most of the chip idle. The mma.sync kernels split their
// keys.
bool is_lopsided(const Problem& p, const Estimate& estimate) {
  constexpr int kKeysWorthSplitting = 2048;
  return p.seq_kv >= kKeysWorthSplitting && estimate.cycles > 3 * estimate.mean_cycles;
}

// What heads that read the same keys need.
struct Appetite {
  int heads = 1;
  double bytes = 0;
  double work = 0;  // of one of them, over that of its longest tile
};

// As many of the `heads` as L2 holds; but enough to give every multiprocessor a longest tile's
// work, or that tile of the last section would finish alone.
int section_of(int heads, const Appetite& unit, const DeviceProperties& device,
               const Options& options) {
  const double fitting = std::floor(device.l2_bytes * (options.l2_percent / 100.0) / unit.bytes);
  const double filling = std::ceil(device.multiprocessors / (unit.work * unit.heads));
  return static_cast<int>(std::min<double>(std::max(fitting, filling) * unit.heads, heads));
}

Schedule schedule_for(const Problem& p, const ForwardShape& s, const Order& order,
                      const DeviceProperties& device, const Options& options) {
  const bool even = !KeyRules(p).hides() && !p.mask && p.host_lengths == nullptr;
  const bool pairs =
      even && p.page_size == 0 && order.blocks % 2 == 0 && device.multiprocessors >= 2;
  refuse_if(
      options.schedule == Schedule::paired && !pairs,
      "schedule paired needs an even number of row tiles that all see the same keys, unpaged");
  if (options.schedule != Schedule::automatic) return options.schedule;
  if (order.tiles() <= device.multiprocessors) return Schedule::strided;
  if (!even) return Schedule::drawn;
  // At dim 64 the softmax is the limit, not the loads.
  return pairs && s.dim > kBoxColumns ? Schedule::paired : Schedule::strided;
}

ForwardChoice arrange(const Problem& p, int variant, const DeviceProperties& device,
                      const Options& options) {
  const ForwardShape& s = kForwardShapes[variant];
  ForwardChoice choice{.variant = variant};
  Order& order = choice.order;
  order.heads = heads_sharing_tiles(p);
  const double key_bytes = 2.0 * (p.head_dim + p.head_dim_v);
  if (p.host_lengths != nullptr) {
    choice.ragged = row_tiles(p, s);
    order.blocks = static_cast<int>(choice.ragged.size());
    Appetite unit{p.group()};
    for (int b = 0; b < p.batch; ++b) unit.bytes += p.host_band(b).seq_kv * key_bytes;
    for (const RowTile& tile : choice.ragged) unit.work += tile_cycles(p, s, tile);
    unit.work /= tile_cycles(p, s, choice.ragged.front());
    order.section = section_of(order.heads, unit, device, options);
  } else {
    choice.last_row = last_row_of(p.host_band(0), s.rows());
    order.blocks = ceil_div(p.seq_q, s.rows());
    // Equal tiles need no sorting. Under a mask, a wide section's heads share its rows in L2.
    const Appetite unit{p.group(), p.seq_kv * key_bytes, order.blocks / 2.0};
    order.section = !KeyRules(p).hides() && !p.mask
                        ? p.group()
                        : section_of(order.heads, unit, device, options);
  }
  choice.schedule = schedule_for(p, s, order, device, options);
  order.blocks /= choice.cluster();
  choice.box_keys = keys_together(p, s) / choice.cluster();
  choice.clusters = std::min(order.tiles(), device.multiprocessors / choice.cluster());
  return choice;
}

}  // namespace

std::optional<ForwardChoice> choose_forward(const Problem& p, const DeviceProperties& device,
                                            const Options& options) {
  if (options.forward == kAuto && !suits_wgmma(p, device.multiprocessors)) return {};
  std::optional<int> best;
  Estimate least;
  for (const int variant : candidates(kForwardShapes, p, options.forward, forward_obstacle(p))) {
    const Estimate own = estimate(p, kForwardShapes[variant], device.multiprocessors);
    if (own.cycles < least.cycles) {
      least = own;
      best = variant;
    }
  }
  if (!best || (options.forward == kAuto && is_lopsided(p, least))) return {};
  return arrange(p, *best, device, options);
}

std::optional<BackwardChoice> choose_backward(const Problem& p, const DeviceProperties& device,
                                              const Options& options) {
  const auto variants = candidates(kBackwardShapes, p, options.backward, backward_obstacle(p));
  if (variants.empty()) return {};
  const int variant = variants.front();
  const int shares = options.shares != 0
                         ? std::gcd(options.shares, p.group())
                         : shares_for(p, kBackwardShapes[variant], device.multiprocessors);
  Order order{p.batch * p.kv_heads * shares, ceil_div(p.seq_kv, BackwardShape::kKeys)};
  if (KeyRules(p).hides()) {
    const double bytes = 1.0 * p.group() / shares * p.seq_q * (6 * p.head_dim + 2 * p.head_dim_v);
    order.section = section_of(order.heads, {1, bytes, order.blocks / 2.0}, device, options);
  }
  return BackwardChoice{variant, shares, order};
}

}  // namespace sdpa::kernels::cuda::hopper
