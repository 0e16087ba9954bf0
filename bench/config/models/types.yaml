# The model types that are read without Python. docs/models.md explains the fields and says how to
# add a type. Each is held to its code in transformers by tests/fixtures/models.
# A name that starts with a dot is no type, only a start for others.

# Transformers' shared code reads these. A type that neither reads nor ignores one is traced.
.guarded: [is_causal, per_layer_config, layer_types, sliding_window, attention_chunk_size, head_dim,
           use_bidirectional_attention, add_cross_attention, hidden_size, num_hidden_layers,
           num_attention_heads, num_key_value_heads]

.plain:
  let: {layers: num_hidden_layers}
  layer: {heads: num_attention_heads, head_dim: hidden_size // num_attention_heads}

# Decoders

llama:
  like: .plain
  keys: {hidden_size: 4096, num_hidden_layers: 32, num_attention_heads: 32,
         num_key_value_heads: null, head_dim: null, attention_dropout: 0}
  layer:
    kv_heads: num_key_value_heads or num_attention_heads
    head_dim: head_dim or hidden_size // num_attention_heads
    causal: true
    dropout: attention_dropout
olmo2: {like: llama}
phi: {like: llama, keys: {hidden_size: 2048, num_hidden_layers: 24}}
granite: {like: llama, keys: {attention_multiplier: 1}, layer: {scale: attention_multiplier}}
gemma:
  like: llama
  keys: {hidden_size: 3072, num_hidden_layers: 28, num_attention_heads: 16, num_key_value_heads: 16,
         head_dim: 256}
glm4_moe:
  like: llama
  keys: {num_hidden_layers: 46, num_attention_heads: 96, num_key_value_heads: 8}

# One window for all layers

mistral:
  like: llama
  keys: {num_key_value_heads: 8, sliding_window: 4096}
  layer: {window: sliding_window}
mixtral: {like: mistral, keys: {sliding_window: null}}
phi3: {like: mistral, keys: {hidden_size: 3072, num_key_value_heads: null, sliding_window: null}}
starcoder2:
  like: mistral
  keys: {hidden_size: 3072, num_hidden_layers: 30, num_attention_heads: 24, num_key_value_heads: 2,
         sliding_window: null}
qwen3_moe:
  like: mistral
  keys: {hidden_size: 2048, num_hidden_layers: 24, num_key_value_heads: 4, use_sliding_window: false}
  layer: {window: use_sliding_window and sliding_window}

# Layers of two kinds. Where `layer_types` lists none, `is_usually_other` says which are `other`.

.mixed:
  like: llama
  keys: {layer_types: null}
  let:
    kind: layer_types[i] if layer_types else other if is_usually_other else 'full_attention'
    is_other: kind == other
  refuse_if:
    layer_types does not have one entry for each layer: layer_types and len(layer_types) != layers
  trace_if:
    an entry of layer_types: not is_other and kind != 'full_attention'
.sliding:
  like: .mixed
  keys: {sliding_window: 4096}
  let: {other: "'sliding_attention'", window: sliding_window}
  layer: {window: is_other and window}
  refuse_if:
    it has sliding_attention, but sliding_window is missing or off: is_other and not window
ministral: {like: .sliding, keys: {num_key_value_heads: 8}, let: {is_usually_other: window}}
olmo3: {like: .sliding, let: {is_usually_other: (i + 1) % 4}}
cohere2:
  like: .sliding
  keys: {hidden_size: 8192, num_hidden_layers: 40, num_attention_heads: 64, sliding_window_pattern: 4}
  let: {is_usually_other: (i + 1) % sliding_window_pattern}
qwen2:
  like: .sliding
  keys: {num_key_value_heads: 32, use_sliding_window: false, max_window_layers: 28}
  let:
    window: use_sliding_window and sliding_window
    is_usually_other: window and i >= max_window_layers
qwen3: {like: qwen2, keys: {head_dim: 128}}
qwen2_moe:
  like: qwen2
  keys: {hidden_size: 2048, num_hidden_layers: 24, num_attention_heads: 16, num_key_value_heads: 16}
  let: {is_usually_other: use_sliding_window and (i + 1) % 2 and i < max_window_layers}
smollm3:
  like: .sliding
  keys: {hidden_size: 2048, num_hidden_layers: 36, num_attention_heads: 16, num_key_value_heads: 4,
         sliding_window: null, use_sliding_window: false, no_rope_layers: null,
         no_rope_layer_interval: 4}
  let:
    has_rope: no_rope_layers[i] if no_rope_layers else (i + 1) % no_rope_layer_interval
    is_usually_other: use_sliding_window and window and not has_rope
gpt_oss:
  like: .sliding
  keys: {hidden_size: 2880, num_hidden_layers: 36, num_attention_heads: 64, num_key_value_heads: 8,
         head_dim: 64, sliding_window: 128}
  let: {is_usually_other: (i + 1) % 2}
  layer: {sinks: true}
.gemma:
  like: .sliding
  keys: {hidden_size: 2304, num_hidden_layers: 26, num_attention_heads: 8, num_key_value_heads: 4,
         head_dim: 256}
gemma2:
  like: .gemma
  keys: {query_pre_attn_scalar: 256, attn_logit_softcapping: 50}
  let: {is_usually_other: (i + 1) % 2}
  layer: {scale: 1 / sqrt(query_pre_attn_scalar), softcap: attn_logit_softcapping}
gemma3_text:
  like: .gemma
  keys: {query_pre_attn_scalar: 256, sliding_window_pattern: 6, use_bidirectional_attention: false}
  let:
    is_usually_other: (i + 1) % sliding_window_pattern
    side: use_bidirectional_attention and is_other and window // 2
  layer:
    scale: 1 / sqrt(query_pre_attn_scalar)
    causal: not use_bidirectional_attention
    window: not use_bidirectional_attention and is_other and window
    window_left: side
    window_right: side
gemma4_text:
  like: .gemma
  keys: {num_hidden_layers: 30, sliding_window: 512, global_head_dim: 512, attention_k_eq_v: false,
         num_global_key_value_heads: null, use_bidirectional_attention: null, per_layer_config: null}
  let:
    is_global: not is_other and not 'per_layer_config' in config
    is_usually_other: (i + 1) % 6
    is_other: kind == other and i < layers - 1
  layer:
    kv_heads: >-
      overrides.num_key_value_heads or is_global and attention_k_eq_v and num_global_key_value_heads
      or num_key_value_heads
    head_dim: overrides.head_dim or (global_head_dim if is_global else head_dim)
    scale: 1
  trace_if:
    an entry of layer_types: kind != other and kind != 'full_attention'
    use_bidirectional_attention: use_bidirectional_attention == 'all'
    such a per_layer_config: >-
      'per_layer_config' in config and per_layer_config == null
      or len(overrides) != (1 if overrides.head_dim else 0) + (1 if overrides.num_key_value_heads else 0)
mimo_v2_flash:
  like: .sliding
  keys: {num_hidden_layers: 48, num_attention_heads: 64, num_key_value_heads: 4, head_dim: 192,
         v_head_dim: 128, sliding_window: 129, sliding_window_size: null}
  ignores: [attention_chunk_size]
  let:
    is_usually_other: i > 0 and (i + 1) % 6 != 0
    window: sliding_window if sliding_window_size == null else sliding_window_size + 1
  layer:
    kv_heads: num_key_value_heads * (2 if is_other else 1)
    head_dim_v: v_head_dim
    sinks: is_other
  refuse_if:
    its own keys contradict the layers that transformers builds: >-
      config.hybrid_layer_pattern and (config.hybrid_layer_pattern[i] == 1) != is_other
      or (config.swa_num_attention_heads or num_attention_heads) != num_attention_heads
      or (config.swa_num_key_value_heads or 2 * num_key_value_heads) != 2 * num_key_value_heads
      or (config.swa_head_dim or head_dim) != head_dim
      or (config.swa_v_head_dim or v_head_dim) != v_head_dim
      or config.add_swa_attention_sink_bias == false or config.add_full_attention_sink_bias
llama4_text:
  like: .mixed
  keys: {hidden_size: 5120, num_hidden_layers: 48, num_attention_heads: 40, num_key_value_heads: 8,
         head_dim: 128, attention_chunk_size: 8192, no_rope_layers: null, no_rope_layer_interval: 4}
  let:
    other: "'chunked_attention'"
    is_usually_other: no_rope_layers[i] if no_rope_layers else (i + 1) % no_rope_layer_interval
  layer: {attention_chunk: is_other and attention_chunk_size}
  trace_if: {attention_chunk_size: not attention_chunk_size}

# With recurrent layers

.recurrent:
  like: .mixed
  let: {other: "'linear_attention'", is_recurrent: is_other}
qwen3_next:
  like: .recurrent
  keys: {hidden_size: 2048, num_hidden_layers: 48, num_attention_heads: 16, num_key_value_heads: 2,
         head_dim: 256, full_attention_interval: 4}
  let: {is_usually_other: (i + 1) % full_attention_interval}
qwen3_5_text:
  like: qwen3_next
  keys: {hidden_size: 4096, num_hidden_layers: 32, num_key_value_heads: 4}
qwen3_5_moe_text: {like: qwen3_next, keys: {num_hidden_layers: 40}}
nemotron_h:
  like: llama
  keys: {num_hidden_layers: null, num_key_value_heads: 8, head_dim: 128, layers_block_type: null,
         hybrid_override_pattern: null}
  ignores: [attention_head_dim]
  let:
    kinds: layers_block_type or hybrid_override_pattern or 'ME*-'
    layers: len(kinds)
    is_recurrent: kinds[i] in ['M', 'mamba', 'linear_attention']
    attends: kinds[i] in ['*', 'attention', 'full_attention']
  trace_if:
    a kind of layer: not (is_recurrent or attends or kinds[i] in ['-', 'mlp', 'E', 'moe'])
    attention_head_dim: (config.attention_head_dim or head_dim) != head_dim

# Latent attention

.latent:
  keys: {kv_lora_rank: 512, qk_rope_head_dim: 64, qk_nope_head_dim: 128, v_head_dim: 128}
  layer:
    kv_heads: num_attention_heads
    head_dim: qk_nope_head_dim + qk_rope_head_dim
    head_dim_v: v_head_dim
    latent: "[kv_lora_rank + qk_rope_head_dim, kv_lora_rank]"
  trace_if:
    num_key_value_heads: (num_key_value_heads or num_attention_heads) != num_attention_heads
deepseek_v2:
  like: [llama, .latent]
  keys: {rope_scaling: null, rope_parameters: null}
  let:
    rope: rope_scaling or rope_parameters
    is_stretched: (rope.rope_type or rope.type or 'default') != 'default' and rope.mscale_all_dim
    gain: 1 + 0.1 * rope.mscale_all_dim * log(rope.factor)
  layer:
    scale: is_stretched and rope.factor > 1 and gain * gain / sqrt(qk_nope_head_dim + qk_rope_head_dim)
deepseek_v3:
  like: deepseek_v2
  keys: {hidden_size: 7168, num_hidden_layers: 61, num_attention_heads: 128, num_key_value_heads: 128}
deepseek_v32:
  like: deepseek_v3
  keys: {index_topk: 2048, head_dim: 64, layer_types: null}
  layer: {topk: index_topk}
  left_out: {the indexer that chooses the keys: true}
  trace_if:
    an entry of layer_types: >-
      layer_types and not layer_types[i] in ['indexed_attention', 'deepseek_sparse_attention']
kimi_linear:
  like: [.recurrent, .latent]
  keys: {hidden_size: 2304, num_hidden_layers: 27, num_key_value_heads: 32, linear_attn_config: null}
  let:
    is_listed: "'full_attn_layers' in linear_attn_config and 'kda_layers' in linear_attn_config"
    is_usually_other: i + 1 in linear_attn_config.kda_layers if is_listed else i == 0 or i % 4
  refuse_if:
    linear_attn_config leaves a layer out: >-
      is_listed and not is_usually_other and not i + 1 in linear_attn_config.full_attn_layers

# Older decoders

.gpt:
  keys: {n_embd: 768, n_layer: 12, n_head: 12, attn_pdrop: 0.1}
  let: {layers: n_layer}
  layer: {heads: n_head, head_dim: n_embd // n_head, causal: true, dropout: attn_pdrop}
gptj: {like: .gpt, keys: {n_embd: 4096, n_layer: 28, n_head: 16, attn_pdrop: 0}}
gpt2:
  like: .gpt
  keys: {n_positions: 1024, scale_attn_weights: true, scale_attn_by_inverse_layer_idx: false}
  layer:
    seq: n_positions
    scale: >-
      (1 / sqrt(n_embd // n_head) if scale_attn_weights else 1)
      / (i + 1 if scale_attn_by_inverse_layer_idx else 1)
gpt_bigcode:
  like: .gpt
  keys: {n_positions: 1024, scale_attn_weights: true, multi_query: true}
  ignores: [num_key_value_heads]
  layer: {kv_heads: 1 if multi_query else n_head, seq: n_positions, scale: not scale_attn_weights and 1}
gpt_neox:
  like: .plain
  keys: {hidden_size: 6144, num_hidden_layers: 44, num_attention_heads: 64, attention_dropout: 0}
  layer: {causal: true, dropout: attention_dropout}
opt:
  like: gpt_neox
  keys: {hidden_size: 768, num_hidden_layers: 12, num_attention_heads: 12,
         max_position_embeddings: 2048}
  layer: {seq: max_position_embeddings}
bloom:
  keys: {hidden_size: 64, n_embed: null, n_layer: 2, num_hidden_layers: null, n_head: 8,
         num_attention_heads: null, attention_dropout: 0}
  let: {layers: num_hidden_layers or n_layer, heads: num_attention_heads or n_head}
  layer:
    heads: heads
    head_dim: (n_embed or hidden_size) // heads
    causal: true
    alibi: true
    dropout: attention_dropout
falcon:
  like: gpt_neox
  keys: {hidden_size: 4544, n_embed: null, num_hidden_layers: 32, num_attention_heads: 71,
         num_kv_heads: null, multi_query: true, new_decoder_architecture: false, alibi: false}
  ignores: [num_key_value_heads]
  layer:
    kv_heads: >-
      (num_kv_heads if new_decoder_architecture else multi_query and 1) or num_attention_heads
    head_dim: (n_embed or hidden_size) // num_attention_heads
    alibi: alibi
mpt:
  keys: {d_model: 2048, n_layers: 24, n_heads: 16, max_seq_len: 2048, attn_config: null}
  let: {layers: n_layers}
  layer: {heads: n_heads, head_dim: d_model // n_heads, causal: true, alibi: true, seq: max_seq_len,
          scale: attn_config.softmax_scale, dropout: attn_config.attn_pdrop}
  refuse_if:
    attn_config asks for an attention that transformers does not build: >-
      attn_config.alibi == false or attn_config.prefix_lm or attn_config.attn_logit_softcapping
      or (attn_config.attn_type or 'multihead_attention') != 'multihead_attention'
      or (attn_config.sliding_window_size or 0) > 0

# Transformers lacks this one. Its published code is Llama's attention, with key heads by block.
nemotron-nas:
  like: llama
  class: decilm
  keys: {block_configs: null}
  let:
    block: block_configs[i].attention
    attends: not block.no_op and not block.replace_with_linear
  layer: {kv_heads: num_attention_heads // block.n_heads_in_group}
  refuse_if:
    block_configs does not have one entry for each layer: len(block_configs) != layers
  trace_if:
    a window, sinks or another mixer in block_configs: >-
      block.window_length != null or block.num_sink_tokens or block.llama4 or block.mamba
      or block.num_key_value_heads or block.qk_head_dim

# Text encoders

.encoder:
  like: .plain
  keys: {hidden_size: 768, num_hidden_layers: 12, num_attention_heads: 12}
.bert:
  like: .encoder
  keys: {attention_probs_dropout_prob: 0.1, max_position_embeddings: 512}
  layer: {dropout: attention_probs_dropout_prob, seq: max_position_embeddings}
  refuse_if:
    position_embedding_type asks for scores that transformers does not compute: >-
      (config.position_embedding_type or 'absolute') != 'absolute'
bert: {like: .bert, keys: {is_decoder: false}, layer: {causal: is_decoder}}
electra: {like: bert, keys: {hidden_size: 256, num_attention_heads: 4}}
roberta:
  like: bert
  keys: {pad_token_id: 1}
  layer: {seq: max_position_embeddings - pad_token_id - 1}
xlm-roberta: {like: roberta}
camembert: {like: roberta}
mpnet: {like: .bert, layer: {seq: max_position_embeddings - 2, bias_per_head: true}}
albert:
  like: .bert
  keys: {hidden_size: 4096, num_attention_heads: 64, attention_probs_dropout_prob: 0,
         inner_group_num: 1}
  let: {layers: num_hidden_layers * inner_group_num}
distilbert:
  keys: {dim: 768, n_layers: 6, n_heads: 12, attention_dropout: 0.1, max_position_embeddings: 512}
  let: {layers: n_layers}
  layer: {heads: n_heads, head_dim: dim // n_heads, dropout: attention_dropout,
          seq: max_position_embeddings}
modernbert:
  like: .encoder
  keys: {num_hidden_layers: 22, attention_dropout: 0, local_attention: 128, layer_types: null,
         global_attn_every_n_layers: 3}
  let:
    is_local: layer_types[i] == 'sliding_attention' if layer_types else i % global_attn_every_n_layers != 0
    side: is_local and local_attention // 2
  layer: {dropout: attention_dropout, window_left: side, window_right: side}
  trace_if:
    an entry of layer_types: layer_types and not is_local and layer_types[i] != 'full_attention'

# Encoders with decoders

t5:
  parts: &both [encoder, decoder, cross-attention]
  keys: {num_layers: 6, num_decoder_layers: null, num_heads: 8, d_kv: 64, dropout_rate: 0.1}
  let:
    layers: >-
      num_layers if part == 'encoder' else 0 if 'Encoder' in architecture
      else num_decoder_layers or num_layers
  layer: {heads: num_heads, head_dim: d_kv, causal: part == 'decoder', scale: 1,
          bias_per_head: part != 'cross-attention', dropout: dropout_rate}
  trace_if: {its architecture: "'ForToken' in architecture"}
mt5: {like: t5, keys: {num_layers: 8, num_heads: 6}}
.translator:
  parts: *both
  keys: {d_model: 1024, encoder_layers: 12, num_hidden_layers: null, decoder_layers: 12,
         encoder_attention_heads: 16, decoder_attention_heads: 16, attention_dropout: 0}
  let:
    layers: >-
      (num_hidden_layers or encoder_layers) if part == 'encoder'
      else 0 if 'Encoder' in architecture else decoder_layers
    heads: encoder_attention_heads if part == 'encoder' else decoder_attention_heads
  layer: {heads: heads, head_dim: d_model // heads, causal: part == 'decoder',
          dropout: attention_dropout}
  trace_if:
    its architecture: >-
      'CausalLM' in architecture or 'AudioClassification' in architecture or 'Decoder' in architecture
m2m_100: {like: .translator, keys: {attention_dropout: 0.1}}
bart:
  like: .translator
  keys: {max_position_embeddings: 1024}
  layer: {seq: max_position_embeddings}
mbart: {like: bart}
marian: {like: bart, class: marianmt}
pegasus: {like: bart}

# Speech

whisper:
  like: .translator
  keys: {d_model: 384, encoder_layers: 4, decoder_layers: 4, encoder_attention_heads: 6,
         decoder_attention_heads: 6, max_source_positions: 1500, max_target_positions: 448}
  layer:
    seq_q: max_source_positions if part == 'encoder' else max_target_positions
    seq_kv: max_target_positions if part == 'decoder' else max_source_positions
    fixed_length: part != 'decoder'
wav2vec2: {like: .encoder, keys: {attention_dropout: 0.1}, layer: {dropout: attention_dropout}}
hubert: {like: wav2vec2}
audio-spectrogram-transformer:
  like: .encoder
  class: ast
  keys: {attention_probs_dropout_prob: 0, patch_size: 16, frequency_stride: 10, time_stride: 10,
         max_length: 1024, num_mel_bins: 128}
  layer:
    dropout: attention_probs_dropout_prob
    seq: >-
      ((num_mel_bins - patch_size) // frequency_stride + 1)
      * ((max_length - patch_size) // time_stride + 1) + 2

# Vision

.patches:
  like: .encoder
  keys: {image_size: 224, patch_size: 16}
  let: {patches: (image_size // patch_size) * (image_size // patch_size)}
vit:
  like: .patches
  keys: {attention_probs_dropout_prob: 0}
  layer: {dropout: attention_probs_dropout_prob, seq: patches + 1}
deit: {like: vit, layer: {seq: patches + 2}}
dinov2: {like: vit, keys: {patch_size: 14}}
dinov2_with_registers:
  like: vit
  keys: {num_register_tokens: 4}
  layer: {seq: patches + 1 + num_register_tokens}
dinov3_vit:
  like: .patches
  keys: {hidden_size: 384, num_attention_heads: 6, attention_dropout: 0, num_register_tokens: 0}
  layer: {dropout: attention_dropout, seq: patches + 1 + num_register_tokens}
clip_vision_model:
  like: .patches
  keys: {patch_size: 32, attention_dropout: 0}
  layer: {dropout: attention_dropout, seq: patches + 1}
siglip_vision_model:
  like: .patches
  keys: {attention_dropout: 0, vision_use_head: true}
  layer: {dropout: attention_dropout, seq: patches}
  left_out: {the pooling head: vision_use_head}
siglip_text_model:
  like: .encoder
  keys: {attention_dropout: 0, max_position_embeddings: 64}
  layer: {dropout: attention_dropout, seq: max_position_embeddings}
clip_text_model:
  like: siglip_text_model
  keys: {hidden_size: 512, num_attention_heads: 8, max_position_embeddings: 77}
  layer: {causal: true}
clip:
  sections:
    vision: ["'clip_vision_model'", config.vision_config_dict or config.vision_config]
    text: ["'clip_text_model'", config.text_config_dict or config.text_config]
  trace_if:
    its architecture: &two_towers architecture and not architecture in ['CLIPModel', 'SiglipModel']
siglip:
  sections:
    vision: ["'siglip_vision_model'", config.vision_config]
    text: ["'siglip_text_model'", config.text_config]
  trace_if: {its architecture: *two_towers}

# Decoders that also take images or sound

.seeing:
  left_out: {the vision tower: true}
  trace_if: {its architecture: "'Vision' in architecture or 'Audio' in architecture"}
  refuse_if:
    this is the config of its vision tower alone, which cannot be benchmarked: >-
      config.patch_size and not config.text_config and not config.vision_config
gemma3: {like: .seeing, sections: {text: ["'gemma3_text'", config.text_config]}}
gemma4:
  like: .seeing
  sections: {text: ["'gemma4_text'", config.text_config]}
  left_out: {the vision tower: config.vision_config, the audio tower: config.audio_config}
llama4: {like: .seeing, sections: {text: ["'llama4_text'", config.text_config]}}
llava:
  like: .seeing
  sections: {text: [config.text_config.model_type or 'llama', config.text_config]}
mistral3:
  like: .seeing
  sections: {text: [config.text_config.model_type or 'mistral', config.text_config]}
  trace_if: {a missing text_config: not config.text_config}
qwen2_vl_text:
  like: qwen2
  keys: {hidden_size: 8192, num_hidden_layers: 80, num_attention_heads: 64, num_key_value_heads: 8,
         max_window_layers: 80}
  layer: {head_dim: hidden_size // num_attention_heads}
qwen2_5_vl_text: {like: qwen2_vl_text}
qwen3_vl_text: {like: llama, keys: {num_key_value_heads: 32, head_dim: 128}}
qwen2_vl: {like: .seeing, sections: {text: ["'qwen2_vl_text'", config.text_config or config]}}
qwen2_5_vl: {like: .seeing, sections: {text: ["'qwen2_5_vl_text'", config.text_config or config]}}
qwen3_vl: {like: .seeing, sections: {text: ["'qwen3_vl_text'", config.text_config]}}
qwen3_5: {like: .seeing, sections: {text: ["'qwen3_5_text'", config.text_config]}}
qwen3_5_moe: {like: .seeing, sections: {text: ["'qwen3_5_moe_text'", config.text_config]}}
# Transformers lacks this one, and has its decoder.
kimi_k3:
  like: .seeing
  sections: {text: ["'kimi_linear'", config.text_config]}
  trace_if: {a text_config of another type: config.text_config.model_type != 'kimi_linear'}

# What no axes express

deepseek_v4:
  refused: its rows also see keys that are compressed 4 or 128 times, which no axis expresses
minimax_m3:
  refused: each of its key heads chooses its own blocks of keys, and `topk` is shared by all heads
