"""PyTorch, ONNX Runtime and JAX as backends, against the real libraries."""

import os
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest
from python_side import patched

ROUNDING = Path(__file__).parent / "functions/rounding.py"
FEATURES = """
defaults: {dtype: fp32, batch: 2, heads: 4, head_dim: 16}
sweeps:
  - {name: plain, seq: 40, dtype: [fp16, fp32], layout: [bhsd, bshd], kv_heads: 2}
  - {name: causal, seq_q: 9, seq_kv: 40, causal: [top_left, bottom_right], window: [none, 5]}
  - {name: masks, seq: 40, mask: [bool, additive, padding]}
  - {name: ragged, lengths: "1x40,9x9", causal: bottom_right}
  - {name: paged, seq_q: 1, seq_kv: 40, page_size: 16}
  - {name: gradients, seq: 40, causal: true, pass: [backward, train]}
  - {name: dropout, seq: 64, dropout: 0.2}
  - {name: softcap, seq: 40, softcap: 2}
"""
AS_CUDNN = """
import jax
real = jax.nn.dot_product_attention
def attention(q, k, v, implementation, **keywords):
    assert all(x.shape[2:] == (10, 40) for n, x in keywords.items() if n in ("mask", "bias"))
    return real(q, k, v, **keywords)
jax.nn.dot_product_attention = attention
def swapaxes(*_): raise AssertionError("a transposition inside the timed call")
jax.core.Tracer.swapaxes = swapaxes
"""
REFUSED = {
    "torch.math": {"softcap"},
    "torch.flash": {"softcap", "dropout"},
    "onnxruntime": {"paged", "gradients", "dropout"},
    "jax": {"paged", "dropout", "softcap"},
}


def test_each_framework_is_right_or_refuses(bench):
    outcome = bench("support", "--backend", ",".join(REFUSED), config=FEATURES)
    assert len(outcome.results) == 4 * 17
    for result in outcome.results:
        # JAX 0.10, the last for Python 3.11, has no fp16 product on the CPU.
        refused = result["sweep"] in REFUSED[result["backend"]] or "F16_F16_F32" in result["reason"]
        assert result["status"] == ("unsupported" if refused else "ok"), result
        if not refused:
            assert ("padded" in result["notes"]) == (result["sweep"] in ("ragged", "paged"))
    dropout = next(r for r in outcome.of("torch.flash") if r["sweep"] == "dropout")
    assert "dropout" in dropout["reason"]  # in PyTorch's words


def test_no_false_alarm_in_a_thousand_random_cases(bench):
    backends = f"torch.math,torch.flash,rounding={ROUNDING}:attention"
    config = "sweeps: [{random: {count: 1000, seed: 1}}]"
    outcome = bench("support", "--backend", backends, "--threads", 1, config=config)
    for result in outcome.results:
        # A real fault, which docs/python.md lists.
        gives_nan = result["backend"] == "torch.flash" and result["case"]["scale"] <= 0
        assert result["status"] in ("ok", "unsupported") or (
            gives_nan and "got nan" in result["reason"]
        ), result
    passed = Counter(result["backend"] for result in outcome.results if result["status"] == "ok")
    assert len(passed) == 3 and min(passed.values()) > 500, passed


def test_pytorchs_choice_and_flop_count_are_recorded(bench):
    config = """
defaults: {shape: [1, 12, 64, 64], dtype: fp32}
sweeps: [{cases: [{}, {dropout: 0.1}, {dropout: 0.1, pass: backward}, {dropout: 0.1, seq: 512}]}]
"""
    outcome = bench("--quick", "--backend", "torch.auto", config=config)
    flash, *math = outcome.results
    assert (flash["notes"]["torch_choice"], flash["flops"]["dense"]) == ("torch.flash", 12_582_912)
    assert [result["notes"]["torch_choice"] for result in math] == ["torch.math"] * 3
    # PyTorch's math backward keeps the weights, so it has four products where dense counts five.
    shares = [int(result["notes"]["flop_counter"]) / result["flops"]["dense"] for result in math]
    assert shares == [1, 0.8, 1]
    assert "FlopCounterMode differs" in (outcome.folder / "report.md").read_text()


def test_onnx_runtime_gets_a_mask_only_where_nothing_else_says_the_case(bench):
    forms = {
        "seq_q: 9, seq_kv: 40, causal: bottom_right": "is_causal and nonpad_kv_seqlen",
        "lengths: '9x40,3x20', causal: bottom_right": "is_causal and nonpad_kv_seqlen",
        "lengths: '1x40,1x7'": "nonpad_kv_seqlen",
        "lengths: '40x40,7x7', causal: top_left": "is_causal",
        "seq: 40, causal: true, window: 5": "is_causal and left_window_size",
        "lengths: '1x40,9x9', causal: bottom_right": "attn_mask",
        "lengths: '9x3,9x9', causal: top_left": "attn_mask",
    }
    sweeps = ", ".join(f"{{dtype: fp32, heads: 2, head_dim: 16, {case}}}" for case in forms)
    outcome = bench("support", "--backend", "onnxruntime", config=f"sweeps: [{sweeps}]")
    found = [(result["status"], result["notes"]["form"]) for result in outcome.results]
    assert found == [("ok", form) for form in forms.values()]


def test_jax_calls_cudnn_without_transposing(bench, tmp_path):
    """XLA computes in cuDNN's place here."""
    env = patched(tmp_path, AS_CUDNN)
    config = """
backends: [{use: jax, options: {implementation: cudnn}}]
defaults: {dtype: bf16, batch: 2, heads: 4, head_dim: 16, seq_q: 10, seq_kv: 40}
sweeps: [{cases: [{causal: bottom_right}, {mask: padding, pass: train}, {layout: bshd}]}]
"""
    outcome = bench("support", config=config, env=env)
    found = [(result["status"], "form" in result["notes"]) for result in outcome.results]
    assert found == [("ok", True), ("ok", True), ("ok", False)], outcome.results


def test_our_masks_are_not_a_peers_memory(bench):
    # The window hides one pair, behind a mask of 64 MiB in fp32.
    case = ("--shape", "1,1,4096,8", "--dtype", "fp32", "--causal", "--window", 4095)
    outcome = bench("--quick", *case, "--backend", "torch.flash")
    assert outcome.results[0]["notes"]["form"].startswith("attn_mask")
    assert outcome.results[0]["extra_memory_bytes"] < 16 << 20


def test_a_functions_own_memory_is_counted(bench, tmp_path):
    (tmp_path / "mine.py").write_text("""
import torch
def attention(q, k, v):
    torch.ones(16 << 20)
    return torch.nn.functional.scaled_dot_product_attention(q, k, v)
""")
    outcome = bench("--quick", "--shape", "1,1,8,8", "--backend", "mine=./mine.py:attention")
    assert 60 << 20 < outcome.results[0]["extra_memory_bytes"] < 80 << 20


def assert_compiles(bench, backend, env=None):
    # Not dim 16, where flex_attention is wrong on AVX2: see docs/python.md.
    case = "{dtype: fp32, shape: [1, 4, 40, 32], kv_heads: 2, causal: true, mask: additive}"
    outcome = bench("support", config=f"backends: [{backend}]\nsweeps: [{case}]", env=env)
    assert [result["status"] for result in outcome.results] == ["ok"], outcome.results


@pytest.mark.parametrize(
    "backend",
    [
        "{use: torch.auto, options: {compile: true}}",
        "{use: torch.auto, options: {export: true}}",
        "{use: onnxruntime, options: {export: true}}",
    ],
)
def test_compiled_and_exported_forms(bench, backend):
    assert_compiles(bench, backend)


def test_flex_takes_no_code_cached_for_another_processor(bench, tmp_path):
    cache = {"TORCHINDUCTOR_CACHE_DIR": str(tmp_path / "inductor")}
    if pytest.importorskip("torch").backends.cpu.get_cpu_capability() == "AVX512":
        assert_compiles(bench, "torch.flex", {**cache, "ATEN_CPU_CAPABILITY": "avx2"})
    assert_compiles(bench, "torch.flex", cache)


def test_a_missing_package_gives_its_install_command(bench, tmp_path):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "bare"], check=True)
    python = tmp_path / "bare/bin/python"
    backends = "math,torch.flash,jax,onnxruntime"
    outcome = bench("support", "--shape", "1,1,8,8", "--python", python, "--backend", backends)
    assert outcome.status == 1
    for result, packages in zip(outcome.results[1:], ("torch", "jax", "onnx"), strict=True):
        assert result["status"] == "unsupported"
        assert f"{python} -m pip install {packages}" in result["reason"]


@pytest.mark.gpu
def test_every_pytorch_kernel_runs_on_a_gpu(bench):
    if not pytest.importorskip("torch").cuda.is_available():
        pytest.skip("this PyTorch has no CUDA")
    backends = "torch.math,torch.efficient,torch.flash,torch.cudnn,torch.auto,torch.flex"
    arguments = ("--shape", "2,4,200,64", "--pass", "forward,train", "--backend", backends)
    outcome = bench("--quick", *arguments, device="cuda")
    assert [result["status"] for result in outcome.results] == ["ok"] * 12, outcome.results


@pytest.mark.gpu
def test_our_kernels_run_on_pytorchs_gpu_tensors():
    if not pytest.importorskip("torch").cuda.is_available():
        pytest.skip("this PyTorch has no CUDA")
    command = [sys.executable, "-m", "pytest", "-q", Path(__file__).with_name("test_attention.py")]
    variables = os.environ | {"SDPA_TEST_DEVICE": "cuda"}
    subprocess.run([*command, "-k", "cuda and not mock"], env=variables, check=True)
