// One attention call, with every axis resolved.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "bench/tensor/dtype.h"

namespace sdpa {

enum class Causal : std::uint8_t { none, top_left, bottom_right };
enum class Pass : std::uint8_t { forward, backward, train };

// `strided` is bshd with a gap after every row, as in a view of a larger tensor. In `mixed` each
// tensor has strides of its own, in `broadcast` each input has a stride of 0, and in `far` each
// tensor's last slice starts past 2³¹ elements.
enum class Layout : std::uint8_t { bhsd, bshd, strided, mixed, broadcast, far };

// `shared` names pages twice, within entries and between them. In `sparse` the pages in use lie
// past 2³¹ elements of a pool that is otherwise never touched.
enum class PageTable : std::uint8_t { shuffled, shared, sparse };

// What the slots past a length and the pages that no entry uses hold.
enum class UnusedSlots : std::uint8_t { finite, nan };

enum class MaskKind : std::uint8_t { none, boolean, additive, padding, document, file, mod };

// A FlexAttention mask_mod, and the values that it has at a case's sizes.
struct MaskMod {
  std::string function;  // "/absolute/file.py:name"
  std::string digest;    // the start of the values' SHA-256
  // Where the values lie while the program that planned the case runs. No result holds this.
  std::string file;
  std::int64_t offset = 0;

  bool operator==(const MaskMod& other) const {
    return function == other.function && digest == other.digest;
  }
};

// Laid over a generated mask, to make a hard case.
enum class MaskPattern : std::uint8_t { none, empty_rows, lowest_row, hidden_prefix };

// How Q, K and V are drawn. All but `normal` make hard cases.
enum class Values : std::uint8_t {
  normal,
  far_below,
  outlier,
  nan_row,
  very_low,
  offset,
  low_codes
};

// What shares one scale of a quantised K or V.
enum class KvScale : std::uint8_t { tensor, head, token, block32 };
inline constexpr std::int64_t kScaleBlock = 32;

struct Lengths {
  std::int64_t seq_q = 0;
  std::int64_t seq_kv = 0;
  bool operator==(const Lengths&) const = default;
};

struct Case {
  DType dtype = DType::bf16;
  std::optional<DType> kv_dtype;    // empty: as `dtype`
  std::optional<KvScale> kv_scale;  // empty: the default
  std::int64_t batch = 1;
  std::int64_t heads = 0;
  std::int64_t kv_heads = 0;
  std::int64_t seq_q = 0;  // with `lengths`, the longest
  std::int64_t seq_kv = 0;
  std::int64_t head_dim = 0;
  std::int64_t head_dim_v = 0;
  Causal causal = Causal::none;
  std::int64_t window = 0;                  // 0: none
  std::optional<std::int64_t> window_left;  // keys before the diagonal; empty: no bound
  std::optional<std::int64_t> window_right;
  std::int64_t attention_chunk = 0;  // 0: none
  std::int64_t prefix = 0;
  bool alibi = false;
  std::int64_t topk = 0;  // 0: none
  std::int64_t topk_block = 1;
  double dropout = 0;
  std::optional<double> scale;  // empty: the default
  double softcap = 0;           // 0: none
  bool sinks = false;
  MaskKind mask = MaskKind::none;
  MaskMod mask_mod;
  std::optional<std::array<std::int64_t, 4>> mask_shape;
  std::optional<double> mask_density;
  std::optional<DType> mask_dtype;
  MaskPattern mask_pattern = MaskPattern::none;
  Layout layout = Layout::bhsd;
  Pass pass = Pass::forward;
  std::vector<Lengths> lengths;  // empty, or one per batch entry
  std::int64_t page_size = 0;    // 0: not paged
  PageTable page_table = PageTable::shuffled;
  UnusedSlots unused_slots = UnusedSlots::finite;
  Values values = Values::normal;
  std::string inputs;         // a safetensors file, as an absolute path
  std::string inputs_digest;  // the start of its SHA-256
  std::string model;          // a name only: its geometry is in the other axes

  bool operator==(const Case&) const = default;
};

// No size of a case, and so no sum of two, overflows an int.
inline constexpr std::int64_t kMaxSize = std::int64_t{1} << 30;

double scale_of(const Case& c);
Lengths lengths_of(const Case& c, std::int64_t batch_entry);

// Whether K and V are codes with scales. Under `dtype: fp8_e4m3` Q is too.
bool is_quantised(const Case& c);
DType kv_dtype_of(const Case& c);
KvScale kv_scale_of(const Case& c);  // of a quantised case
// Whether each key has scales of its own.
bool has_key_scales(const Case& c);
// The type of the output, to which a kernel may round what it computes.
DType output_dtype_of(const Case& c);

// Whether rows of an input that have different indices can be the same memory.
bool has_aliased_rows(const Case& c);

// The type and the four sizes of the case's mask, if it has one.
DType mask_dtype_of(const Case& c);
std::array<std::int64_t, 4> mask_shape_of(const Case& c);

// Fills in the axes that follow from others, and drops those without effect.
// Throws InputError where axes are missing or contradict each other.
void complete(Case& c);

}  // namespace sdpa
