// A case in the making: the axes as written, and the keys of a sweep that are not axes of a Case.
#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "bench/config/model.h"
#include "bench/problem/case.h"

namespace sdpa {

// Every seed up to here survives a trip through a double.
inline constexpr std::int64_t kMaxSeed = (std::int64_t{1} << 53) - 1;

// Lengths drawn for each batch entry.
struct LengthDistribution {
  std::int64_t min = 1;  // of seq_kv
  std::int64_t max = 0;
  bool logarithmic = false;
  double decode = 0;       // the share of the entries that have one query row
  std::int64_t chunk = 0;  // the most query rows of the others; 0: as many as keys
  std::uint64_t seed = 0;
  bool operator==(const LengthDistribution&) const = default;
};

enum class LatentForm : std::uint8_t { automatic, expanded, absorbed };

struct Draft {
  Case c;
  std::shared_ptr<const Model> model;
  std::shared_ptr<const Case> stored;  // what a safetensors file fixes
  std::optional<LengthDistribution> distribution;
  bool bias_per_head = false;           // a model's additive mask, whose sizes follow the case's
  const Layer* layer = nullptr;         // of `model`
  Lengths fixed;                        // each that is not 0 wins over what the sweep writes
  std::optional<KvScale> format_scale;  // that kv_dtype has named, which wins over kv_scale
  std::int64_t tensor_parallel = 1;
  LatentForm latent_form = LatentForm::automatic;
  std::optional<std::int64_t> calls, shapes;
  bool operator==(const Draft&) const = default;
};

// The sizes, types and digest of a safetensors file with q, k and v, a mask, or both.
Case read_stored_case(const std::filesystem::path& file);
inline bool holds_operands(const Case& stored) { return stored.heads > 0; }

// Draws the lengths, takes what the file fixes and one rank's heads, and completes the case.
// Throws InputError.
Case finish(const Draft& draft);

}  // namespace sdpa
