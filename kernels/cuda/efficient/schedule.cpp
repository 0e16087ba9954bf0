#include "kernels/cuda/efficient/schedule.h"

#include <fmt/format.h>

#include <algorithm>
#include <optional>
#include <span>

#include "kernels/cuda/common/launch.h"
#include "kernels/cuda/common/plain_scores.h"

namespace sdpa::kernels::cuda::efficient {
namespace {

constexpr int kShortRows = 64;  // up to so many packed rows, reading the keys is the work
// What starting a block and merging splits are taken to cost, as keys.
constexpr int kStartCost = 128;
constexpr int kMergeCost = 256;
// One block reads this much of partial results in less time than a launch takes.
constexpr int kLastBlockBytes = 128 * 1024;

std::span<const Variant> variants_of(const Problem& p) {
  if (p.is_quantised()) return kQuantisedVariants;
  const DType dtype = p.dtype();
  if (size_of(dtype) == 2) return kVariants<2>;
  if (size_of(dtype) == 4) return kVariants<4>;
  refuse_dtype(dtype);
}

// The batch entries that one launch serves.
struct Load {
  std::vector<int> entries;  // empty: all, and all alike
  int rows = 0;              // the most packed rows
  int keys = 0;              // the most keys
  std::int64_t heads = 0;    // key heads, over the entries
};

class Planner {
 public:
  Planner(const Geometry& geometry, const DeviceProperties& device, const Tuning& tuning)
      : g_(geometry), p_(geometry.p), cache_(p_), device_(device), tuning_(tuning) {}

  ForwardLaunch plan(const Load& load) const {
    ForwardLaunch launch{.tiling = choose_tiling(load)};
    launch.slot_rows = std::min(load.rows, launch.tiling.rows());
    launch.splits = load.entries.empty() ? schedule_alike(load, launch) : list_work(load, launch);
    if (launch.splits > 1) {
      const bool little =
          std::int64_t{4} * launch.splits * launch.slot_rows * p_.head_dim_v <= kLastBlockBytes;
      launch.merge =
          launch.tiling.variant.divides_keys && little ? Merge::last_block : Merge::second_kernel;
    }
    return launch;
  }

 private:
  static bool allows(int wanted, int value) { return wanted == 0 || wanted == value; }

  int key_bytes() const { return p_.is_quantised() ? cache_.key_bytes() : g_.pair_pitch(); }

  // One warp, or two side by side, of the variant for this head_dim_v.
  std::optional<Tiling> narrowest(bool divides_keys) const {
    for (const int value_warps : {1, 2}) {
      for (const Variant& variant : variants_of(p_)) {
        if (!variant.unrolled && variant.divides_keys == divides_keys &&
            variant.columns * value_warps >= p_.head_dim_v &&
            (value_warps == 1 || 2 * variant.columns == kMaxValueDim)) {
          return Tiling{.variant = variant, .value_warps = value_warps};
        }
      }
    }
    return std::nullopt;
  }

  Tiling with_memory(Tiling tiling, const Load& load) const {
    const int used_stages = std::min(tiling.stages, ceil_div(load.keys, tiling.keys()));
    tiling.exchange_offset = cache_.parts * tiling.rows() * g_.key_shape.pitch() +
                             used_stages * tiling.keys() * key_bytes();
    tiling.shared_bytes = tiling.exchange_offset;
    if (tiling.value_warps > 1) {
      tiling.shared_bytes += tiling.warps() * kTileRows * tiling.variant.keys * 4;
    }
    if (tiling.variant.divides_keys) {
      const int partials = tiling.key_warps * tiling.rows() * partial_pitch(g_.value_shape);
      tiling.shared_bytes = std::max(tiling.shared_bytes, partials);
    }
    return tiling;
  }

  int resident(const Tiling& tiling) const {
    return resident_blocks(device_, tiling.shared_bytes, tiling.warps());
  }

  // The most resident warps; of equals, 4 warps a block, whose barriers leave another block
  // running.
  std::optional<Tiling> long_tiling(const Load& load) const {
    std::optional<Tiling> tiling = narrowest(false);
    std::optional<Tiling> best;
    if (!tiling) return best;
    const int wanted = ceil_div(load.rows, tiling->rows());
    for (const int warps : {4, 8, 2, 1}) {
      for (const int stages : {kMaxStages, 2}) {
        if (!allows(tuning_.warps, warps) || !allows(tuning_.stages, stages)) continue;
        tiling->row_warps = std::clamp(warps / tiling->value_warps, 1, wanted);
        tiling->stages = stages;
        const Tiling sized = with_memory(*tiling, load);
        if (resident(sized) * sized.warps() > (best ? resident(*best) * best->warps() : 0)) {
          best = sized;
        }
      }
    }
    return best;
  }

  std::optional<Variant> unrolled_variant() const {
    if (!g_.aligned || g_.longest_run < kTileRows || !has_plain_scores(p_) || p_.dropout != 0 ||
        g_.rules.has_gap()) {
      return std::nullopt;
    }
    for (const Variant& variant : variants_of(p_)) {
      if (variant.unrolled && variant.columns == p_.head_dim && variant.columns == p_.head_dim_v) {
        return variant;
      }
    }
    return std::nullopt;
  }

  // 4 warps a block; 8 where only one block fits, and there are rows enough to keep them busy.
  std::optional<Tiling> unrolled_tiling(const Load& load) const {
    const std::optional<Variant> variant = unrolled_variant();
    if (!variant || !allows(tuning_.stages, kUnrolledStages)) return std::nullopt;
    const auto of_warps = [&](int warps) -> std::optional<Tiling> {
      const int row_bytes = g_.key_shape.padded_bytes;
      const Tiling tiling{
          .variant = *variant,
          .row_warps = warps,
          .stages = kUnrolledStages,
          .shared_bytes = warps * staggered_bytes(variant->row_tiles * kTileRows, row_bytes) +
                          2 * kUnrolledStages * staggered_bytes(variant->keys, row_bytes)};
      if (resident(tiling) == 0 || !allows(tuning_.warps, warps)) return std::nullopt;
      return tiling;
    };
    const std::optional<Tiling> four = of_warps(kFewestUnrolledWarps);
    const std::optional<Tiling> eight = of_warps(kMaxWarps);
    if (!four) return eight;
    const int tiles = ceil_div(load.rows, four->rows());
    const bool plenty = tiles > 1 && load.heads * tiles > device_.multiprocessors;
    return eight && resident(*four) == 1 && plenty ? eight : four;
  }

  std::optional<Tiling> tall_tiling(const Load& load) const {
    if (tuning_.kernel == Tuning::Kernel::long_rows) return long_tiling(load);
    const std::optional<Tiling> unrolled = unrolled_tiling(load);
    return unrolled || tuning_.kernel == Tuning::Kernel::unrolled ? unrolled : long_tiling(load);
  }

  // For one block of 8 warps on a multiprocessor, or two of 4.
  std::optional<Tiling> short_tiling(const Load& load, int blocks) const {
    std::optional<Tiling> tiling = narrowest(true);
    if (!tiling) return tiling;
    const int warps = kMaxWarps / blocks / tiling->value_warps;
    const int row_tiles = ceil_div(std::min(load.rows, kShortRows), kTileRows);
    const int key_tiles = ceil_div(load.keys, tiling->variant.keys);
    // Fewer rows would read the keys again, so they are given up last, and only by a lone block.
    const int fewest_row_warps = blocks == 1 ? 1 : row_tiles;
    for (int rows = std::min(row_tiles, warps); rows >= fewest_row_warps; rows /= 2) {
      for (int keys = std::min(warps / rows, key_tiles); keys >= 1; keys /= 2) {
        for (const int stages : {kMaxStages, 2}) {
          tiling->row_warps = rows;
          tiling->key_warps = keys;
          tiling->stages = stages;
          const Tiling sized = with_memory(*tiling, load);
          if (resident(sized) >= blocks && allows(tuning_.stages, stages)) return sized;
        }
      }
    }
    return std::nullopt;
  }

  // Reading a plain cache, an H100 is fastest with about 64 KB in flight on each multiprocessor,
  // from one block. Pages need more warps, to hide their look-ups.
  std::optional<Tiling> streaming_tiling(const Load& load, bool few_blocks) const {
    constexpr int kFewestKeys = 2048;  // for which a block's start need not overlap another's end
    if (tuning_ != Tuning{} || !load.entries.empty() || load.rows > kTileRows ||
        p_.page_size != 0 || size_of(p_.dtype()) != 2 || p_.is_quantised()) {
      return std::nullopt;
    }
    const bool suits = few_blocks ? p_.head_dim == 128 && p_.head_dim_v == 128
                                  : load.keys >= kFewestKeys && p_.head_dim <= 256;
    if (!suits) return std::nullopt;
    const Tuning tuning = few_blocks ? Tuning{.warps = 4} : Tuning{.stages = 2};
    std::optional<Tiling> tiling =
        Planner(g_, device_, tuning).short_tiling(load, few_blocks ? 2 : 1);
    if (tiling) tiling->alone = true;
    return tiling;
  }

  Tiling choose_tiling(const Load& load) const {
    const std::optional<Tiling> tall = tall_tiling(load);
    const std::int64_t short_blocks = load.heads * ceil_div(load.rows, kShortRows);
    const bool few_blocks = short_blocks <= device_.multiprocessors;
    if (const std::optional<Tiling> streaming = streaming_tiling(load, few_blocks))
      return *streaming;
    // Small problems also take the short kernels, which spread them over more warps.
    const bool small = few_blocks && load.keys <= 1024;
    const bool wants_long = tuning_.kernel == Tuning::Kernel::automatic
                                ? tall && load.rows > kShortRows && !small
                                : tuning_.kernel != Tuning::Kernel::short_rows;
    const bool wants_two = tuning_.warps == 0 ? !few_blocks : tuning_.warps < kMaxWarps;
    std::optional<Tiling> tiling = wants_long ? tall : short_tiling(load, wants_two ? 2 : 1);
    if (!tiling && !wants_long && tuning_.warps == 0) tiling = short_tiling(load, 1);
    refuse_if(!tiling, tuning_ == Tuning{}
                           ? "no tile of these head dimensions fits in this GPU's shared memory"
                           : "no kernel that takes this case meets the options");
    return *tiling;
  }

  int capacity(const Tiling& tiling) const {
    return device_.multiprocessors * (tiling.alone ? 1 : resident(tiling));
  }

  int steps_of(const Tiling& tiling, const Band& band, int first_row) const {
    const KeyRange seen = g_.reach_of(Lengths::of(band), first_row, tiling.rows()).some;
    const KeyWalk walk = KeyWalk::over(seen, g_.rules.prefix(), tiling.keys());
    const KeyRange keys = Work{}.share_of(walk.places, tiling.keys());
    return ceil_div(keys.end - keys.begin, tiling.keys());
  }

  // The splits that finish soonest, counting whole waves of blocks.
  int choose_splits(const Tiling& tiling, std::int64_t tiles, int steps) const {
    if (tuning_.splits > 0) return std::clamp(steps, 1, tuning_.splits);
    const int wave = capacity(tiling);
    const auto cost = [&](int splits) {
      const std::int64_t keys = std::int64_t{ceil_div(steps, splits)} * tiling.keys() + kStartCost;
      return ceil_div(tiles * splits, wave) * keys + (splits > 1 ? kMergeCost : 0);
    };
    int best = 1;
    for (int splits = 2; splits <= steps && tiles * splits <= 4 * wave; ++splits) {
      if (cost(splits) < cost(best)) best = splits;
    }
    return 10 * cost(best) < 9 * cost(1) ? best : 1;
  }

  // These two return the most splits of any tile.
  int schedule_alike(const Load& load, ForwardLaunch& launch) const {
    const Tiling& tiling = launch.tiling;
    const int tiles = ceil_div(load.rows, tiling.rows());
    const int steps = steps_of(tiling, p_.host_band(0), (tiles - 1) * tiling.rows());
    const int splits = choose_splits(tiling, load.heads * tiles, steps);
    launch.blocks = checked_blocks(load.heads * tiles * splits);
    launch.slots = splits > 1 ? launch.blocks : 0;
    const std::int64_t head_bytes = std::int64_t{load.keys} * key_bytes();
    const auto section = static_cast<int>(
        std::clamp<std::int64_t>(device_.l2_bytes / 4 / head_bytes, 1, load.heads));
    launch.schedule = {.splits = Divisor(splits),
                       .kv_heads = Divisor(p_.kv_heads),
                       .tiles = tiles,
                       .heads = static_cast<int>(load.heads),
                       .section = section,
                       .section_tiles = Divisor(section * tiles)};
    return splits;
  }

  // Splits each tile that is longer than half of an even share, and lists the longest first.
  int list_work(const Load& load, ForwardLaunch& launch) const {
    const Tiling& tiling = launch.tiling;
    std::vector<std::pair<int, Work>> tiles;  // with their steps
    std::int64_t total_steps = 0;
    for (const int batch : load.entries) {
      const Band band = p_.host_band(batch);
      for (int row = 0; row < band.seq_q * p_.group(); row += tiling.rows()) {
        tiles.emplace_back(
            steps_of(tiling, band, row),
            Work{.batch = batch, .first_row = row, .seq_q = band.seq_q, .seq_kv = band.seq_kv});
        total_steps += std::int64_t{tiles.back().first} * p_.kv_heads;
      }
    }
    const std::int64_t most_steps = std::max<std::int64_t>(
        ceil_div(total_steps, 2 * capacity(tiling)), ceil_div(2 * kMergeCost, tiling.keys()));
    int most_splits = 1;
    for (auto& [steps, work] : tiles) {
      work.splits = std::max(static_cast<int>(ceil_div<std::int64_t>(steps, most_steps)), 1);
      if (tuning_.splits > 0) work.splits = std::clamp(steps, 1, tuning_.splits);
      steps = ceil_div(steps, work.splits);
      most_splits = std::max(most_splits, work.splits);
    }
    std::ranges::stable_sort(tiles, std::greater(), &std::pair<int, Work>::first);
    for (auto [steps, work] : tiles) {
      for (work.kv_head = 0; work.kv_head < p_.kv_heads; ++work.kv_head) {
        work.first_slot = launch.slots;
        if (work.splits > 1) launch.slots += work.splits;
        for (work.split = 0; work.split < work.splits; ++work.split) launch.list.push_back(work);
      }
    }
    launch.blocks = checked_blocks(std::ssize(launch.list));
    return most_splits;
  }

  const Geometry& g_;
  const Problem& p_;
  CacheLayout cache_;
  DeviceProperties device_;
  Tuning tuning_;
};

std::vector<Load> loads_of(const Problem& p) {
  if (p.host_lengths == nullptr) {
    return {{.rows = p.seq_q * p.group(),
             .keys = p.seq_kv,
             .heads = std::int64_t{p.batch} * p.kv_heads}};
  }
  // Single-token queries keep to the tile that they need, whatever else is in the batch.
  const int short_rows = round_up(p.group(), kTileRows);
  std::vector<Load> loads(2);
  for (int batch = 0; batch < p.batch; ++batch) {
    const Band band = p.host_band(batch);
    const int rows = band.seq_q * p.group();
    if (rows == 0) continue;
    Load& load = loads[rows <= short_rows ? 1 : 0];
    load.entries.push_back(batch);
    load.rows = std::max(load.rows, rows);
    load.keys = std::max({load.keys, band.seq_kv, 1});
    load.heads += p.kv_heads;
  }
  std::erase_if(loads, [](const Load& load) { return load.entries.empty(); });
  return loads;
}

}  // namespace

std::vector<ForwardLaunch> plan_forward(const Geometry& geometry, const DeviceProperties& device,
                                        const Tuning& tuning) {
  std::vector<ForwardLaunch> launches;
  for (const Load& load : loads_of(geometry.p)) {
    launches.push_back(Planner(geometry, device, tuning).plan(load));
  }
  return launches;
}

std::string text_of(const ForwardLaunch& launch) {
  const Tiling& tiling = launch.tiling;
  const char* tall = tiling.variant.unrolled ? "unrolled" : "long";
  std::string text =
      fmt::format("{} {}x{}, {} warps, {} stages", tiling.variant.divides_keys ? "short" : tall,
                  tiling.rows(), tiling.keys(), tiling.warps(), tiling.stages);
  if (launch.merge == Merge::nobody) return text;
  return fmt::format("{}, {} splits merged by {}", text, launch.splits,
                     launch.merge == Merge::last_block ? "the last block" : "a second kernel");
}

}  // namespace sdpa::kernels::cuda::efficient
