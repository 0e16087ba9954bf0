// The faults that the option `fault` can plant, one at a time.
#pragma once

#include <string_view>

namespace sdpa::kernels::mutants {

struct Fault {
  std::string_view name;
  std::string_view condition;  // under which it changes a result
};

// One to a line, for tests that read this file. A tile is 64 rows by 64 keys, and a split is 1024
// keys. Only the backward pass has those named bwd_*.
inline constexpr Fault kFaults[] = {
    // The online softmax
    {"out_not_rescaled", "a row's maximum rises after its first tile"},
    {"sum_not_rescaled", "a row's maximum rises after its first tile"},
    {"small_rescale_skipped", "a row's maximum rises by under 0.1 from tile to tile"},
    {"rescale_128_columns", "head_dim_v > 128, and a maximum rises after the first tile"},
    {"maximum_from_0", "all scores of a row are below -87; in fp16, below about -10"},
    {"maximum_from_minus_1e4", "all scores of a row are well below -1e4"},
    {"maximum_from_minus_5e4", "all scores of a row are well below -5e4"},
    {"maximum_of_first_tile", "a score tops the first tile's by 88; in fp16, by 11"},
    {"hidden_tile_nan", "a row sees nothing in the first tile that its block visits"},
    {"small_weights_flushed", "many keys score over 9 below the row's maximum"},
    {"empty_row_nan", "a row sees no key, and there is no sink"},
    {"nan_row_zeroed", "Q holds a NaN"},
    // Tails and skipped tiles
    {"key_tail_dropped", "over 64 keys, and no multiple of 64"},
    {"key_tail_unmasked", "not causal, and the keys are no multiple of 64"},
    {"row_tail_dropped", "over 64 rows, and no multiple of 64"},
    {"last_tile_by_first_row", "bottom-right, and seq_kv - seq_q is no multiple of 64"},
    {"last_tile_top_left", "bottom-right, with keys in tiles past the rows' own"},
    {"first_tile_by_last_row", "the windows of a block's rows start in different tiles"},
    {"window_in_first_tile_only", "the windows of a block's rows start in different tiles"},
    {"grid_of_65535", "batch * heads > 65535"},
    // Causality and windows
    {"diagonal_hidden", "causal"},
    {"diagonal_one_ahead", "causal, and a key lies past a row's diagonal"},
    {"bottom_right_as_top_left", "bottom-right"},
    {"bottom_right_not_negative", "bottom-right, with more rows than keys"},
    {"one_row_not_causal", "top-left, with one row and several keys"},
    {"one_row_without_window", "bottom-right, with one row and more keys than the window"},
    {"window_one_wider", "a window hides a key"},
    {"window_starts_top_left", "a window and bottom-right"},
    {"mask_replaces_causal", "a mask leaves visible what causality hides"},
    // Heads and their sizes
    {"gqa_interleaved", "1 < kv_heads < heads"},
    {"gqa_by_shift", "kv_heads > 1, and the group is no power of two"},
    {"gqa_16_heads", "a group has over 16 heads"},
    {"head_dim_tail_dropped", "head_dim is no multiple of 8"},
    {"head_dim_256", "head_dim > 256"},
    {"v_cut_to_head_dim", "head_dim_v > head_dim"},
    {"out_tail_unwritten", "head_dim_v is no multiple of 8"},
    // Scale, softcap and sinks
    {"scale_ignored", "the scale is not the default"},
    {"scale_0_as_default", "the scale is 0"},
    {"scale_sign_lost", "the scale is negative"},
    {"scale_of_padded_dim", "head_dim is no multiple of 32"},
    {"softcap_before_scale", "a softcap, and a scale other than 0 or 1"},
    {"softcap_after_mask", "a softcap and a mask"},
    {"softcap_overflows", "a score is over 44 times the softcap"},
    {"sink_scaled", "sinks, and a scale other than 1"},
    {"sink_softcapped", "a sink that is not small beside the softcap"},
    {"sink_of_key_head", "sinks, and kv_heads < heads"},
    {"sink_not_in_maximum", "a sink tops a row's scores by 88; only the lse changes"},
    // Masks
    {"mask_of_first_entry", "the mask differs among batch entries"},
    {"mask_of_key_head", "the mask differs among heads, and kv_heads < heads"},
    {"mask_heads_not_broadcast", "heads > 1 share a mask that differs among batch entries"},
    {"mask_keys_assumed_dense", "the mask's last stride is not 1"},
    {"mask_row_within_tile", "over 64 rows, and the mask differs among them"},
    {"mask_tile_by_first_row", "the mask hides a whole tile from a block's first row alone"},
    {"mask_scaled", "a finite additive mask, and a scale other than 1"},
    {"mask_only_hides", "an additive mask has finite values that differ in a row"},
    {"mask_hides_by_1e4", "a mask empties a row, or hides a score 1e4 above the rest"},
    {"mask_lowest_overflows", "a row's mask is all at the lowest bf16 or fp32 value"},
    {"mask_rounded_to_dtype", "the mask has large values that Q's type cannot hold"},
    {"mask_read_as_dtype", "the mask is fp16 and Q is bf16, or the reverse"},
    // Lengths
    {"keys_of_first_entry", "the entries differ in their numbers of keys"},
    {"diagonal_of_padded_sizes", "bottom-right, and an entry's seq_kv - seq_q is not the case's"},
    {"at_least_one_key", "an entry has rows and no keys"},
    {"no_keys_unwritten", "an entry has rows and no keys"},
    {"no_rows_ends_batch", "an entry without rows comes before one with rows"},
    {"v_read_past_length", "V holds NaN or infinity past a length, in its last tile"},
    // Pages
    {"page_table_of_first_entry", "pages, and batch > 1"},
    {"page_table_width_floored", "batch > 1, and seq_kv is no multiple of page_size"},
    {"page_table_of_256", "an entry has over 256 pages"},
    {"page_per_tile", "several pages, whose size is no multiple of 64"},
    {"page_slot_by_and", "page_size is no power of two"},
    {"page_slot_in_8_bits", "page_size > 256, and over 256 keys"},
    {"page_0_as_absent", "a row sees a key in page 0"},
    {"repeated_page_skipped", "an entry names a page twice"},
    {"shared_page_skipped", "two entries name the same page"},
    {"page_offset_32_bits", "a page starts 2^31 elements or more into the cache"},
    // Strides
    {"q_assumed_dense", "Q is not contiguous in [batch, heads, seq, dim]"},
    {"kv_rows_assumed_dense", "the rows of K or V are not adjacent"},
    {"v_with_k_strides", "the strides of K and V differ"},
    {"out_with_q_strides", "head_dim_v = head_dim, and the strides of Q and OUT differ"},
    {"stride_0_as_unset", "K or V has stride 0 over several entries or heads"},
    {"q_offset_32_bits", "a row of Q starts 2^31 elements or more into it"},
    {"kv_offset_32_bits", "no pages, and a row of K or V starts at 2^31 or beyond"},
    // Splits
    {"split_not_rescaled", "a row sees keys in several splits"},
    {"split_tail_dropped", "over 1024 keys, and no multiple of 1024"},
    {"split_last_key_lost", "a row sees the last key of a split that is not the last"},
    {"split_empty_nan", "over 1024 keys, and a row sees none in its first split"},
    {"split_limit_of_16", "a block of rows sees over 16 splits"},
    {"sink_in_every_split", "sinks, and a block of rows sees keys in several splits"},
    // Precision
    {"out_summed_in_dtype", "bf16 or fp16, and hundreds of keys"},
    {"sum_kept_in_dtype", "bf16 or fp16, and hundreds of keys"},
    {"scores_in_dtype", "bf16 or fp16, and large scores"},
    {"weights_in_bf16", "fp16 or fp32"},
    {"q_in_tf32", "fp32"},
    {"out_1_percent_high", "always; in bf16 it is under three roundings"},
    {"out_2_percent_low", "always"},
    // The log-sum-exp
    {"lse_in_base_2", "always"},
    {"lse_in_dtype", "bf16 or fp16"},
    {"lse_without_sink", "sinks"},
    {"lse_empty_plus_infinity", "a row sees no key, and there is no sink"},
    {"lse_packed_by_length", "heads > 1, and an entry has fewer rows than seq_q"},
    // Dropout
    {"dropout_gain_1_plus_p", "dropout, by the share p * p"},
    {"dropout_before_sum", "dropout"},
    {"dropout_same_in_heads", "dropout, and heads > 1"},
    {"dropout_same_in_entries", "dropout, and batch > 1"},
    {"dropout_same_in_row_tiles", "dropout, and over 64 rows"},
    {"dropout_same_in_key_tiles", "dropout, and over 64 keys"},
    {"dropout_seed_ignored", "dropout, in calls with different seeds"},
    // State between calls
    {"out_not_cleared", "any call after the first, in its first block of rows"},
    {"k_packed_once", "K changes between calls"},
    {"v_packed_once", "V changes between calls"},
    // The backward pass: delta, scale and softcap
    {"bwd_delta_omitted", "always"},
    {"bwd_delta_over_head_dim", "head_dim_v > head_dim"},
    {"bwd_delta_computed_once", "OUT or dO changes between calls"},
    {"bwd_dk_unscaled", "the scale is not 1"},
    {"bwd_scale_ignored", "the scale is not the default"},
    {"bwd_slope_omitted", "scores are not small beside the softcap"},
    {"bwd_slope_after_mask", "a softcap and a finite additive mask"},
    // The backward pass: weights
    {"bwd_lse_trusted", "a row's mask is all at the lowest value, or its scores are huge"},
    {"bwd_lse_in_dtype", "bf16 or fp16, and a large lse"},
    {"bwd_sink_omitted", "sinks"},
    {"bwd_empty_row_nan", "a row sees no key in a block that visits some; no sink"},
    {"bwd_top_left", "bottom-right"},
    {"bwd_window_ignored", "a window hides a key"},
    {"bwd_window_one_wider", "a window hides a key"},
    {"bwd_window_starts_top_left", "a window and bottom-right"},
    {"bwd_mask_of_first_head", "the mask differs among heads"},
    {"bwd_mask_only_hides", "an additive mask has finite values other than 0"},
    // The backward pass: sums and tails
    {"bwd_gqa_last_head", "kv_heads < heads"},
    {"bwd_gqa_mean", "kv_heads < heads"},
    {"bwd_gqa_interleaved", "1 < kv_heads < heads"},
    {"bwd_dk_row_tail_dropped", "over 64 rows, and no multiple of 64"},
    {"bwd_dq_key_tail_dropped", "over 64 keys, and no multiple of 64"},
    {"bwd_dq_of_last_split", "a block of rows sees keys in several splits"},
    {"bwd_dk_128_columns", "head_dim > 128"},
    {"bwd_rows_past_length", "Q or dO holds NaN or infinity past a length, in its last tile"},
    {"bwd_unseen_keys_unwritten", "the last keys are past every row's diagonal"},
    {"bwd_no_rows_unwritten", "an entry has keys and no rows"},
    {"bwd_empty_block_unwritten", "causality or a length leaves a block of rows no key"},
    // The backward pass: dropout
    {"bwd_dropout_other_seed", "dropout"},
    {"bwd_dropout_of_key_head", "dropout, and kv_heads < heads"},
    {"bwd_dp_not_dropped", "dropout"},
    {"bwd_dv_without_gain", "dropout"},
    // The backward pass: strides, precision and state
    {"bwd_do_with_out_strides", "the strides of dO and OUT differ"},
    {"bwd_dq_with_q_strides", "the strides of dQ and Q differ"},
    {"bwd_dk_with_k_strides", "the strides of dK and K differ"},
    {"bwd_ds_in_bf16", "fp16 or fp32"},
    {"bwd_dv_summed_in_dtype", "bf16 or fp16, and hundreds of rows in a group"},
    {"bwd_dq_2_percent_high", "always"},
    {"bwd_dk_2_percent_high", "always"},
    {"bwd_dv_2_percent_high", "always"},
    {"bwd_dq_not_cleared", "any call after the first, in its first block of rows"},
    {"bwd_dv_not_cleared", "any call after the first, in its first key head"},
    // A window's two sides
    {"left_one_wider", "window_left hides a key"},
    {"left_one_narrower", "window_left is not past the first key"},
    {"right_one_wider", "window_right hides a key"},
    {"right_one_narrower", "window_right is not past the last key"},
    {"sides_top_left", "a window's side, and seq_q is not seq_kv"},
    {"bwd_left_one_wider", "window_left hides a key"},
    // Chunks
    {"chunk_begins_early", "a row's chunk is not the first"},
    {"chunk_begins_late", "chunks"},
    {"chunk_ends_early", "a row sees the last key of its chunk"},
    {"chunk_ends_late", "not causal, and a row's chunk is not the last"},
    {"chunk_of_next_row", "a row's diagonal is the last key of a chunk"},
    {"bwd_chunk_begins_early", "a row's chunk is not the first"},
    // The prefix
    {"prefix_one_longer", "the key after the prefix is hidden from a row"},
    {"prefix_one_shorter", "a row sees the prefix's last key for no other reason"},
    {"prefix_causal", "causal, and a row's diagonal is inside the prefix"},
    {"bwd_prefix_one_shorter", "a row sees the prefix's last key for no other reason"},
    // ALiBi
    {"alibi_sign_flipped", "ALiBi"},
    {"alibi_without_abs", "ALiBi, and a row sees past its diagonal"},
    {"alibi_one_ahead", "ALiBi; under causality only the lse changes"},
    {"alibi_one_behind", "ALiBi"},
    {"alibi_top_left", "ALiBi, not top-left, and seq_q is not seq_kv"},
    {"alibi_of_next_head", "ALiBi, and heads > 1"},
    {"alibi_of_key_head", "ALiBi, and kv_heads < heads"},
    {"alibi_slopes_computed", "the slopes are not the paper's"},
    {"alibi_scaled", "ALiBi, and a scale other than 1"},
    {"alibi_before_softcap", "ALiBi and a softcap"},
    {"alibi_in_dtype", "ALiBi, and bf16 or fp16"},
    {"bwd_alibi_omitted", "ALiBi"},
    // Top-k
    {"topk_ignored", "topk hides a key"},
    {"topk_first_lost", "topk"},
    {"topk_last_lost", "topk"},
    {"topk_padding_as_key_0", "a row's indices are padded, and lack key 0"},
    {"topk_run_begins_early", "the key before a run of a row's indices is hidden"},
    {"topk_run_ends_late", "the key after a run of a row's indices is hidden"},
    {"topk_whole_blocks", "another rule cuts a block"},
    {"topk_of_next_row", "topk, and several rows"},
    {"topk_of_first_entry", "topk, and batch > 1"},
    {"bwd_topk_last_lost", "topk"},
    // The edges of a mask's runs
    {"run_begins_early", "a mask hides the key before one that it shows"},
    {"run_begins_late", "a mask hides the key before one that it shows"},
    {"run_ends_early", "a mask hides the key after one that it shows"},
    {"run_ends_late", "a mask hides the key after one that it shows"},
    // Codes
    {"int8_unsigned", "int8"},
    {"nibbles_swapped", "int4"},
    {"int4_offset_8", "int4"},
    {"lowest_code_as_0", "a code is -128 or -8"},
    {"e5m2_as_e4m3", "e5m2"},
    {"e4m3_as_fnuz", "e4m3"},
    {"subnormal_codes_as_0", "many fp8 codes are subnormal"},
    // Their scales
    {"scales_ignored", "quantised"},
    {"q_scale_ignored", "Q is quantised"},
    {"k_scale_ignored", "quantised"},
    {"v_scale_ignored", "quantised"},
    {"scales_swapped", "quantised, and V is not part of K"},
    {"scale_of_next_head", "scales per head or finer, and kv_heads > 1"},
    {"k_scale_of_next_head", "scales per head or finer, and kv_heads > 1"},
    {"q_scale_of_key_head", "Q is quantised, and 1 < kv_heads < heads"},
    {"scale_of_next_token", "scales per token or finer"},
    {"v_scale_of_next_token", "scales per token or finer"},
    {"scale_head_in_2_bits", "scales per head or finer, and kv_heads > 4"},
    {"scale_key_in_16_bits", "scales per token or finer, no pages, and over 65536 keys"},
    {"scale_of_tile", "scales per token or finer"},
    {"scale_of_next_page", "scales per token or finer, and several pages"},
    {"scale_not_paged", "scales per token or finer, and several pages"},
    {"scale_of_first_entry", "the entries have scales of their own, and batch > 1"},
    {"scale_of_first_block", "block32, and a dim over 32"},
    {"scale_assumed_dense", "scales per token or finer, and K or V is seq-major"},
    {"scale_read_once", "a token's scale changes between calls"},
    {"scale_in_fp16", "a scale is too small for fp16, or the output is fp32"},
};

inline constexpr int kNoFault = -1;

// The place in kFaults, or kNoFault.
constexpr int find_fault(std::string_view name) {
  int index = 0;
  for (const Fault& fault : kFaults) {
    if (fault.name == name) return index;
    ++index;
  }
  return kNoFault;
}

// A name that is not in the list does not compile.
struct FaultName {
  consteval FaultName(const char* name) : index(find_fault(name)) {
    if (index == kNoFault) throw "no such fault";
  }
  int index;
};

inline int chosen_fault = kNoFault;

inline bool planted(FaultName name) { return name.index == chosen_fault; }

}  // namespace sdpa::kernels::mutants
