"""Inputs from safetensors, and saved tensors held to attention as NumPy computes it."""

import json
import struct

import numpy as np
import pytest
import safetensors.torch
import torch
from conftest import counted, execute
from safetensors.numpy import load_file, save_file

pytestmark = pytest.mark.sanitized


def attention(q, k, v, terms):
    group = q.shape[1] // k.shape[1]
    k, v = (np.repeat(x.astype(np.float64), group, axis=1) for x in (k, v))
    scores = q @ k.swapaxes(2, 3) / np.sqrt(q.shape[3]) + terms
    lse = np.logaddexp.reduce(scores, axis=3)
    return np.exp(scores - lse[..., None]) @ v, lse


def saved_by(outcome):
    assert outcome.faults() == []
    return [load_file(outcome.folder / result["tensors"]) for result in outcome.results]


def test_a_dtype_that_contradicts_the_file_is_refused(bench):
    saved = bench("support", "--backend", "flash", "--save-tensors", "--shape", "1,1,4,4")
    outcome = bench("--inputs", saved.folder / saved.results[0]["tensors"], "--dtype", "fp32")
    assert outcome.status == 2 and "dtype is fp32, but" in outcome.stderr


def test_the_reported_error_is_the_real_one(bench):
    flags = "--shape 2,4,33,16 --kv-heads 2 --seq-kv 50 --dtype fp16 --layout bshd --mask additive"
    outcome = bench("support", "--backend", "flash,math", "--save-tensors", *flags.split())
    for result, saved in zip(outcome.results, saved_by(outcome), strict=True):
        out, lse = attention(saved["q"], saved["k"], saved["v"], saved["mask"])
        np.testing.assert_allclose(saved["lse"], lse, atol=2e-3)
        error = saved["out"] - out
        assert result["error"]["max_abs"] == pytest.approx(abs(error).max())
        relative = np.linalg.norm(error) / np.linalg.norm(out)
        assert result["error"]["relative"] == pytest.approx(relative)
        pcc = np.corrcoef(saved["out"].ravel(), out.ravel())[0, 1]
        assert result["error"]["pcc"] == pytest.approx(pcc, abs=1e-9)


def test_the_saved_reference_is_pytorchs_in_float64(bench):
    flags = "--shape 2,3,33,16 --seq-kv 50 --dtype fp16 --causal --pass train --layout mixed"
    (saved,) = saved_by(bench("support", "--backend", "flash", "--save-tensors", *flags.split()))
    q, k, v, dout = (torch.tensor(saved[name]).double() for name in ("q", "k", "v", "dout"))
    leaves = [x.requires_grad_() for x in (q, k, v)]
    out = torch.nn.functional.scaled_dot_product_attention(*leaves, is_causal=True)
    wanted = (out.detach(), *torch.autograd.grad(out, leaves, dout))
    for name, tensor in zip(("out", "dq", "dk", "dv"), wanted, strict=True):
        np.testing.assert_allclose(saved[f"reference_{name}"], tensor, atol=1e-13)


def test_unused_slots_hold_nan_and_shared_pages_are_named_twice(bench):
    flags = "--heads 1 --head-dim 8 --dtype fp32 --lengths 1x40,1x21 --page-size 4 --save-tensors"
    hard = ("--unused-slots", "nan", "--page-table", "shuffled,shared")
    shuffled, shared = saved_by(bench("support", "--backend", "flash", *flags.split(), *hard))
    assert np.isfinite(shuffled["v"]).all(-1).sum() == 40 + 21
    assert np.isnan(shuffled["v"]).all((1, 2, 3)).sum() == 4 + 2  # past the length, and spare
    first, second = shared["page_table"].tolist()
    assert len(set(first)) < len(first) and set(first) & set(second[:6])


def test_a_gradient_whose_reference_is_zero_has_a_plain_error(bench):
    flags = "--shape 1,2,33,16 --seq-kv 1 --pass backward --backend flash --quick"
    outcome = bench(*flags.split())
    error = outcome.results[0]["gradient_errors"]["dq"]
    assert error["relative"] < 1e-2 and error["pcc"] == 1
    assert "nan" not in outcome.stdout


def test_empty_rows_are_zero_and_a_lowest_row_is_the_mean(bench):
    flags = "--shape 1,1,8,8 --dtype fp32 --mask additive --mask-pattern empty_rows,lowest_row"
    saved = saved_by(bench("support", "--backend", "flash,math", "--save-tensors", *flags.split()))
    for empty in saved[:2]:
        assert (empty["out"][0, 0, 4:] == 0).all()
        assert (empty["lse"][0, 0, 4:] == -np.inf).all()
    for lowest in saved[2:]:
        np.testing.assert_allclose(lowest["out"][0, 0, 4], lowest["v"][0, 0].mean(0), atol=1e-6)


def test_inputs_are_the_files_own(bench, tmp_path):
    draws = np.random.default_rng(0)
    given = {name: draws.standard_normal((1, 2, 20, 8), np.float32) for name in "qkv"}
    given["mask"] = np.tri(20, dtype=bool)
    save_file(given, tmp_path / "couche 7.safetensors")
    config = "sweeps: [{inputs: couche 7.safetensors}]"
    (saved,) = saved_by(bench("--backend", "flash", "--quick", "--save-tensors", config=config))
    out, _ = attention(given["q"], given["k"], given["v"], np.where(given["mask"], 0, -np.inf))
    np.testing.assert_allclose(saved["out"], out, atol=1e-5)


def test_a_file_from_pytorch(bench, tmp_path):
    given = {name: torch.ones(2, 4, 9, 8).bfloat16() for name in ("query", "key", "value")}
    given["attn_mask"] = torch.zeros(2, 1, 1, 9)
    safetensors.torch.save_file(given, tmp_path / "t.safetensors", metadata={"format": "pt"})
    (result,) = bench("support", "--backend", "flash", "--inputs", "t.safetensors").results
    assert result["status"] == "ok"
    assert [result["case"][key] for key in ("dtype", "heads", "mask")] == ["bf16", 4, "file"]


def file_of(data=bytes(96), **changes):
    header = {
        name: {"dtype": "F32", "shape": [1, 1, 2, 4], "data_offsets": [32 * i, 32 * i + 32]}
        | changes.get(name, {})
        for i, name in enumerate(changes.get("names", "qkv"))
    }
    text = json.dumps(header).encode()
    return struct.pack("<Q", len(text)) + text + data


@pytest.mark.parametrize(
    "content, cause",
    [
        (b"PK\3\4 a zip archive, as torch.save writes", "not a safetensors file"),
        (file_of(bytes(90)), "cut short"),
        (file_of(names="qk"), "no tensor named 'v'"),
        (file_of(q={"dtype": "F64"}), "save it as float32"),
        (file_of(k={"shape": [1, 1, 4, 2]}), "do not fit"),
        (file_of(k={"shape": [1, 1, 2**62, 4]}), "has the shape"),
        (file_of(v={"shape": [1, 1, 3, 4]}), "its shape needs 48"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_named(tmp_path, content, cause):
    (tmp_path / "t.safetensors").write_bytes(content)
    outcome = execute("flops", "--inputs", tmp_path / "t.safetensors")
    assert outcome.status == 2
    assert cause in outcome.stderr


@pytest.fixture
def masked(tmp_path):
    tensors = dict.fromkeys("qkv", np.ones((2, 1, 4, 4), np.float32))
    save_file(tensors | {"mask": np.ones((4, 4), bool)}, tmp_path / "in.safetensors")
    return tmp_path / "in.safetensors"


@pytest.mark.parametrize("flag", ["--dtype bf16", "--batch 1", "--mask none"])
def test_a_written_default_is_held_to_the_file_too(masked, flag):
    outcome = execute("flops", "--inputs", masked, *flag.split())
    assert outcome.status == 2 and masked.name in outcome.stderr


def test_exclude_sees_what_the_file_and_the_lengths_give(masked, tmp_path):
    (tmp_path / "config.yaml").write_text(f"""
        sweeps:
          - {{inputs: {masked.name}, exclude: [{{dtype: bf16}}, {{mask: none}}, {{batch: 1}}]}}
          - {{heads: 1, head_dim: 4, lengths: [[1, 9], [4, 4]], exclude: [{{batch: 1}}]}}
          - {{inputs: {masked.name}, causal: true, exclude: [{{dtype: fp32}}]}}
          - {{shape: [1, 1, 8, 4], window: 2, exclude: [{{causal: false, window: 2}}]}}
    """)
    assert [entry["case"]["batch"] for entry in counted(tmp_path / "config.yaml")] == [2, 2]


def test_a_mask_by_another_name_is_not_ignored(masked):
    tensors = load_file(masked)
    tensors["attention_mask"] = tensors.pop("mask")
    save_file(tensors, masked)
    outcome = execute("flops", "--inputs", masked)
    assert outcome.status == 2 and "'attention_mask' would not be applied" in outcome.stderr
