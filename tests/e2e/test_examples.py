"""The examples build as their first lines say, and are right on the cases that they take."""

import os
import shlex
import subprocess
import sys
from collections import Counter
from ctypes.util import find_library

import pytest
from conftest import BUILD, ROOT

EXAMPLES = ROOT / "examples"
TRITON = f"mine={EXAMPLES}/triton/tiled.py:attention"
CASES = """
defaults: {dtype: [fp16, fp32], batch: 2, heads: 4, head_dim: 32}
sweeps:
  - {seq_q: 70, seq_kv: [1, 131], kv_heads: 2, causal: [false, true], layout: [bhsd, bshd]}
  - {seq: 65, cases: [{scale: -0.5}, {values: [outlier, far_below, nan_row]}, {mask: bool}]}
"""
COMPILE_TRITON = """
import tiled, triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource
constants = {"CAUSAL": True, "DIM": 64, "TILE": tiled.TILE}
types = ["*fp16"] * 4 + ["i32"] * 3 + ["fp32"] + ["constexpr"] * 3
source = ASTSource(tiled.attend, dict(zip(tiled.attend.arg_names, types)), constants)
print(triton.compile(source, target=GPUTarget("cuda", 80, 32)).asm["ptx"])
"""


def build_as_documented(source, folder):
    """Runs the `cc` line of the source's opening comment."""
    line = next(line for line in source.read_text().splitlines() if " cc " in line)
    (folder / "build").symlink_to(BUILD)
    (folder / "examples").symlink_to(EXAMPLES)
    subprocess.run(shlex.split(line.lstrip(" *")), cwd=folder, check=True)
    return "mine=./libmine.so"


def statuses(outcome):
    assert outcome.status == 0, (outcome.faults(), outcome.stderr)
    return Counter(result["status"] for result in outcome.results)


def test_c(bench, tmp_path):
    backend = build_as_documented(EXAMPLES / "c/attention.c", tmp_path)
    outcome = bench("support", "--backend", backend, config=CASES)
    assert statuses(outcome) == {"ok": 12, "unsupported": 14}


@pytest.mark.skipif(not find_library("pocl"), reason="needs PoCL")
def test_opencl_is_timed_by_the_host_on_a_device_of_its_own(bench, tmp_path):
    backend = build_as_documented(EXAMPLES / "opencl/attention.c", tmp_path)
    outcome = bench("--quick", "--backend", backend, config=CASES)
    assert statuses(outcome) == {"ok": 8, "unsupported": 18}
    assert {r["time_us"]["timer"] for r in outcome.results if r["status"] == "ok"} == {"host"}
    assert "on a device of its own" in (outcome.folder / "report.md").read_text()


def test_pytorch(bench):
    backend = f"mine={EXAMPLES}/pytorch/plain.py:attention"
    outcome = bench("support", "--backend", backend, config=CASES)
    assert statuses(outcome) == {"ok": 26}


def test_flash_style(bench):
    file = EXAMPLES / "pytorch/flash_style.py"
    backends = f"dense={file}:attention,packed={file}:varlen_attention"
    config = (
        CASES
        + """  - {lengths: "0x5,70x70,5x0,9x40", batch: 4, causal: bottom_right, pass: train}"""
    )
    outcome = bench("support", "--backend", backends, "--option", "dense.tile=32", config=config)
    assert statuses(outcome) == {"ok": 34, "unsupported": 22}


def test_triton_in_its_interpreter(bench):
    outcome = bench("support", "--backend", TRITON, config=CASES, env={"TRITON_INTERPRET": "1"})
    assert statuses(outcome) == {"ok": 12, "unsupported": 14}


def test_triton_compiles_for_tensor_cores(tmp_path):
    env = {**os.environ, "PYTHONPATH": str(EXAMPLES / "triton"), "TRITON_CACHE_DIR": str(tmp_path)}
    ptx = subprocess.check_output([sys.executable, "-c", COMPILE_TRITON], env=env, text=True)
    assert "mma.sync" in ptx


@pytest.mark.gpu
@pytest.mark.parametrize(
    "backend", [f"mine={BUILD}/lib/sdpa-bench/examples/cuda.so", TRITON], ids=["cuda", "triton"]
)
def test_on_a_gpu(bench, backend):
    if backend == TRITON and not pytest.importorskip("torch").cuda.is_available():
        pytest.skip("this PyTorch has no CUDA")
    outcome = bench("support", "--backend", backend, config=CASES, device="cuda")
    assert statuses(outcome) == {"ok": 12, "unsupported": 14}
