# Our CUDA kernels against the best peer on Hopper. `tools/hopper figures` holds each sweep to its
# target in python/sdpa_bench/tools/hopper/figures.py.
name: hopper
backends: [flash, efficient, cudnn, torch.flash, torch.efficient, torch.cudnn, torch.auto, torch.flex, torch.math]
measure: {budget: 200ms}
sweeps:
  - name: paper
    causal: [false, true]
    cases:
      - {heads: 32, head_dim: 64, batch: 16, seq: 1k}
      - {heads: 32, head_dim: 64, batch: 8, seq: 2k}
      - {heads: 32, head_dim: 64, batch: 4, seq: 4k}
      - {heads: 32, head_dim: 64, batch: 2, seq: 8k}
      - {heads: 32, head_dim: 64, batch: 1, seq: 16k}
      - {heads: 16, head_dim: 128, batch: 16, seq: 1k}
      - {heads: 16, head_dim: 128, batch: 8, seq: 2k}
      - {heads: 16, head_dim: 128, batch: 4, seq: 4k}
      - {heads: 16, head_dim: 128, batch: 2, seq: 8k}
      - {heads: 16, head_dim: 128, batch: 1, seq: 16k}
      - {heads: 8, head_dim: 256, batch: 16, seq: 1k}
      - {heads: 8, head_dim: 256, batch: 8, seq: 2k}
      - {heads: 8, head_dim: 256, batch: 4, seq: 4k}
      - {heads: 8, head_dim: 256, batch: 2, seq: 8k}
      - {heads: 8, head_dim: 256, batch: 1, seq: 16k}
  - name: models
    cases:
      - {heads: 32, kv_heads: 8, head_dim: 128, seq: [512, 2k, 8k], causal: true}
      - {heads: 16, head_dim: 192, head_dim_v: 128, seq: 4k, causal: true}
      - {heads: 16, head_dim: 64, seq: 197}
  - name: cube
    dtype: fp16
    shape: [32, 32, 32, 32]
    cases: [{}, {dropout: 0.25}, {causal: true}, {mask: additive}]
  - name: bert
    dtype: fp16
    shape: [32, 12, 512, 64]
    cases: [{dropout: 0.125}, {mask: [additive, padding]}]
  - name: decode-alone
    heads: 32
    kv_heads: 8
    head_dim: 128
    seq_q: 1
    seq_kv: 8k
  - name: decode-saturated
    heads: 32
    kv_heads: 8
    head_dim: 128
    seq_q: 1
    cases: [{batch: [16, 64], seq_kv: 8k}, {seq_kv: 128k}]
  - name: sparse
    heads: 32
    kv_heads: 8
    head_dim: 128
    seq: 8k
    cases: [{causal: true, window: 1024}, {mask: document}]
  - name: fp32
    dtype: fp32
    shape: [1, 16, 4096, 128]
  - name: backward
    pass: backward
    shape: [[4, 32, 4k, 64], [1, 32, 16k, 64], [4, 16, 4k, 128], [1, 16, 16k, 128]]
    causal: [false, true]
  - name: paged-decode
    batch: 64
    heads: 32
    kv_heads: 8
    head_dim: 128
    seq_q: 1
    seq_kv: 8k
    page_size: 16
