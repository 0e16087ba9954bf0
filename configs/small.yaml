# yaml-language-server: $schema=schema.json
# A small case of each feature, the plainest first: which paths of a backend work at all?
name: small
measure: {budget: 5s, max_rounds: 6, precision: 5%}
defaults: {batch: 2, heads: 4, head_dim: 64}
sweeps:
  - name: plain
    seq: 300
    cases:
      - {seq: 128}
      - {head_dim: [64, 128, 256], causal: [false, true]}
      - {dtype: [fp16, fp32], causal: true}
      - {seq: 32, head_dim: 32}
      - {head_dim: 40}
      - {head_dim: 192, head_dim_v: 128, causal: true}
  - name: gradients
    seq: 300
    pass: train
    cases:
      - {head_dim: [64, 128], causal: [false, true]}
      - {dtype: [fp16, fp32], kv_heads: 2}
      - {dropout: 0.125}
  - name: decode
    kv_heads: 1
    head_dim: 128
    seq_q: 1
    causal: bottom_right
    cases:
      - {seq_kv: [129, 4097]}
      - {seq_kv: 777, page_size: 16}
      - {heads: 16, head_dim: 576, head_dim_v: 512, seq_kv: 300}
  - name: features
    seq: 300
    cases:
      - {mask: [additive, padding]}
      - {dropout: 0.125}
      - {causal: true, window: 100}
      - {causal: true, softcap: 30}
      - {causal: true, sinks: true}
      - {kv_heads: 2, layout: bshd}
  - name: ragged
    causal: bottom_right
    lengths: [[1, 300], [70, 133]]
    page_size: [none, 16]
