# yaml-language-server: $schema=schema.json
# Prefill and decode of real models, and what each feature costs. A case whose calls would not fit
# the budget is skipped by estimate, so the same file serves a laptop and an H100.
name: llm
measure: {budget: 0.5s, max_rounds: 10, precision: 3%}
sweeps:
  - name: llama-prefill
    model: llama-3.1-8b
    seq: [256, 1k, 8k, 32k]
  - name: model-prefill
    model: [qwen3-32b, gemma-3-27b, gpt-oss-20b, deepseek-v3]
    seq: [256, 8k]
  - name: llama-decode
    model: llama-3.1-8b
    seq_q: 1
    cases: [{seq_kv: [1k, 8k], dtype: [bf16, fp16]}, {seq_kv: 8k, batch: 128}]
  - name: model-decode
    model: [qwen3-32b, gemma-3-27b, gpt-oss-20b, deepseek-v3]
    seq_q: 1
    seq_kv: 4k
  - name: features
    shape: [1, 8, 256, 64]
    dtype: [bf16, fp16, fp32]
    causal: [false, true]
    dropout: [0, 0.125]  # on sm_100, cuDNN drops only in sixteenths
    scale: [default, 1.0]
    mask: [none, additive]
