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
WHISPER = layer(20, 20, 64)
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
        ("whisper-large-v3", [WHISPER | {"causal": "none"}, WHISPER, WHISPER | {"causal": "none"}]),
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
        ('{"model_type": "llama"}', "neither num_attention_heads nor num_hidden_layers"),
        ('{"model_type": "qwen2_vl", "hidden_size": 64}', "neither num_attention_heads"),
        ('{"model_type": "gemma3"}', "no text_config"),
        ('{"model_type": "llama", "n_heads": 8, "dim": 512}', "has n_heads and dim, but"),
        ('{"model_type": "llava", "text_config": {"n_kv_heads": 8}}', "has n_kv_heads, but"),
        ('{"model_type": "qwen3", "num_attention_heads": 8}', "num_key_value_heads 32"),
        ('{"_class_name": "FluxTransformer2DModel", "num_attention_heads": 24}', "flux.1"),
        ('{"model_type": ["llama"]}', "model_type"),
        ('{"num_attention_heads": "many", "head_dim": 8}', "num_attention_heads"),
        ('{"num_attention_heads": 4,', "not valid JSON"),
        *[
            (json.dumps({"num_attention_heads": 4, "head_dim": 8} | keys), cause)
            for keys, cause in [
                ({"attn_layer_period": 8}, "attn_layer_period"),
                ({"attention_chunk_size": 8192}, "attention_chunk_size"),
                ({"layer_types": ["full_attention", "sparse"]}, "sparse"),
                ({"layer_types": ["chunked_attention"]}, "attention_chunk_size is missing"),
                ({"layer_types": ["full_attention"], "num_hidden_layers": 4}, "1 of 4 layers"),
                ({"layer_types": ["full_attention"], "window": 4}, "window would have no effect"),
                ({"softcap": 30}, "softcap would have no effect"),
                ({"num_key_value_heads": 3}, "no multiple of its 3 key heads"),
            ]
        ],
    ],
)
def test_a_file_is_never_guessed_at(tmp_path, text, cause):
    (tmp_path / "config.json").write_text(text)
    outcome = execute("flops", "--model", tmp_path, "--seq", "8")
    assert outcome.status == 2
    assert cause in outcome.stderr


def described(folder, config):
    (folder / "config.json").write_text(json.dumps(config))
    outcome = execute("describe", "--json", folder)
    assert outcome.status == 0, outcome.stderr
    return json.loads(outcome.stdout)[0]


SMALL = {"num_attention_heads": 4, "head_dim": 8, "num_hidden_layers": 3}
BOTH_WAYS = {"causal": None, "window": None}


@pytest.mark.parametrize(
    "keys, wanted",
    [
        ({"index_topk": 16, "n_kv_heads": 2}, [{"topk": 16, "kv_heads": 2}]),
        ({"alibi": True, "v_head_dim": 4}, [{"alibi": True, "head_dim_v": 4}]),
        (own := {"topk": 16, "attention_chunk": 8, "window": 4, "kv_heads": 2}, [own]),
        (
            {"is_causal": False, "sliding_window": 16},
            [BOTH_WAYS | {"window_left": 16, "window_right": 16}],
        ),
        (
            {"use_bidirectional_attention": True, "sliding_window": 16},
            [BOTH_WAYS | {"window_left": 8, "window_right": 8}],
        ),
        (
            {"layer_types": ["chunked_attention", "mamba", "attention"], "attention_chunk_size": 8},
            [{"calls": 1, "attention_chunk": None}, {"calls": 1, "attention_chunk": 8}],
        ),
    ],
)
def test_a_description_sets_every_axis_that_it_names(tmp_path, keys, wanted):
    model = described(tmp_path, SMALL | keys)
    assert [{key: kind.get(key) for key in wanted[0]} for kind in model["layers"]] == wanted
    assert model["notes"] == []


@pytest.mark.parametrize(
    "config, note",
    [
        (SMALL | {"sliding_windw": 8}, "not read: sliding_windw"),
        (SMALL | {"model_type": "mistral", "num_key_value_heads": 2}, "has sliding_window 4096."),
        (
            {"model_type": "llava", "text_config": {}},
            "num_attention_heads 32 and num_hidden_layers 32",
        ),
        (
            SMALL | {"model_type": "llama", "architectures": ["OwnModel"]},
            "OwnModel is not the usual",
        ),
        (
            SMALL | {"model_type": "llama", "auto_map": {"AutoModel": "m.LlamaModel"}},
            "own code was not read",
        ),
    ],
)
def test_what_was_assumed_is_stated(tmp_path, config, note):
    (stated,) = described(tmp_path, config)["notes"]
    assert note in stated


@pytest.mark.parametrize(
    "keys, wanted",
    [
        ({"mm_vision_tower": "a/clip"}, ["the vision tower"]),
        ({"vision_config": {}, "audio_config": SMALL}, ["the audio tower", "the vision tower"]),
        ({"vision_config": None}, []),
    ],
)
def test_a_tower_beside_a_decoder_is_named(tmp_path, keys, wanted):
    assert described(tmp_path, SMALL | {"model_type": "llama"} | keys)["left_out"] == wanted


def test_a_preset_names_what_it_leaves_out():
    assert "left out: its cross-attention to the text" in execute("describe", "wan-2.1-14b").stdout


def test_a_link_to_the_hub_is_told_its_name():
    outcome = execute("describe", "https://huggingface.co/acme/tiny/tree/main", "--python", "/no")
    assert outcome.status == 2
    assert "write ORG/NAME, here acme/tiny" in outcome.stderr


@pytest.mark.parametrize(
    "model, flags, wanted",
    [
        ("whisper-large-v3", "--seq 128", [(1500, 1500), (128, 128), (128, 1500)]),
        ("whisper-large-v3", "--seq-q 1 --seq-kv 128", [(1, 128), (1, 1500)]),
        ("whisper-large-v3", "--seq-q 1", [(1, 448), (1, 1500)]),
        ("whisper-large-v3", "--lengths [[1,9],[1,20]]", [(1, 20), (1, 1500)]),
        ("whisper-large-v3", "--lengths [[9,9],[20,20]]", [(1500, 1500), (20, 20), (20, 1500)]),
        ("t5-base", "--seq-q 1 --seq-kv 128", [(1, 128), (1, 128)]),
        ("vit-b-16", "--seq 128", [(128, 128)]),
    ],
)
def test_each_part_has_its_own_lengths(model, flags, wanted):
    cases = [entry["case"] for entry in counted("--model", model, *flags.split())]
    assert [(case["seq_q"], case["seq_kv"]) for case in cases] == wanted


def test_models_of_one_name_are_counted_apart(tmp_path):
    for folder, count in (("a/final", 2), ("b/final", 5), ("b/other", 7)):
        (tmp_path / folder).mkdir(parents=True)
        (tmp_path / folder / "config.json").write_text(
            json.dumps(SMALL | {"num_hidden_layers": count})
        )
    (tmp_path / "one.yaml").write_text("sweeps: [{model: [a/final, b/other], seq: 16}]")
    (tmp_path / "two.yaml").write_text("sweeps: [{model: [b/final, ./b/final/], seq: 16}]")
    entries = counted(tmp_path / "one.yaml", tmp_path / "two.yaml")
    found = [(entry["case"]["model"], entry["calls"]) for entry in entries]
    assert found == [("a/final", 2), ("other", 7), ("b/final", 5)]


def test_a_step_is_told_by_its_decoder_and_names_its_parts(bench, tmp_path):
    sizes = {f"{part}_attention_heads": 1 for part in ("encoder", "decoder")}
    sizes |= {"encoder_layers": 4000, "decoder_layers": 1, "max_source_positions": 64}
    (tmp_path / "config.json").write_text(json.dumps(sizes | {"d_model": 16}))
    run = bench("run", "--model", tmp_path, "--seq", "4,8", "--backend", "math", "--quick")
    parts = [[part["name"] for part in step["parts"]] for step in run.run["steps"]]
    assert parts == [["encoder", "decoder", "cross-attention"]] * 2
    lines = (run.folder / "report.md").read_text().splitlines()
    steps = [line for line in lines if "% encoder layers" in line]
    assert [("seq=4" in line, "seq=8" in line) for line in steps] == [(True, False), (False, True)]
    (first,) = (line for line in lines if "described by hand" in line)
    assert "| encoder |" in first
    assert lines[lines.index(first) - 2].endswith("| notes |")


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
        "  By its type's default, it has query_pre_attn_scalar 256 and sliding_window_pattern 6.\n"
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
