# yaml-language-server: $schema=schema.json
# Gradients: the backward pass alone, and a whole step.
name: training
measure: {budget: 0.8s, max_rounds: 10, precision: 3%}
sweeps:
  - name: llama
    model: llama-3.1-8b
    pass: [backward, train]
    seq: [256, 512, 8k]
  - name: llama-70b-one-rank
    model: llama-3.1-70b
    tensor_parallel: 8
    pass: train
    seq: [1k, 8k]
  - name: models
    pass: train
    cases:
      # Their own rate is 0.1, but on sm_100 cuDNN drops only in sixteenths.
      - {model: [gpt-2, bert-base], dropout: 0.125}
      - {model: vit-b-16}
      - {model: [gemma-2-27b, gpt-oss-20b], seq: [256, 8k]}
  - name: backward
    pass: backward
    dtype: [bf16, fp32]
    shape: [[1, 8, 512, 64], [1, 4, 512, 128]]
    causal: [false, true]
  - name: long
    pass: backward
    shape: [[1, 32, 16k, 64], [1, 16, 16k, 128]]
