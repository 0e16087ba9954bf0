"""Models by name, by a description, and as the run and its reports show them."""

import json

import pytest
from conftest import counted, execute

pytestmark = pytest.mark.sanitized

KEYS = ("heads", "kv_heads", "head_dim", "head_dim_v", "window", "softcap", "sinks", "causal")


def layers(model, *flags):
    cases = [entry["case"] for entry in counted("--model", model, *(flags or ("--seq", "8k")))]
    return [
        {key: case[key] for key in KEYS} | {"scale": pytest.approx(case["scale"], 1e-5)}
        for case in cases
    ]


def layer(heads, kv_heads, dim, **others):
    plain = (heads, kv_heads, dim, dim, None, None, False, "bottom_right")
    return dict(zip(KEYS, plain, strict=True)) | {"scale": dim**-0.5} | others


def two_kinds(full, window):
    return [full, full | {"window": window}]


GEMMA2 = two_kinds(layer(32, 16, 128, softcap=50, scale=1 / 12), 4096)
GEMMA3 = two_kinds(layer(32, 16, 128, scale=168**-0.5), 1024)
GPT_OSS = two_kinds(layer(64, 8, 64, sinks=True), 128)
DEEPSEEK = [layer(128, 128, 192, head_dim_v=128, scale=0.135234)]


@pytest.mark.parametrize(
    "name, wanted",
    [
        ("llama-3.1-8b", [layer(32, 8, 128)]),
        ("Llama 3.1 70B", [layer(64, 8, 128)]),
        ("llama-3.1-405b", [layer(128, 8, 128)]),
        ("llama-3.2-1b", [layer(32, 8, 64)]),
        ("mistral-7b-v0.1", [layer(32, 8, 128, window=4096)]),
        ("qwen3-32b", [layer(64, 8, 128)]),
        ("gemma-2-27b", GEMMA2),
        ("gemma-3-27b", GEMMA3),
        ("gpt-oss-20b", GPT_OSS),
        ("deepseek-v3", DEEPSEEK),
        ("gpt2", [layer(12, 12, 64)]),
        ("bert-base", [layer(12, 12, 64, causal="none")]),
        ("ViT-B/16", [layer(12, 12, 64, causal="none")]),
        ("whisper-large-v3", [layer(20, 20, 64, causal="none"), layer(20, 20, 64)]),
        ("flux.1", [layer(24, 24, 128, causal="none")]),
        ("wan-2.1-14b", [layer(40, 40, 128, causal="none")]),
    ],
)
def test_presets(name, wanted):
    assert layers(name) == wanted


def heads(query, key, **others):
    return {"num_attention_heads": query, "num_key_value_heads": key} | others


@pytest.mark.parametrize(
    "config, wanted",
    [
        (heads(32, 8, hidden_size=4096, sliding_window=None), [layer(32, 8, 128)]),
        (
            heads(
                64, 8, hidden_size=5120, head_dim=128, sliding_window=9, use_sliding_window=False
            ),
            [layer(64, 8, 128)],
        ),
        (
            {"model_type": "wav2vec2", "num_attention_heads": 4, "hidden_size": 32},
            [layer(4, 4, 8, causal="none")],
        ),
        (heads(4, 4, head_dim=8, is_causal=False), [layer(4, 4, 8, causal="none")]),
        ({"n_head": 20, "n_embd": 1280, "multi_query": True}, [layer(20, 1, 64)]),
        (
            heads(32, 16, model_type="gemma2", head_dim=128, num_hidden_layers=46)
            | {"sliding_window": 4096, "query_pre_attn_scalar": 144}
            | {"attn_logit_softcapping": 50.0, "final_logit_softcapping": 30.0},
            GEMMA2,
        ),
        (
            {
                "text_config": heads(32, 16, model_type="gemma3_text", head_dim=128)
                | {"sliding_window": 1024, "query_pre_attn_scalar": 168}
            },
            GEMMA3,
        ),
        (
            heads(64, 8, model_type="gpt_oss", head_dim=64, sliding_window=128)
            | {"num_hidden_layers": 2, "layer_types": ["sliding_attention", "full_attention"]},
            GPT_OSS,
        ),
        (
            heads(128, 128, qk_nope_head_dim=128, qk_rope_head_dim=64, v_head_dim=128)
            | {"kv_lora_rank": 512, "rope_scaling": {"factor": 40, "mscale_all_dim": 1.0}},
            DEEPSEEK,
        ),
    ],
)
def test_hugging_face_files(tmp_path, config, wanted):
    folder = tmp_path / "mon modèle, v2"
    folder.mkdir()
    (folder / "config.json").write_text(json.dumps(config, indent=1), "utf-8-sig", newline="\r\n")
    assert layers(folder) == layers(folder / "config.json") == wanted


@pytest.mark.parametrize(
    "text, cause",
    [
        ('{"hidden_size": 64}', "num_attention_heads"),
        ('{"num_attention_heads": 4}', "hidden_size"),
        ('{"model_type": "qwen3", "head_dim": "wide"}', "head_dim"),
        ('{"model_type": "llama", "head_dim": "wide"}', "head_dim"),
        ('{"model_type": "llama", "num_attention_heads": 0}', "num_attention_heads"),
        ('{"model_type": "llama", "num_attention_heads": null}', "num_attention_heads"),
        ('{"model_type": "llama", "num_hidden_layers": 1e300}', "num_hidden_layers"),
        ('{"model_type": "llama", "attention_dropout": NaN}', "attention_dropout"),
        ('{"model_type": "gemma2", "layer_types": ["full_attention"]}', "layer_types"),
        ('{"model_type": "gemma3", "text_config": 4}', "text_config"),
        ('{"model_type": "nemotron-nas"}', "block_configs"),
        ('{"model_type": ["llama"]}', "model_type"),
        ('{"num_attention_heads": "many", "head_dim": 8}', "num_attention_heads"),
        ('{"num_attention_heads": 4,', "not valid JSON"),
        *[
            (json.dumps({"num_attention_heads": 4, "head_dim": 8} | keys), cause)
            for keys, cause in [
                ({"attn_layer_period": 8}, "attn_layer_period"),
                ({"attention_chunk_size": 8192}, "attention_chunk_size"),
                ({"layer_types": ["full_attention", "sparse"]}, "sparse"),
                ({"use_bidirectional_attention": True, "sliding_window": 8}, "both sides"),
            ]
        ],
    ],
)
def test_a_file_is_never_guessed_at(tmp_path, text, cause):
    (tmp_path / "config.json").write_text(text)
    outcome = execute("flops", "--model", tmp_path, "--seq", "8")
    assert outcome.status == 2
    assert cause in outcome.stderr


def test_the_sweep_wins_over_the_model():
    assert layers("llama-3.1-8b", "--seq", "8", "--kv-heads", "4") == [layer(32, 4, 128)]


@pytest.mark.parametrize("ranks, wanted", [(4, layer(16, 2, 128)), (16, layer(4, 1, 128))])
def test_one_rank(ranks, wanted):
    assert layers("llama-3.1-70b", "--seq", "8", "--tensor-parallel", ranks) == [wanted]


def test_latent_attention_is_absorbed_in_decode():
    wanted = layer(128, 1, 576, head_dim_v=512, scale=0.135234)
    assert layers("deepseek-v3", "--seq-q", "1", "--seq-kv", "4k") == [wanted]


def test_dropout_applies_in_training_only():
    entries = counted("--model", "gpt-2", "--pass", "forward,train")
    assert [(e["case"]["seq_q"], e["case"]["dropout"]) for e in entries] == [(1024, 0), (1024, 0.1)]


def test_the_absorbed_form_keeps_the_scale_of_the_expanded_one():
    wanted = layer(96, 1, 576, head_dim_v=512, scale=192**-0.5)
    assert layers("kimi-k3", "--seq-q", "1", "--seq-kv", "4k") == [wanted]


@pytest.mark.parametrize(
    "name, axis, wanted",
    [
        ("deepseek-v3.2", "topk", [2048]),
        ("llama-4-scout", "attention_chunk", [None, 8192]),
        ("modernbert-base", "window_left", [None, 64]),
        ("modernbert-base", "window_right", [None, 64]),
        ("bloom-176b", "alibi", [True]),
    ],
)
def test_an_axis_reaches_the_cases(name, axis, wanted):
    assert [e["case"].get(axis) for e in counted("--model", name, "--seq", "16k")] == wanted


def test_a_learned_bias_follows_the_length_and_the_rank():
    entries = counted("--model", "t5-base", "--seq", "40", "--tensor-parallel", "4")
    masks = [(e["case"]["mask"], e["case"]["mask_shape"]) for e in entries]
    assert masks == [("additive", [1, 3, 40, 40])] * 2 + [("none", None)]


def test_the_run_and_its_reports_show_what_was_read(bench, tmp_path):
    text = heads(2, 1, head_dim=16, num_hidden_layers=7, sliding_window=8)
    (tmp_path / "a<b>|.json").write_text(json.dumps({"model_type": "gemma3", "text_config": text}))
    flags = ("--model", tmp_path / "a<b>|.json", "--seq", "24")
    shown = (
        "Model a<b>|: gemma3, read natively; left out: the vision tower\n"
        "  1 layer: 2/1 heads, dim 16, causal, scale 0.0625\n"
        "  6 layers: 2/1 heads, dim 16, causal, window 8, scale 0.0625\n"
    )
    assert execute("flops", *flags).stdout.startswith(shown)
    assert execute("describe", flags[1]).stdout == shown
    runs = [bench("run", *flags, "--backend", "math", "--quick", f"--shard={i}/2") for i in (0, 1)]
    assert shown in runs[0].stderr
    (model,) = runs[0].run["models"]
    assert [(kind["calls"], kind.get("window")) for kind in model["layers"]] == [(1, None), (6, 8)]

    merged = execute("report", *(r.folder for r in runs), "--tables", folder=tmp_path / "merged")
    assert merged.run["models"] == [model]
    assert shown in merged.stdout
    for name in ("report.md", "report.html"):
        page = (merged.folder / name).read_text()
        assert "causal, window 8, scale 0.0625" in page
        assert "left out: the vision tower" in page
        assert "a<b>|" not in page

    other = bench("run", "--model", "vit-b-16", "--seq", "8", "--backend", "math", "--quick")
    both = execute("report", merged.folder, other.folder, folder=tmp_path / "both")
    assert [each["name"] for each in both.run["models"]] == ["a<b>|", "vit-b-16"]
