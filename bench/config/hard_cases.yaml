# The suite that `sdpa-bench check` runs: the kinds of case that have broken real attention kernels.
# traits.cpp has the values that it also crosses.
name: check
defaults: {dtype: [bf16, fp16, fp32]}
sweeps:
  - name: plain
    shape: [[2, 4, 128, 64], [1, 2, 300, 128]]
    causal: [false, true]
  - name: empty-rows
    shape: [[1, 1, 8, 8], [2, 2, 200, 64]]
    mask: [bool, additive]
    mask_pattern: empty_rows
  - name: lowest-row
    dtype: [bf16, fp32]
    shape: [[1, 1, 3, 4], [2, 4, 200, 64]]
    mask: additive
    mask_pattern: lowest_row
  - name: odd-scales
    shape: [2, 4, 200, 64]
    scale: [0, -0.125, 1]
    causal: [false, true]
  - name: causal-alignment
    heads: 2
    head_dim: 64
    causal: [top_left, bottom_right]
    cases: [{seq_q: 4, seq_kv: 10}, {seq_q: 70, seq_kv: 333}, {seq_q: 333, seq_kv: 70}]
  - name: hidden-first-tiles
    shape: [1, 2, 600, 64]
    mask: [bool, additive]
    mask_pattern: hidden_prefix
  - name: large-grids
    dtype: [fp16, fp32]
    seq: 2
    head_dim: 8
    cases: [{batch: 65537, heads: 1}, {heads: 65537}]
  - name: past-32-bits
    dtype: bf16
    head_dim: 64
    cases:
      - {batch: [1, 3], heads: 2, seq: 130, layout: far, mask: [none, bool]}
      - {batch: 2, heads: 2, seq_q: 1, seq_kv: 300, page_size: 16, page_table: sparse}
  - name: long-rows
    heads: 2
    kv_heads: 1
    head_dim: 64
    seq_q: 1
    seq_kv: 20000
    values: [normal, offset]
  - name: long-sums
    dtype: [bf16, fp16]
    heads: 1
    head_dim: 64
    pass: backward
    cases: [{seq_q: 4100, seq_kv: 70}, {seq_q: 70, seq_kv: 4100}]
  - name: many-tiles
    dtype: bf16
    cases:
      - {shape: [2, 16, 2100, 32], causal: true, window: 256}
      - {shape: [1, 1, 1100, 64], causal: [false, true], pass: train}
  - name: layouts
    shape: [2, 4, 130, 64]
    kv_heads: [4, 2]
    layout: [bhsd, bshd, strided]
  - name: odd-dims
    heads: 2
    seq: 77
    cases:
      - head_dim: [1, 33, 40, 72, 80, 96, 160, 256]
      - {head_dim: 64, head_dim_v: [32, 128]}
      - {head_dim: 192, head_dim_v: 128, causal: true}
  - name: tile-edges
    heads: 2
    head_dim: 64
    cases:
      - {seq_q: 1, seq_kv: [1, 129, 4097]}
      - {seq_q: 129, seq_kv: 1}
      - {seq: [63, 65, 127, 257], causal: true}
  - name: odd-groups
    batch: 2
    kv_heads: 2
    heads: [6, 14, 40]
    head_dim: 64
    seq_q: [1, 35]
    seq_kv: 515
  - name: extreme-values
    shape: [1, 2, 200, 64]
    values: [far_below, outlier, nan_row]
    causal: [false, true]
  - name: masks
    shape: [2, 4, 150, 64]
    cases:
      - mask: [bool, additive, padding, document]
      - {mask: [bool, additive], causal: true}
      - {mask: additive, mask_shape: [[2, 4, 150, 150], [1, 4, 1, 150]]}
      - {mask: bool, mask_shape: [2, 1, 150, 1]}
  - name: mask-dtypes
    shape: [2, 2, 100, 64]
    mask: additive
    cases: [{dtype: [bf16, fp16], mask_dtype: fp32}, {dtype: [bf16, fp32], mask_dtype: fp16}]
  - name: dropout
    shape: [2, 4, 200, 64]
    cases: [{dropout: 0.125, causal: true}, {dropout: 0.5, mask: additive}]
  # The only rates that are no multiple of 1/16, so that a kernel that rounds fails nothing else.
  - name: dropout-rate
    shape: [2, 4, 200, 64]
    dropout: [0.1, 0.2]
  - name: window-softcap-sinks
    shape: [1, 4, 300, 64]
    causal: true
    cases:
      - window: [1, 64, 100]
      - {causal: bottom_right, seq_q: 5, window: 129}
      - {softcap: 2, causal: [false, true]}
      - {sinks: true, window: [none, 32]}
  - name: window-sides
    dtype: [bf16, fp32]
    shape: [1, 2, 300, 64]
    cases:
      - {window_left: 0, window_right: 0}
      - {window_left: 64}
      - {window_right: 100}
      - {window_left: 64, causal: bottom_right, seq_q: 70}
      - {seq_q: 5, window_left: 129, window_right: 1}
      - {seq_kv: 70, window_left: 3, window_right: 80}
  - name: chunks-and-prefixes
    dtype: [bf16, fp32]
    shape: [1, 2, 300, 64]
    cases:
      - {attention_chunk: [1, 128]}
      - {attention_chunk: 100, causal: bottom_right, seq_q: 130}
      - {attention_chunk: 100, window_left: 70, window_right: 30}
      - {prefix: 130, causal: true}
      - {prefix: 4, causal: true, window: 64}
      - {prefix: 4, causal: bottom_right, window: 300, seq_q: 1, seq_kv: [777, 4200]}
  - name: alibi
    dtype: [bf16, fp32]
    head_dim: 64
    alibi: true
    cases:
      - {heads: 12, kv_heads: 4, seq: 130, causal: [false, true]}
      - {heads: 8, seq_q: 3, seq_kv: 2100, causal: bottom_right, sinks: true}
      - {heads: 4, seq_q: 420, seq_kv: 64}  # far rows have only large terms
  - name: top-k
    dtype: [bf16, fp32]
    shape: [2, 4, 300, 64]
    kv_heads: 1
    causal: bottom_right
    cases:
      - {topk: 1}
      - {topk: 150, topk_block: 64}
      - {topk: 60, topk_block: 12, prefix: 17, window: 100}
      - {topk: 2048, seq_q: 1, seq_kv: 9000}
  - name: past-16-bits
    dtype: bf16
    heads: 1
    head_dim: 32
    seq_q: 1
    seq_kv: 70000
    cases:
      - {window_left: 66000}
      - {window_left: 66000, causal: bottom_right}
      - {window_right: 66000, seq_q: 66100, seq_kv: 8}
      - {attention_chunk: 66000}
      - {prefix: 66000, window: 100, causal: bottom_right}
      - {alibi: true}
      - {topk: 2048, topk_block: [1, 64]}
  - name: serving
    heads: 4
    kv_heads: 2
    head_dim: 64
    causal: bottom_right
    cases:
      - {lengths: [[1, 300], [70, 70], [5, 133], [1, 1]], page_size: [none, 16]}
      - {lengths: [[33, 20], [0, 9], [64, 129]], causal: false}
      - {lengths: [[1, 300], [1, 47], [1, 130]], page_size: [none, 16], unused_slots: nan}
      - {batch: 3, seq_q: 1, seq_kv: 777, page_size: [1, 16, 256]}
      - {heads: 16, kv_heads: 1, head_dim: 576, head_dim_v: 512, seq_q: 1, seq_kv: 300}
  - name: gradients
    shape: [2, 4, 130, 64]
    pass: backward
    cases:
      - {pass: [backward, train], causal: [false, true]}
      - {kv_heads: 1, layout: bshd, head_dim: 128}
      - {causal: bottom_right, seq_q: 150, head_dim: 40, head_dim_v: [24, 72]}
      - {mask: bool, mask_pattern: empty_rows}
      - {mask: additive, softcap: 2}
      - {causal: true, window: 33, sinks: true}
      - {dtype: bf16, window_left: 50, window_right: 9, attention_chunk: 70, prefix: 5, alibi: true}
      - {dropout: 0.25, pass: [backward, train]}
      - {dropout: 0.25, kv_heads: 2, causal: true}
      - {lengths: [[130, 130], [7, 61]], causal: bottom_right}
  - name: quantised
    dtype: bf16
    kv_dtype: [int8, int4, fp8_e4m3, fp8_e5m2]
    kv_scale: [tensor, head, token, block32]
    batch: 2
    heads: 6
    kv_heads: 2
    cases:
      - {seq_q: 1, seq_kv: 777, head_dim: 128, page_size: 16}
      - {seq_q: 1, seq_kv: 133, head_dim: 64, dtype: fp16, batch: 3, heads: 8, kv_heads: 8}
      - {seq_q: 70, seq_kv: 333, head_dim: 64, causal: bottom_right, dtype: fp16}
  - name: quantised-past-16-bits
    dtype: bf16
    kv_dtype: [int8, int4, fp8_e4m3, fp8_e5m2]
    kv_scale: [token, block32]
    shape: [1, 1, 1, 32]
    seq_kv: 70000
  - name: low-codes
    dtype: bf16
    values: low_codes
    shape: [1, 2, 1, 64]
    seq_kv: 200
    seq_q: [1, 70]
    cases:
      - {kv_dtype: [fp8_e4m3, fp8_e5m2], kv_scale: [tensor, head, token, block32]}
      - {dtype: fp8_e4m3, kv_scale: [head, tensor]}
  - name: quantised-latent
    dtype: bf16
    shape: [1, 16, 1, 576]
    kv_heads: 1
    head_dim_v: 512
    seq_kv: 300
    page_size: 64
    cases:
      - {kv_dtype: fp8_e4m3, kv_scale: [tensor, block32]}
      - {kv_dtype: [int8, int4]}
  - name: fp8
    dtype: fp8_e4m3
    kv_scale: [head, tensor]
    cases:
      - {shape: [2, 6, 256, 128], kv_heads: 2, causal: [false, true]}
      - {shape: [3, 16, 64, 64], kv_heads: 8}
