# yaml-language-server: $schema=schema.json
# Two more calls on the shape of flop-counter.yaml, which not every backend accepts.
name: flop-counter-extra
sweeps:
  - name: cube
    shape: [32, 32, 32, 32]
    cases:
      - {dtype: fp16, mask: additive, dropout: 0.25}
      - {dtype: fp32}
