#include "bench/results/efficiency.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <utility>

#include "bench/base/numbers.h"
#include "bench/problem/alibi.h"
#include "bench/problem/flops.h"
#include "bench/results/statistics.h"

namespace sdpa {
namespace {

// Waste below this is the ordinary cost of tiles and of the softmax.
constexpr double kNotableWaste = 1.5;
// From this share of its roof on, the roof explains a time.
constexpr double kNearRoof = 0.7;

std::optional<double> quotient(std::optional<std::uint64_t> count, std::uint64_t needed) {
  if (!count || needed == 0) return {};
  return static_cast<double>(*count) / static_cast<double>(needed);
}

// `unit_gain` is how many times as fast as the case's peak its FLOPs may be done.
std::optional<Roof> roof_at_peaks(const Result& result, const Run& run, double unit_gain = 1) {
  // The peaks say nothing of a backend's own device.
  if (!run.peaks || result.time->timer == kHostTimer) return {};
  const Peaks& peaks = *run.peaks;
  const auto peak = peaks.flops_per_s.find(peak_name(peaks, result.problem));
  if (peak == peaks.flops_per_s.end() || !(peak->second > 0 && peaks.bytes_per_s > 0)) return {};

  // Between warm calls the caches may keep their fill, and a cold call ends before they have
  // written its output back. Only the rest must pass through memory.
  const double bytes = result.bytes;
  const double cacheable = run.measure.cache == Cache::cold ? written_bytes(result.problem) : bytes;
  const double kept = std::min<double>({bytes, cacheable, 1.0 * peaks.cache_bytes});
  const double cache_s = peaks.cached_bytes_per_s > 0 ? kept / peaks.cached_bytes_per_s : 0;
  const double compute_s = result.useful_flops / (unit_gain * peak->second);
  const std::array<Roof, 4> roofs{{{Bound::compute, 1e6 * compute_s},
                                   {Bound::memory, 1e6 * (bytes - kept) / peaks.bytes_per_s},
                                   {Bound::cache, 1e6 * cache_s},
                                   {Bound::launch, peaks.launch_us}}};
  Roof roof = std::ranges::max(roofs, {}, &Roof::limit_us);
  roof.share = roof.limit_us / result.time->median_us;
  return roof;
}

// How many times as fast as the case's own peak a unit for 8 bits can be: as measured, or twice as
// fast as the fastest other.
double gain_of_8_bits(const Peaks& peaks, const Case& c) {
  double fastest = 0;
  for (const auto& [dtype, rate] : peaks.flops_per_s)
    fastest = std::max(fastest, dtype == name_of(DType::fp8_e4m3) ? rate : 2 * rate);
  return fastest / peaks.flops_per_s.at(peak_name(peaks, c));
}

// The read loop knows which cache holds the bytes, and how fast the machine was at the time.
std::optional<Roof> roof_of(const Result& result, const Run& run) {
  const std::optional<Roof> roof = roof_at_peaks(result, run);
  if (!roof || result.time->read_loop_us.empty()) return roof;
  const double read_us = median(result.time->read_loop_us);
  if (!(read_us > (roof->bound == Bound::compute ? roof->limit_us : 0))) return roof;
  const bool is_cached = run.measure.cache != Cache::cold &&
                         std::cmp_less(result.bytes, run.peaks.value().cache_bytes);
  return Roof{is_cached ? Bound::cache : Bound::memory, read_us, read_us / result.time->median_us,
              true};
}

// Executed FLOPs over those that the kernel's units need. Beside tensor FLOPs the scalar ones are
// the softmax, and tensor cores take three passes for fp32: neither is padding.
double padding_of(const Efficiency& efficiency, const Result& result) {
  if (!result.counters) return 0;
  const double tensor = quotient(result.counters->tensor_flops, result.useful_flops).value_or(0);
  if (tensor == 0) return efficiency.flop_waste.value_or(0);
  return result.problem.dtype == DType::fp32 ? tensor / 3 : tensor;
}

std::string padding_verdict(double waste, const Result& result) {
  const bool is_dense = waste * result.useful_flops < kNotableWaste * result.dense_flops;
  const bool hides_much = result.dense_flops >= kNotableWaste * result.useful_flops;
  const char* what = is_dense && hides_much ? "on hidden pairs" : "padding";
  if (waste >= 9.5) return fmt::format("{:.0f} of {:.0f} FLOPs are {}", waste - 1, waste, what);
  return fmt::format("{:.0f}% of its FLOPs are {}", 100 * (1 - 1 / waste), what);
}

std::string roof_verdict(const Roof& roof) {
  const std::string share = fmt::format("{:.{}f}%", 100 * roof.share, roof.share < 0.01 ? 2 : 0);
  const bool is_near = roof.share >= kNearRoof;
  const std::string unexplained = "no cause found; it reaches " + share;
  if (roof.is_read_loop) {
    return (is_near ? fmt::format("bound by {}, {}", name_of(roof.bound), share) : unexplained) +
           " of the speed of a loop that only reads";
  }
  switch (roof.bound) {
    case Bound::compute:
      return is_near ? "bound by compute, " + share + " of peak" : unexplained + " of peak compute";
    case Bound::memory:
      return is_near ? "bound by memory, " + share + " of bandwidth"
                     : unexplained + " of memory bandwidth";
    case Bound::cache:
      return is_near ? "bound by cache, " + share + " of its bandwidth"
                     : unexplained + " of cache bandwidth";
    case Bound::launch:
      break;
  }
  return fmt::format("too small to fill the device, {:.1f} times the shortest launch",
                     1 / roof.share);
}

// Where a kernel that takes most of the time leaves half of the GPU without a block.
std::string grid_verdict(const Result& result, const Run& run) {
  const auto fact = run.environment.find("multiprocessors");
  if (fact == run.environment.end()) return "";
  const double multiprocessors = std::strtod(fact->second.c_str(), nullptr);
  for (const Kernel& kernel : result.kernels) {
    const double blocks = 1.0 * kernel.grid[0] * kernel.grid[1] * kernel.grid[2];
    const bool dominates = kernel.launches <= 1 && 2 * kernel.time_us > result.time->median_us;
    if (dominates && blocks > 0 && 2 * blocks <= multiprocessors) {
      return fmt::format("its main kernel has blocks for only {} of {} multiprocessors", blocks,
                         multiprocessors);
    }
  }
  return "";
}

// The mark of a backend that is not fused, which shows without counters.
std::string scores_verdict(const Result& result) {
  constexpr double kLeastBytes = 16 << 20;  // below it, threads and libraries account for as much
  double flops_per_pair = 0;
  for (const Product& product : products_of(result.problem)) {
    flops_per_pair += product.flops_per_pair;
  }
  const double scores =
      result.dense_flops / flops_per_pair * size_of(output_dtype_of(result.problem));
  const double extra = result.extra_memory_bytes.value_or(0);
  if (extra < scores || scores < std::max<double>(kLeastBytes, result.bytes)) return "";
  return fmt::format("takes {:.0f} MiB of extra memory, enough to store every score",
                     extra / (1 << 20));
}

// A fault explains a time only where the result is well below its roof.
std::string diagnosis_of(const Efficiency& efficiency, const Result& result, const Run& run) {
  const std::optional<Roof>& roof = efficiency.roof;
  if (roof && roof->share >= kNearRoof) return roof_verdict(*roof);
  if (roof && roof->bound != Bound::launch) {
    if (std::string verdict = grid_verdict(result, run); !verdict.empty()) return verdict;
  }
  if (is_dequantised(result) && !is_compute_intense(result))
    return "dequantises the cache before it attends";
  const double flops = padding_of(efficiency, result);
  const double bytes = efficiency.byte_waste.value_or(0);
  if (flops >= kNotableWaste && flops >= bytes) return padding_verdict(flops, result);
  if (bytes >= kNotableWaste) return fmt::format("moves {:.1f} times the bytes needed", bytes);
  if (!roof) return "";
  const std::string scores = scores_verdict(result);
  return scores.empty() ? roof_verdict(*roof) : scores;
}

}  // namespace

const char* name_of(Bound bound) {
  static const std::map<Bound, const char*> kNames{{Bound::compute, "compute"},
                                                   {Bound::memory, "memory"},
                                                   {Bound::cache, "cache"},
                                                   {Bound::launch, "launch"}};
  return kNames.at(bound);
}

const Run& origin_of(const Run& run, const std::string& backend) {
  const auto part = std::ranges::find_if(run.parts, [&](const Run& each) {
    return std::ranges::count(each.backends, backend, &BackendInfo::name) > 0;
  });
  return *(part != run.parts.end() ? &*part : &run);
}

void raise_peaks(Peaks& peaks, const Peaks& other) {
  for (const auto& [dtype, rate] : other.flops_per_s) {
    peaks.flops_per_s[dtype] = std::max(peaks.flops_per_s[dtype], rate);
  }
  peaks.bytes_per_s = std::max(peaks.bytes_per_s, other.bytes_per_s);
  peaks.cached_bytes_per_s = std::max(peaks.cached_bytes_per_s, other.cached_bytes_per_s);
  peaks.cache_bytes = std::max(peaks.cache_bytes, other.cache_bytes);
  peaks.launch_us = std::min(peaks.launch_us, other.launch_us);
}

std::string peak_name(const Peaks& peaks, const Case& c) {
  const std::string own(name_of(c.dtype));
  return peaks.flops_per_s.contains(own) ? own : std::string(name_of(output_dtype_of(c)));
}

bool is_dequantised(const Result& result) { return result.notes.contains("dequantised"); }

bool is_compute_intense(const Result& result) {
  constexpr double kFlopsPerByte = 16;
  return result.useful_flops >= kFlopsPerByte * result.bytes;
}

bool has_read_loop(const Result& result, const Measure& measure) {
  constexpr std::uint64_t kLeastBytes = 256 << 10;  // a smaller case is mostly the cost of a call
  return measure.cache != Cache::model && result.bytes >= kLeastBytes &&
         !is_compute_intense(result) && 8 * written_bytes(result.problem) < result.bytes &&
         !has_aliased_rows(result.problem);
}

std::string why_time_is_false(const Result& result, const Run& run) {
  // Peaks vary by a factor of two between runs, and a kernel may read K for V.
  constexpr double kMostOfRoof = 4;
  std::optional<Roof> roof = has_time(result) ? roof_at_peaks(result, run) : std::nullopt;
  if (!roof) return "";
  const double gain = gain_of_8_bits(run.peaks.value(), result.problem);
  const bool is_exact = result.accuracy == Accuracy::exact;
  // Such a unit multiplies codes exactly, but they must all be read.
  if (is_exact && is_quantised(result.problem)) roof = roof_at_peaks(result, run, gain);
  if (!roof || roof->bound == Bound::launch) return "";
  // The count of bytes does not know that rows are shared.
  if (roof->bound != Bound::compute && has_aliased_rows(result.problem)) return "";
  double most = kMostOfRoof;
  // A kernel may leave out the keys whose weights vanish.
  if (result.problem.alibi) most /= share_within_reach(result.problem);
  if (!is_exact) most *= gain;  // it may also read a packed copy
  if (!(roof->share > most)) return "";
  return fmt::format(
      "its time of {} cannot be true: at the measured peaks, the case's {} take {} times as long. "
      "Work is done outside the timed call{}",
      time_text(result.time->median_us), roof->bound == Bound::compute ? "FLOPs" : "bytes",
      number_text(roof->share),
      run.measure.timer == Timer::steady ? ", or on more threads than it was given" : "");
}

Efficiency efficiency_of(const Result& result, const Run& run) {
  Efficiency efficiency;
  if (result.status != Status::ok) return efficiency;
  if (result.counters) {
    efficiency.flop_waste = quotient(executed_flops(*result.counters), result.useful_flops);
    efficiency.byte_waste = quotient(result.counters->dram_bytes, result.bytes);
  }
  if (result.time && result.time->median_us > 0) {
    efficiency.tflops = result.useful_flops / result.time->median_us / 1e6;
    efficiency.gb_per_s = result.bytes / result.time->median_us / 1e3;
    efficiency.roof = roof_of(result, origin_of(run, result.backend));
  }
  efficiency.verdict = diagnosis_of(efficiency, result, origin_of(run, result.backend));
  return efficiency;
}

}  // namespace sdpa
