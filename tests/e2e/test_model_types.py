"""Each natively read model type, and each preset, against what transformers was recorded to do."""

import json

import pytest
import yaml
from conftest import ROOT, execute
from model_oracle import comparable, configs, recorded

pytestmark = pytest.mark.sanitized

RECORDED = recorded()
TABLE = yaml.safe_load((ROOT / "bench/config/models/types.yaml").read_text())
HEADS = ("num_attention_heads", "n_head", "n_heads", "num_heads", "encoder_attention_heads")
NO_PYTHON = ("--python", "/nowhere/python")


def described(*names):
    outcome = execute("describe", "--json", *NO_PYTHON, *names)
    assert outcome.status == 0, outcome.stderr
    return json.loads(outcome.stdout)


def keys_of(kind):
    """Those that the table reads, with their defaults."""
    like = TABLE[kind].get("like", [])
    earlier = [keys_of(name) for name in ([like] if isinstance(like, str) else like)]
    return {k: v for keys in [*earlier, TABLE[kind].get("keys", {})] for k, v in keys.items()}


def with_a_size(config):
    """A file without sizes is refused, so it gets one at its default, or sections without any."""
    kind = config["model_type"]
    if sections := TABLE[kind].get("sections"):
        is_flat = "num_hidden_layers" in config
        return config if is_flat else {f"{part}_config": {"name": ""} for part in sections} | config
    heads = next((k, v) for k, v in keys_of(kind).items() if k in HEADS and v)
    return dict([heads]) | config


def test_the_record_is_of_these_configs():
    assert {name: entry["config"] for name, entry in RECORDED.items()} == configs(), (
        "run tools/record-models"
    )


def test_the_reader_agrees_with_the_record(tmp_path):
    files = [tmp_path / f"{number}.json" for number in range(len(RECORDED))]
    for file, entry in zip(files, RECORDED.values(), strict=True):
        file.write_text(json.dumps(with_a_size(entry["config"])))
    read = dict(zip(RECORDED, map(comparable, described(*files)), strict=True))
    assert read == {name: comparable(entry) for name, entry in RECORDED.items()}


def test_no_type_is_read_without_a_record_that_varies_each_of_its_keys():
    types = described()["types"]
    assert len(types) >= 40
    for kind in types:
        own = [e["config"] for e in RECORDED.values() if e["config"]["model_type"] == kind]
        assert own, f"{kind} has no config in tests/fixtures/models"
        keys = keys_of(kind)
        varied = {key for config in own for key in keys if config.get(key, keys[key]) != keys[key]}
        assert varied == keys.keys(), kind
        assert min(len(config) for config in own) <= 2, f"{kind} has no config of defaults"


def test_presets_agree_with_the_record():
    names = sorted({*described()["presets"]} - {"flux.1", "wan-2.1-14b"})
    read = dict(zip(names, map(comparable, described(*names)), strict=True))
    assert read == {name: comparable(RECORDED[f"{name}/preset"]) for name in names}


def refusal(folder, config):
    (folder / "config.json").write_text(json.dumps(config))
    outcome = execute("flops", "--model", folder, "--seq", "8", *NO_PYTHON)
    assert outcome.status == 2
    assert "--heads, --kv-heads, --head-dim" in outcome.stderr
    return outcome.stderr


@pytest.mark.parametrize(
    "kind, keys, cause",
    [
        ("novel", {"num_attention_heads": 4, "head_dim": 8}, "'novel'"),
        (".plain", {}, "'.plain'"),
        ("llama", {"is_causal": False}, "is_causal"),
        ("llama", {"sliding_window": 8}, "sliding_window"),
        ("llama", {"per_layer_config": {"0": {"head_dim": 8}}}, "per_layer_config"),
        ("gemma2", {"use_bidirectional_attention": True}, "use_bidirectional_attention"),
        ("gemma4_text", {"use_bidirectional_attention": "all"}, "use_bidirectional_attention"),
        ("qwen2", {"num_hidden_layers": 1, "layer_types": ["chunked_attention"]}, "layer_types"),
        ("gemma4_text", {"per_layer_config": {"1": {"sliding_window": 8}}}, "per_layer_config"),
        ("gemma4_text", {"per_layer_config": {"30": {"head_dim": 8}}}, "per_layer_config"),
        ("qwen2", {"auto_map": {"AutoModel": "m.BidirectionalQwen"}}, "BidirectionalQwen"),
        ("llava", {"text_config": {"auto_map": {"AutoModel": "m.OwnModel"}}}, "OwnModel"),
        ("llava", {"architectures": ["CLIPVisionModel"]}, "architecture"),
        ("Llama", {}, "did you mean 'llama'"),
        ("gpt2", {"add_cross_attention": True}, "add_cross_attention"),
        ("gpt2", {"num_attention_heads": 3}, "num_attention_heads"),
        ("vit", {"image_size": [32, 64]}, "image_size"),
        ("whisper", {"architectures": ["WhisperForCausalLM"]}, "architecture"),
        ("llava", {"text_config": {"model_type": "novel"}}, "'novel'"),
        ("gemma3", {"text_config": {"is_causal": False}}, "is_causal"),
        ("bert", {"architectures": ["OwnBertModel"], "auto_map": {"AutoModel": "a.B"}}, "OwnBert"),
        (
            "nemotron-nas",
            {
                "num_hidden_layers": 1,
                "block_configs": [{"attention": {"n_heads_in_group": 8, "window_length": 8}}],
            },
            "block_configs",
        ),
    ],
)
def test_what_the_table_does_not_cover_is_left_to_a_trace(tmp_path, kind, keys, cause):
    message = refusal(tmp_path, {"model_type": kind} | keys)
    assert cause in message
    assert "cannot be traced: cannot start /nowhere/python" in message


@pytest.mark.parametrize(
    "kind, keys, cause",
    [
        ("deepseek_v4", {}, "compressed"),
        ("qwen3_vl", {"depth": 2, "num_heads": 2, "patch_size": 16}, "vision tower alone"),
        ("qwen2_5_vl", {"depth": 2, "hidden_size": 8, "patch_size": 14}, "vision tower alone"),
        ("minimax_m3", {}, "its own blocks"),
        ("bert", {"position_embedding_type": "relative_key"}, "position_embedding_type"),
        ("mpt", {"attn_config": {"alibi": False}}, "attn_config"),
        ("mpt", {"attn_config": {"prefix_lm": True}}, "attn_config"),
        ("mimo_v2_flash", {"swa_num_key_value_heads": 2}, "contradict"),
        ("mimo_v2_flash", {"num_hidden_layers": 2, "hybrid_layer_pattern": [1, 1]}, "contradict"),
    ],
)
def test_what_cannot_be_expressed_is_refused_with_the_reason(tmp_path, kind, keys, cause):
    message = refusal(tmp_path, {"model_type": kind} | keys)
    assert f"the model type '{kind}' is refused" in message
    assert cause in message
