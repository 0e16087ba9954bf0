"""Quantised caches and fp8 on the CUDA backends, under the verifier."""

import pytest
from cuda_kernels import NO_TOOLKIT, never_run, on_both, supported, verified
from mock_host import MOCK

FORMATS = ["int8", "int4", "fp8_e4m3", "fp8_e5m2"]
SCALES = ["tensor", "head", "token", "block32"]
HEADS = {"heads": 4, "kv_heads": 2, "head_dim": 64}
DECODE = {**HEADS, "seq_q": 1, "seq_kv": 45}
FP8 = {"dtype": "fp8_e4m3", "kv_scale": ["tensor", "head"]}
# Each format meets each scale, and each of the two meets each type of Q.
EVERY_FORM = [
    {"kv_dtype": kv_dtype, "kv_scale": scale, "dtype": ["bf16", "fp16", "fp32"][(i + j) % 3]}
    for i, kv_dtype in enumerate(FORMATS)
    for j, scale in enumerate(SCALES)
]
RAGGED = {"lengths": [[9, 131], [1, 70], [0, 9], [5, 0]], "unused_slots": "nan"}
FEATURES = [
    {"kv_dtype": "int8", "mask": ["bool", "additive"], "softcap": 2, "layout": "bshd"},
    {"kv_dtype": "int4", "causal": "bottom_right", "window": 20, "prefix": 3, "sinks": True},
    {"kv_dtype": "fp8_e5m2", "dtype": "fp16", "values": ["far_below", "outlier", "nan_row"]},
    {"kv_dtype": "fp8_e4m3", "kv_scale": "block32", "alibi": True, "scale": -0.3, "page_size": 6},
    {"kv_dtype": ["int8", "int4"], "head_dim": 42, "head_dim_v": 26, "layout": "strided"},
    {"kv_dtype": "int4", "kv_scale": "block32", "head_dim": 96, "page_size": 16},
    {"dtype": "fp8_e4m3", "batch": 2, "head_dim": 33, "attention_chunk": 50, "layout": "mixed"},
]
LATENT = {"heads": 3, "kv_heads": 1, "head_dim": 576, "head_dim_v": 512, "seq_q": 1, "seq_kv": 40}


def assert_exact(outcome):
    """None needed the excuse of a declared accuracy, or of rounded operands."""
    assert not [r["id"] for r in outcome.results if {"rounds_to", "reference"} & set(r["notes"])]


def launches(outcome):
    return [result["notes"]["forward"] for result in outcome.results]


@on_both
@pytest.mark.parametrize(("backend", "chip"), [("efficient", "sm_80"), ("math", "sm_75")])
def test_every_format_and_scale(bench, place, backend, chip):
    sweeps = [
        {**DECODE, "cases": [*EVERY_FORM, {**FP8, "batch": 2}]},
        {**HEADS, **RAGGED, "kv_heads": 1, "heads": 2, "page_size": 16, "kv_dtype": "int4"},
        {**LATENT, "kv_dtype": "fp8_e4m3", "kv_scale": "block32"},
    ]
    outcome = verified(bench, place, backend, sweeps, mock={"chip": chip})
    assert_exact(outcome)
    assert {"dequantised" in result["notes"] for result in outcome.results} == {backend == "math"}


@on_both
def test_efficient_with_every_feature(bench, place):
    heads = {**HEADS, "heads": 3, "kv_heads": 1}
    sweeps = [
        {**heads, "seq_q": 7, "seq_kv": 131, "cases": FEATURES},
        {**heads, **RAGGED, "kv_dtype": "fp8_e4m3", "kv_scale": "token", "causal": "bottom_right"},
        # Rows of 32, 64 and 128 bytes, which load in squares unless the pages are smaller.
        {**DECODE, "kv_dtype": "int4", "head_dim": [64, 128, 256], "seq_kv": 37, "page_size": 4},
        {**DECODE, "kv_dtype": "int8", "head_dim": [32, 128], "seq_kv": 290, "layout": "bshd"},
        {**heads, "seq": 50, "causal": True, "kv_dtype": "int8", "head_dim": 32},
    ]
    assert_exact(verified(bench, place, "efficient", sweeps))


@on_both
def test_efficient_splits_the_keys(bench, place):
    shape = {"heads": 2, "kv_heads": 1, "head_dim": 128, "seq_q": 1, "seq_kv": 600}
    many_rows = {"heads": 64, "head_dim": 32, "head_dim_v": 256, "seq_kv": 100}
    cases = [{"kv_dtype": "int8", "page_size": 16}, {"dtype": "fp8_e4m3", **many_rows}]
    outcome = verified(bench, place, "efficient", [{**shape, "cases": cases}], splits=3)
    assert_exact(outcome)
    assert [launch.split(" by ")[1] for launch in launches(outcome)] == [
        "the last block",
        "a second kernel",
    ]


@on_both
def test_latent_attention_fits_the_least_shared_memory(bench, place):
    cases = [{"kv_dtype": "int4", "dtype": "fp32"}, {"kv_dtype": "int8", "kv_scale": "block32"}]
    sweep = {**LATENT, "cases": cases}
    assert_exact(verified(bench, place, "efficient", [sweep], mock={"chip": "sm_86"}))


@NO_TOOLKIT
def test_flash_hands_quantised_cases_to_the_mma_kernels(bench):
    prefill = {"heads": 1, "seq": 70, "head_dim": 64}
    sweep = {**prefill, "cases": [{"kv_dtype": "int8"}, {"dtype": "fp8_e4m3"}]}
    assert set(launches(verified(bench, "mock", "flash", [sweep]))) == {"mma"}
    for result in supported(bench, "mock", "flash", [sweep], forward="wgmma").results:
        assert result["status"] == "unsupported" and "quantised" in result["reason"]


@NO_TOOLKIT
@pytest.mark.parametrize("chip", ["sm_90", "sm_100"])
def test_cudnn_is_given_fp8_with_one_scale_for_each_tensor(bench, tmp_path, chip):
    taken = [
        {"kv_scale": "tensor", "batch": 2, "causal": True, "layout": ["bhsd", "strided"]},
        {"kv_scale": "head", "kv_heads": 1, "seq_q": 40, "seq_kv": 900, "page_size": 16},
    ]
    refused = {
        "set kv_scale: tensor": {"kv_scale": "head"},
        "multiples of 16": {"kv_scale": "tensor", "head_dim": 24},
        "need for the mask": {"kv_scale": "tensor", "mask": "additive"},
        "need for attention_chunk": {"kv_scale": "tensor", "attention_chunk": 4},
    }
    sweep = {**HEADS, "dtype": "fp8_e4m3", "seq_q": 9, "seq_kv": 9}
    sweeps = [{**sweep, "cases": taken}, {**sweep, "cases": [*refused.values()]}]
    mock = {"chip": chip, "kernels": tmp_path / "log"}
    results = supported(bench, "mock", MOCK / "cudnn_on_math.so", sweeps, mock=mock).results
    for result in results[:3]:
        assert (result["status"], result["notes"]["rounds_to"]) == ("ok", "fp8"), result
        assert ("output" in result["notes"]) == (chip == "sm_90")
    for reason, result in zip(refused, results[3:], strict=True):
        assert result["status"] == "unsupported" and reason in result["reason"]
    assert (never_run(mock["kernels"], "widen") == set()) == (chip == "sm_90")
