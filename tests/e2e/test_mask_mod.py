"""A FlexAttention mask_mod as a case's mask. Each evaluation starts PyTorch, so there are few."""

import io
import json
import runpy

import pytest
import torch
from conftest import execute
from python_side import module
from safetensors.torch import load_file
from test_variants import MUTANTS, assert_references_are_pytorchs
from torch.nn.attention.flex_attention import create_mask

MASKS = """
import torch

print("this is no part of any answer")
documents = torch.arange(50_000) // 7
shifts = torch.tensor([0, 3, 1, 5])
noise = torch.rand(64, 64) < 0.5

def Same_Document(b, h, q_idx, kv_idx):
    return documents[q_idx] == documents[kv_idx]

def by_entry(b, h, q_idx, kv_idx):
    return kv_idx <= q_idx + shifts[b]

def by_head(b, h, q_idx, kv_idx):
    return (q_idx + kv_idx + h) % 3 > 0

def by_chance(b, h, q_idx, kv_idx):
    return noise[q_idx, kv_idx]

def long_run(b, h, q_idx, kv_idx):
    return (kv_idx > 1000 + q_idx) & (kv_idx < 21_000 + q_idx)

def branching(b, h, q_idx, kv_idx):
    return q_idx > 3 and kv_idx > 3

def numeric(b, h, q_idx, kv_idx):
    return q_idx - kv_idx

def score_mod(score, b, h, q_idx, kv_idx):
    return score
"""


@pytest.fixture
def masks(tmp_path):
    (tmp_path / "sub, folder").mkdir()
    (tmp_path / "sub, folder/Masks.py").write_text(MASKS)
    return tmp_path / "sub, folder/Masks.py"


def test_the_mask_holds_what_flex_attention_makes_of_the_function(bench, masks):
    config = masks.parent / "config.yaml"
    config.write_text("""
      sweeps:
        - {batch: 3, heads: 4, kv_heads: 2, seq_q: 21, seq_kv: 45, head_dim: 8, dtype: fp32,
           pass: train, cases: [{}, {window_left: 30, topk: 20, alibi: true}],
           mask: [Masks.py:Same_Document, Masks.py:by_entry, Masks.py:by_head, Masks.py:by_chance]}
    """)
    flags = ("--backend", f"mine={MUTANTS}", "--save-tensors", "--allow-code", "--json")
    outcome = bench("support", *flags, config)
    assert_references_are_pytorchs(outcome)
    torch.manual_seed(0)
    functions = runpy.run_path(str(masks))
    shapes = []
    for result in outcome.results:
        name = result["case"]["mask"].rpartition(":")[2]
        mask = load_file(outcome.folder / result["tensors"])["mask"]
        assert mask.expand(3, 4, 21, 45).equal(create_mask(functions[name], 3, 4, 21, 45, "cpu"))
        assert f"/mask={name}@{result['case']['mask_digest']}" in result["id"]
        shapes.append(tuple(mask.shape[:2]))
    assert shapes == [(1, 1), (3, 1), (1, 4), (1, 1)] * 2
    assert json.loads(outcome.stdout)["routes"] == []
    masks.unlink()
    assert execute("report", outcome.folder, folder=outcome.folder / "again").status == 0


def test_one_key_at_an_edge_is_wrong_and_a_changed_function_is_not_resumed(tmp_path, masks):
    faults = ["none", "run_begins_early", "run_begins_late", "run_ends_early", "run_ends_late"]
    flags = [
        *("support", "--device", "cpu", "--mask", f"{masks}:long_run", "--shape", "1,1,8,16"),
        *("--seq-kv", 24576, "--backend", ",".join(f"{name}={MUTANTS}" for name in faults)),
        *(word for name in faults for word in ("--option", f"{name}.fault={name}")),
    ]
    outcome = execute(*flags, folder=tmp_path / "out")
    assert [result["status"] for result in outcome.results] == ["ok"] + ["wrong"] * 4
    masks.write_text(MASKS.replace("21_000", "21_001"))
    resumed = execute(*flags, "--resume", folder=tmp_path / "out")
    assert resumed.status == 2
    assert f"cannot resume: the values of the mask {masks}:long_run changed" in resumed.stderr


@pytest.mark.parametrize("value", ["Masks.py:by_head", "{kind: MASKS.PY:by_head}"])
@pytest.mark.parametrize("command", ["flops", "support"])
def test_a_config_needs_permission(masks, command, value):
    config = masks.parent / "config.yaml"
    config.write_text(f"sweeps: [{{shape: [1, 1, 8, 8], mask: {value}}}]")
    outcome = execute(command, config, cwd=masks.parent)
    assert outcome.status == 2 and "pass --allow-code" in outcome.stderr


@pytest.mark.parametrize(
    "flags, cause",
    [
        (["--mask", "Masks.py"], "name the function too"),
        (["--mask", "other.py:f"], "there is no file"),
        (["--mask", "Masks.py:by_head", "--python", "./none"], "name an interpreter with --python"),
        (["--mask", "Masks.py:by_entry", "--batch", 5], "line 13, at batch 5, heads 1, seq_q 8"),
    ],
    ids=["function", "file", "python", "index"],
)
def test_a_mistake_stops_the_run_and_is_named(masks, flags, cause):
    outcome = execute("flops", "--shape", "1,1,8,8", *flags, cwd=masks.parent)
    assert outcome.status == 2 and cause in outcome.stderr, outcome.stderr


@pytest.mark.parametrize(
    "name, cause",
    [
        ("branching", "combines tests with & and |"),
        ("numeric", "it gives torch.int64 for a pair"),
        ("score_mod", "a mask_mod takes (b, h, q_idx, kv_idx)"),
        ("noise", "the file has no function 'noise'"),
        ("by_head", "a mask of [1, 2, 32, 32] is past the limit of 2^10 elements"),
    ],
)
def test_a_function_that_is_no_mask_mod_is_explained(masks, monkeypatch, name, cause):
    monkeypatch.syspath_prepend(masks.parent)  # so that the path is put back
    spec, sizes = f"{masks}:{name}", (1, 2, 32, 32)
    with pytest.raises(Exception) as raised:  # noqa: B017
        module("mask_values").store(module("mask_mod").load(spec), sizes, io.BytesIO(), 1024)
    assert cause in module("mask_mod").describe_failure(spec, sizes, raised.value)


@pytest.mark.parametrize("home", ["cpu", "cuda"])
def test_indices_are_on_the_device_of_the_functions_tensors(monkeypatch, home):
    """After a file has touched the GPU, which is played here by a `create_mask` of our own."""

    def create(function, *sizes_and_device):
        if sizes_and_device[-1] != home:
            raise RuntimeError("indices should be on the same device as the indexed tensor")
        return create_mask(function, *sizes_and_device[:-1], "cpu")

    def stored(function):
        return module("mask_values").store(function, (2, 2, 8, 8), io.BytesIO(), 1024)

    wanted = stored(lambda b, h, q, k: q > k)
    monkeypatch.setattr(module("mask_values"), "create_mask", create)
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: True)
    assert stored(lambda b, h, q, k: q > k) == wanted
    with pytest.raises(RuntimeError, match="vmap"):
        stored(lambda b, h, q, k: q > 3 and k > 3)
