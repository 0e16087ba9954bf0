"""The tracer: on the installed transformers, on planted twists, and as the program calls it."""

import dataclasses
import json
import shutil

import pytest
import transformers
from conftest import execute
from model_oracle import FOLDER, ask_transformers, comparable, recorded
from sdpa_bench.models import building
from sdpa_bench.models.refusal import Inexpressible, Refusal
from sdpa_bench.models.tracer import trace
from test_model_types import described, keys_of

RECORDED = recorded()
OURS = sorted({e["config"]["model_type"] for e in RECORDED.values()} - {"kimi_k3", "nemotron-nas"})


# The others are of full size, and tools/record-models takes minutes over them.
@pytest.mark.parametrize("name", [name for name in RECORDED if name.endswith("/1")])
def test_transformers_still_does_what_was_recorded(name):
    assert comparable(ask_transformers(RECORDED[name]["config"])) == comparable(RECORDED[name])


@pytest.mark.parametrize("kind", OURS)
def test_the_tables_defaults_are_those_of_transformers(kind):
    fields = dataclasses.fields(transformers.CONFIG_MAPPING[kind])
    theirs, ours = {field.name: field.default for field in fields}, keys_of(kind)
    shared = sorted(theirs.keys() & ours.keys())
    assert [(key, ours[key]) for key in shared] == [(key, theirs[key]) for key in shared]


def test_a_config_that_transformers_has_saved_is_read_alike(tmp_path):
    """It then has every key, also those that follow from others."""
    names = [f"{kind}/1" for kind in OURS]
    for name in names:
        config = json.loads(json.dumps(RECORDED[name]["config"]))
        saved = transformers.CONFIG_MAPPING[config["model_type"]].from_dict(config)
        saved.save_pretrained(tmp_path / name)
    read = map(comparable, described(*(tmp_path / name for name in names)))
    assert dict(zip(names, read, strict=True)) == {n: comparable(RECORDED[n]) for n in names}


def toy(twist, reach=100):
    classes = {"AutoConfig": "toy.ToyConfig", "AutoModel": "toy.ToyModel"}
    return {"model_type": "toy", "auto_map": classes, "twist": twist, "reach": reach}


@pytest.fixture
def trace_toy(monkeypatch):
    monkeypatch.syspath_prepend(FOLDER)
    module = __import__("toy")
    monkeypatch.setattr(building.Code, "class_of", lambda _, name: getattr(module, name[4:]))
    return lambda *twist: trace(toy(*twist), building.Code(str(FOLDER)))


CAUSAL = {"causal": "bottom_right"}


@pytest.mark.parametrize(
    "twist, reach, wanted",
    [
        ("window and prefix", 100, CAUSAL | {"window": 100, "prefix": 4}),
        ("window and prefix", 70_001, CAUSAL | {"window": 70_001, "prefix": 4}),
        ("prefix", 100, CAUSAL | {"prefix": 100}),
        ("two sides", 100, {"window_left": 100, "window_right": 3}),
        ("chunks both ways", 100, {"attention_chunk": 100}),
        ("fused", 100, CAUSAL | {"kv_heads": 2, "scale": 0.5, "dropout": 0.25}),
    ],
)
def test_what_shows_only_in_the_mask_is_found(trace_toy, twist, reach, wanted):
    plain = {"calls": 2, "heads": 4, "kv_heads": 4, "head_dim": 8, "head_dim_v": 8}
    assert trace_toy(twist, reach)["layers"] == [plain | wanted]


@pytest.mark.parametrize(
    "twist, cause",
    [
        ("dilated", "its mask is no"),
        ("window by head", "its mask is no"),
        ("window in chunks", "its mask is no"),
        ("no diagonal", "its mask is no"),
        ("threshold", "its mask is no"),
        ("compressed", "compresses"),
        ("curved bias", "neither learned nor ALiBi"),
        ("learned scale", "one fixed scale"),
        ("clipped", "one fixed scale"),
        ("sigmoid", "no softmax"),
        ("late mask", "after the softmax"),
        ("late slice", "after the softmax"),
        ("late cut", "after the softmax"),
        ("late transpose", "after the softmax"),
        ("stray", "without a softmax"),
        ("idle", "layers.1 did not run"),
    ],
)
def test_what_the_axes_cannot_express_is_never_dense(trace_toy, twist, cause):
    with pytest.raises(Inexpressible, match=cause):
        trace_toy(twist)


ONE = {"num_hidden_layers": 1}


@pytest.mark.parametrize(
    "config, cause",
    [
        ({"model_type": "swin", "depths": [1], "num_heads": [3]}, "windows"),
        ({"model_type": "longformer"} | ONE, "in encoder.layer.0|cannot be followed"),
        ({"model_type": "mamba"} | ONE, "no softmax attention"),
        ({"model_type": "gemma2", "use_bidirectional_attention": True} | ONE, "bidirectional"),
        ({"model_type": "minimax_m3_vl_text", "layer_types": ["indexed_attention"]} | ONE, "own"),
        ({"model_type": "deepseek_v4", "compress_ratios": [128]} | ONE, "compressor"),
        ({"model_type": "novel"}, "does not know it"),
        ({"model_type": "lama"}, "is it 'llama'"),
        ({"model_type": "llava", "text_config": {"model_type": "novel"}}, "not know 'novel', the"),
        ({"model_type": "llava", "text_config": toy("prefix")}, "text_config has code of its own"),
        (toy("prefix"), "--allow-code"),
        (toy("prefix") | {"model_type": "llama"}, "--allow-code"),
    ],
)
def test_models_that_are_refused(config, cause):
    with pytest.raises(Refusal, match=cause):
        trace(config)


@pytest.mark.parametrize(
    "config, wanted",
    [
        (
            {"model_type": "gpt_neo", "num_layers": 1, "attention_types": [[["local"], 1]]},
            CAUSAL | {"window": 256, "scale": 1},
        ),
        ({"model_type": "paligemma", "text_config": ONE}, CAUSAL | {"prefix": 256}),
        (
            {"model_type": "deberta-v2", "relative_attention": True, "pos_att_type": ["c2p"]} | ONE,
            {"mask": "additive", "bias_per_head": True},
        ),
        ({"model_type": "llama", "is_causal": False} | ONE, {"causal": None}),
        (  # as a description by hand has it
            {"model_type": "mistral", "is_causal": False, "sliding_window": 16} | ONE,
            {"window_left": 16, "window_right": 16},
        ),
        (
            {"model_type": "clip", "architectures": ["CLIPVisionModel"], "vision_config": ONE},
            {"calls": 1, "seq_kv": 50},
        ),
    ],
)
def test_types_that_only_a_trace_reads(config, wanted):
    (layer,) = trace(config)["layers"]
    assert {key: layer.get(key) for key in wanted} == wanted


def test_a_models_own_code_runs_only_with_allow_code(tmp_path):
    shutil.copy(FOLDER / "toy.py", tmp_path)
    (tmp_path / "config.json").write_text(json.dumps(toy("prefix") | {"model_type": "llama"}))
    mark = tmp_path / "mark"
    env = {"TOY_MARK": str(mark), "HF_HOME": str(tmp_path / "home"), "HF_HUB_OFFLINE": "1"}
    command = ("flops", "--json", "--model", tmp_path, "--seq", "256")
    for flags in ((), ("--allow-code", "--no-remote-code")):
        refused = execute(*command, *flags, env=env)
        assert refused.status == 2
        assert "ToyModel is not the usual code" in refused.stderr
        assert "pass --allow-code" in refused.stderr
        assert not mark.exists()
    (entry,) = json.loads(execute(*command, "--allow-code", env=env).stdout)
    assert (entry["calls"], entry["case"]["prefix"]) == (2, 100)
    assert mark.exists()


def test_a_python_without_transformers_is_named(tmp_path):
    (tmp_path / "config.json").write_text('{"model_type": "novel"}')
    (tmp_path / "torch.py").write_text("")
    (tmp_path / "transformers.py").write_text("raise ModuleNotFoundError(name='transformers')")
    outcome = execute("describe", tmp_path, env={"PYTHONPATH": str(tmp_path)})
    assert outcome.status == 2
    assert "lacks transformers" in outcome.stderr
    assert "sdpa-bench[models]" in outcome.stderr


def answered(tmp_path, config, answer, *flags):
    """`describe` with an interpreter that gives one answer, since starting the tracer is slow."""
    (tmp_path / "config.json").write_text(json.dumps(config))
    (tmp_path / "answer").write_text(json.dumps(answer))
    (tmp_path / "python").write_text('#!/bin/sh\ncat "$(dirname "$0")/answer"\n')
    (tmp_path / "python").chmod(0o755)
    outcome = execute("describe", tmp_path, "--python", tmp_path / "python", *flags)
    return outcome.status, " ".join((outcome.stdout + outcome.stderr).split())


def test_a_trace_invents_no_sizes_either(tmp_path):
    answer = trace({"model_type": "cohere"} | ONE)
    for keys, wanted, words in [
        (ONE, 0, "default, it has num_attention_heads 64"),
        ({}, 2, "neither num_attention_heads nor num_hidden_layers"),
        (ONE | {"n_heads": 8}, 2, "it has n_heads, but"),
    ]:
        status, said = answered(tmp_path, {"model_type": "cohere"} | keys, answer)
        assert (status, words in said) == (wanted, True), said


@pytest.mark.parametrize("ran, wanted", [(True, "is refused: why"), (False, "was not read: why")])
def test_only_code_that_does_not_run_leaves_its_types(tmp_path, ran, wanted):
    config = {"model_type": "llama", "auto_map": {"AutoModel": "m.LlamaModel"}} | ONE
    status, said = answered(tmp_path, config, {"refused": "why", "ran": ran}, "--allow-code")
    assert (status, wanted in said) == (2 * ran, True), said
