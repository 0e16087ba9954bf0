# yaml-language-server: $schema=schema.json
# Whether a quantised cache is faster, and what it loses: each shape beside its 16-bit twin.
name: quantised
# A server reads every other layer between two steps of one, so its cache comes from memory.
measure: {cache: cold, budget: 1.5s, max_rounds: 10, precision: 3%}
sweeps:
  - name: ungrouped-decode
    shape: [1, 16, 1, 128]
    seq_kv: 16k
    kv_dtype: [default, int8, fp8_e4m3, int4]
  - name: grouped-decode
    model: llama-3.1-8b
    seq_q: 1
    seq_kv: 32k
    cases:
      - {kv_dtype: [default, int8, fp8_e4m3, fp8_e5m2, int4]}
      - {kv_dtype: [int8, int4], kv_scale: block32}               # as in ggml
      - {dtype: fp16, kv_dtype: [default, int8], kv_scale: head}  # as in ONNX Runtime
  - name: paged-decode
    model: llama-3.1-8b
    batch: 8
    lengths: {min: 512, max: 16k, distribution: log_uniform, decode: 1}
    page_size: 16
    kv_dtype: [default, int8, fp8_e4m3, int4]
  - name: mla-decode
    model: deepseek-v3
    tensor_parallel: 8
    batch: 4
    seq_q: 1
    seq_kv: 8k
    kv_dtype: [default, int8, fp8_e4m3]
  - name: fp8-prefill
    model: llama-3.1-8b
    tensor_parallel: 4
    seq: 2k
    cases:
      - {dtype: [bf16, fp8_e4m3]}            # scales as in FlashAttention-3
      - {dtype: fp8_e4m3, kv_scale: tensor}  # as in cuDNN
