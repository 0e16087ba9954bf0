# yaml-language-server: $schema=schema.json
# Models whose attention is not plain: chunks, chosen keys, ALiBi, biases and windows. The longer
# lengths are past each model's window, chunk or topk. A case whose calls would not fit the budget
# is skipped by estimate, so the same file serves a laptop and an H100.
name: models
measure: {budget: 0.5s, max_rounds: 10, precision: 3%}
sweeps:
  - name: prefill
    model: &decoders
      [gemma-4-26b-a4b, deepseek-v3.2, kimi-k3, llama-4-scout, mimo-v2-flash, nemotron-h-56b,
       nemotron-super-49b, qwen3-next-80b]
    seq: [256, 16k]
  - name: decode
    model: *decoders
    seq_q: 1
    seq_kv: [4k, 30k]
  - name: alibi-prefill
    model: &alibi [bloom-176b, mpt-7b, falcon-rw-1b]
    seq: [256, 2k]
  - name: alibi-decode
    model: *alibi
    seq_q: 1
    seq_kv: 2k
  - name: encoders
    cases:
      - {model: [distilbert-base, t5-base], seq: 512}
      - {model: modernbert-base, seq: [512, 8k]}
