"""`run`, `check`, `flops` and `assert_correct`, on functions that are defined here."""

import importlib
import json
import os
import subprocess
import sys
import threading

import pytest
import torch
from conftest import counted
from made_up import HOSTILE, hostile_run, save
from python_side import PACKAGE, module

sb = module("api")
assert_correct = module("testing").assert_correct
InputError = module("program").InputError
QUICK = {"device": "cpu", "quick": True, "warmup": "1ms", "quiet": True}


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def kernel_with(diagonal):
    tester = os.getpid()

    def mine(q, k, v, is_causal=False, tile: int = 64):
        assert os.getpid() != tester and tile in (16, 32, 64)
        scores = q.float() @ k.float().mT / q.size(3) ** 0.5
        if is_causal:
            scores = scores.where(
                torch.ones_like(scores, dtype=torch.bool).tril(diagonal), -torch.inf
            )
        return (scores.softmax(3) @ v.float()).to(q.dtype)

    return mine


def test_a_dict_may_hold_a_mask_mod():
    documents = torch.arange(32) // 8

    def same(b, h, q, k):
        return documents[q] == documents[k]

    case = {"shape": [1, 2, 32, 16], "dtype": "fp32"}
    (by_function,) = sb.flops({"sweeps": [case | {"mask": same}]})
    assert by_function["flops"]["useful"] == 4 * 2 * 32 * 8 * 16
    assert sb.flops(attention_chunk=8, **case)[0]["flops"] == by_function["flops"]


@pytest.mark.parametrize(
    "given",
    [
        {"mask": torch.ones(512, 512, dtype=torch.bool)},
        {"alibi": torch.ones(2).numpy()},
        {"topk": torch.zeros(1, 8, 4)},
        {"config": {"sweeps": [{"mask": [torch.ones(8)]}]}},
    ],
)
def test_a_tensor_is_no_setting(given):
    with pytest.raises(InputError, match="given as data of the shape .* `inputs`.* a mask_mod"):
        sb.flops(shape=torch.tensor([1, 2, 8, 8]), **given)


def test_functions_run_in_workers_beside_named_backends():
    right, wrong = kernel_with(0), kernel_with(1)
    run = sb.run(
        shape=[1, 2, 32, 16], causal=True, dtype=torch.float32, backends=["flash", right, wrong],
        baseline=right, options={"mine.tile": [16, 32]}, **QUICK,
    )  # fmt: skip
    assert {r["backend"]: r["status"] for r in run.results} == {
        "flash": "ok",
        "mine-tile-16": "ok",
        "mine-tile-32": "ok",
        "mine-2": "wrong",
    }
    assert run.results == json.loads((run.folder / "results.json").read_text())["results"]
    assert not run and not run.passed
    assert run.verdict["recommendation"]["today"] == "mine-tile-16"
    for shown in (repr(run), run._repr_html_()):
        assert "FAULT: mine-2 is wrong" in shown
    assert ">mine-tile-32</td>" in run._repr_html_()
    assert sb.load(run.folder).results == run.results


def test_a_config_is_a_name_a_path_or_a_dict(tmp_path):
    config = {"backends": ["math"], "sweeps": [{"shape": [1, 2, 16, 8], "dtype": ["fp32", "bf16"]}]}
    (tmp_path / "it's $mine.yaml").write_text(json.dumps(config))
    runs = [
        sb.run(given, pass_="train", **QUICK) for given in (config, tmp_path / "it's $mine.yaml")
    ]
    for run in runs:
        assert run.passed
        assert [r["id"] for r in run.results] == [
            "fp32/1x2x16x8/pass=train",
            "bf16/1x2x16x8/pass=train",
        ]
    assert sb.flops("smoke") == counted("smoke")
    assert sb.flops(model="llama-3.1-8b", seq="8k") == counted(
        "--model", "llama-3.1-8b", "--seq", "8k"
    )


@pytest.mark.parametrize(
    ("keywords", "words"),
    [
        ({"casual": True}, "causal"),
        ({"dtype": torch.float64}, "float64"),
        ({"backends": ["flesh"]}, "flash"),
        ({"backends": []}, "empty"),
        ({"backends": [lambda q, k, v, lock=threading.Lock(): q]}, "cannot be sent"),  # noqa: B008
    ],
)
def test_bad_input_raises_with_its_cause(keywords, words):
    with pytest.raises(InputError, match=words):
        sb.run(shape=[1, 2, 16, 8], **QUICK | keywords)


def test_assert_correct_says_where_and_why():
    case = {"shape": [2, 2, 50, 16], "dtype": "bf16", "causal": True, "device": "cpu"}
    assert_correct(kernel_with(0), **case)
    with pytest.raises(AssertionError, match="(?s)bf16/2x2x50x16.*out.batch.*past its diagonal"):
        assert_correct(kernel_with(1), **case, out="wrong")


@pytest.mark.parametrize(
    ("dtype", "name"),
    [(torch.int8, "int8"), (torch.float8_e4m3fn, "fp8_e4m3"), (torch.float8_e5m2, "fp8_e5m2")],
)
def test_a_cache_has_pytorchs_name_for_its_type_or_ours(dtype, name):
    entries = sb.flops(shape=[1, 2, 16, 32], kv_dtype=[None, dtype])
    assert entries == sb.flops(shape=[1, 2, 16, 32], kv_dtype=["default", name])
    assert [entry["case"].get("kv_dtype") for entry in entries] == [None, name]
    assert entries[1]["bytes"] < entries[0]["bytes"]


def test_assert_correct_finds_the_one_format_whose_scale_is_dropped():
    def mine(q, k, v, k_scale=1.0, v_scale=1.0):
        k = k.float() * (k_scale if k.dtype == torch.int8 else 1)
        return torch.nn.functional.scaled_dot_product_attention(q, k, v.float() * v_scale)

    case = {"shape": [1, 2, 20, 16], "dtype": "fp32", "device": "cpu", "out": "o"}
    with pytest.raises(AssertionError, match="^mine is wrong on .*=fp8_e4m3.*scale.*\nReport"):
        assert_correct(mine, kv_dtype=[None, torch.int8, torch.float8_e4m3fn], **case)


def test_a_module_is_verified_as_this_process_has_it(tmp_path, monkeypatch):
    source = """
import torch
FACTOR = 1
def attention(q, k, v):
    return FACTOR * torch.nn.functional.scaled_dot_product_attention(q, k, v) * %d
"""
    (tmp_path / "kernel_of_mine.py").write_text(source % 1)
    monkeypatch.syspath_prepend(tmp_path)
    mine, case = importlib.import_module("kernel_of_mine"), {"shape": [1, 1, 8, 8], "device": "cpu"}
    mine.FACTOR = 2
    with pytest.raises(AssertionError, match="attention is wrong"):
        assert_correct(mine.attention, **case, out="patched")
    mine.FACTOR = 1
    (tmp_path / "kernel_of_mine.py").write_text(source % 33)
    with pytest.raises(AssertionError, match="Reload the module"):
        assert_correct(mine.attention, **case, out="edited")


def test_assert_correct_passes_nothing_that_was_not_verified():
    with pytest.raises(AssertionError, match="unsupported on .*softcap"):
        assert_correct(
            "onednn", shape=[1, 2, 16, 8], softcap=[None, 2], sinks=True, device="cpu", out="o"
        )


def test_check_of_a_function_from_a_script_writes_junit(tmp_path):
    source = """
import sys
import sdpa_bench as sb
assert "torch" not in sys.modules
def halved(q, k, v):
    import torch
    return torch.nn.functional.scaled_dot_product_attention(q, k, v) / 2
run = sb.check(halved, device="cpu", fail_fast=True)
print(run.passed, "<failure" in (run.folder / "junit.xml").read_text())
"""
    done = subprocess.run(
        [sys.executable, "-c", source],
        env=os.environ | {"PYTHONPATH": str(PACKAGE)},
        capture_output=True,
        text=True,
    )
    assert done.stdout == "False True\n", done.stderr


def test_a_notebook_shows_text_as_text(tmp_path):
    html = sb.load(*save(tmp_path, hostile_run()))._repr_html_()
    assert "<img" in HOSTILE and "<img" not in html and "&lt;img" in html
