# yaml-language-server: $schema=schema.json
# Five calls on one small shape. With --counters it shows how much of each kernel's work is padding.
name: flop-counter
sweeps:
  - name: cube
    shape: [32, 32, 32, 32]
    dtype: fp16
    cases:
      - {}
      - {dropout: 0.25}
      - {dropout: 0.25, causal: true}
      - {dropout: 0.25, causal: true, scale: 1}
      - {dtype: bf16}
