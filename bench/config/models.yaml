# Each preset lists its kinds of attention layer, and what they leave out. `calls` is how many of them
# the model has, and `dropout` applies in training. `latent` is the key and value size of MLA's
# absorbed form. tests/fixtures/models holds each to its code in transformers.
llama-3.1-8b:
  - &llama {calls: 32, heads: 32, kv_heads: 8, head_dim: 128, causal: bottom_right}
llama-3.1-70b: [{<<: *llama, calls: 80, heads: 64}]
llama-3.1-405b: [{<<: *llama, calls: 126, heads: 128}]
llama-3.2-1b: [{<<: *llama, calls: 16, head_dim: 64}]
llama-4-scout:
  - {<<: *llama, calls: 12, heads: 40}
  - {<<: *llama, calls: 36, heads: 40, attention_chunk: 8192}
  - &seeing {left_out: [the vision tower]}
mistral-7b-v0.1: [{<<: *llama, window: 4096}]
qwen3-32b: [{<<: *llama, calls: 64, heads: 64}]
qwen3-next-80b:
  - {<<: *llama, calls: 12, heads: 16, kv_heads: 2, head_dim: 256}
  - {left_out: [36 recurrent layers]}
gemma-2-27b:
  - &gemma2 {<<: *llama, calls: 23, kv_heads: 16, softcap: 50, scale: 0.08333333333333333}
  - {<<: *gemma2, window: 4096}
gemma-3-27b:
  - &gemma3 {<<: *llama, calls: 10, kv_heads: 16, scale: 0.07715167498104596}
  - {<<: *gemma3, calls: 52, window: 1024}
  - *seeing
gemma-4-26b-a4b:
  - {<<: *llama, calls: 5, heads: 16, kv_heads: 2, head_dim: 512, scale: 1}
  - {<<: *llama, calls: 25, heads: 16, head_dim: 256, scale: 1, window: 1024}
  - *seeing
gpt-oss-20b:
  - &oss {<<: *llama, calls: 12, heads: 64, head_dim: 64, sinks: true}
  - {<<: *oss, window: 128}
gpt-oss-120b: [{<<: *oss, calls: 18}, {<<: *oss, calls: 18, window: 128}]
deepseek-v3:
  - &mla {calls: 61, heads: 128, head_dim: 192, head_dim_v: 128, causal: bottom_right,
          scale: 0.1352337788608801, latent: [576, 512]}
deepseek-v3.2: [{<<: *mla, topk: 2048}, {left_out: [the indexer that chooses the keys]}]
kimi-k3:
  - {<<: *mla, calls: 24, heads: 96, scale: default}
  - {left_out: [69 recurrent layers, the vision tower]}
mimo-v2-flash:
  - &mimo {<<: *llama, calls: 9, heads: 64, kv_heads: 4, head_dim: 192, head_dim_v: 128}
  - {<<: *mimo, calls: 39, kv_heads: 8, window: 129, sinks: true}
nemotron-h-56b: [{<<: *llama, calls: 10, heads: 64}, {left_out: [54 recurrent layers]}]
nemotron-super-49b: [{<<: *llama, calls: 49, heads: 64}]
bloom-176b: [&bloom {calls: 70, heads: 112, head_dim: 128, causal: bottom_right, alibi: true}]
mpt-7b: [{<<: *bloom, calls: 32, heads: 32, seq: 2048}]
falcon-rw-1b: [{<<: *bloom, calls: 24, heads: 32, head_dim: 64}]
gpt-2: [{calls: 12, heads: 12, head_dim: 64, seq: 1024, dropout: 0.1, causal: bottom_right}]
bert-base: [&bert {calls: 12, heads: 12, head_dim: 64, seq: 512, dropout: 0.1}]
distilbert-base: [{<<: *bert, calls: 6}]
modernbert-base:
  - {calls: 8, heads: 12, head_dim: 64}
  - {calls: 14, heads: 12, head_dim: 64, window_left: 64, window_right: 64}
t5-base:
  - &t5 {part: encoder, calls: 12, heads: 12, head_dim: 64, scale: 1, dropout: 0.1, bias_per_head: true}
  - {<<: *t5, part: decoder, causal: bottom_right}
  - {<<: *t5, part: cross-attention, bias_per_head: false}
vit-b-16: [{calls: 12, heads: 12, head_dim: 64, seq: 197}]
whisper-large-v3:
  - &whisper {part: encoder, calls: 32, heads: 20, head_dim: 64, seq: 1500, fixed_length: true}
  - {<<: *whisper, part: decoder, seq: 448, causal: bottom_right, fixed_length: false}
  - {part: cross-attention, calls: 32, heads: 20, head_dim: 64, seq_q: 448, seq_kv: 1500,
     fixed_length: true}
flux.1: [{calls: 57, heads: 24, head_dim: 128}]
wan-2.1-14b: [{calls: 40, heads: 40, head_dim: 128}, {left_out: [its cross-attention to the text]}]
