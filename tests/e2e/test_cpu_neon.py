"""The code for Arm: it compiles, and the NEON path of CPU `flash` is right under QEMU."""

import re
import subprocess

import pytest
import torch
from conftest import ROOT, require

SOURCES = [
    "tests/neon/attend.cpp",
    "kernels/cpu/common/dropout.cpp",
    "kernels/cpu/common/rows.cpp",
    "kernels/cpu/flash/schedule.cpp",
    "kernels/cpu/flash/paths/portable.cpp",
]
INCLUDES = [
    "-I.",
    "-Ikernels/include",
    "-idirafter",
    "/usr/include",
    "-isystem",
    "/usr/include/eigen3",
]
FLAGS = ["-std=c++20", "-O1", "-DNDEBUG", "-Wall", "-Werror", *INCLUDES]


def test_what_depends_on_the_processor_compiles():
    require("aarch64-linux-gnu-g++")
    dependent = re.compile(r"__x86_64__|__builtin_cpu|intrin\.h|\basm\b|_Float16|half\.h")
    sources = [path for path in ROOT.glob("bench/**/*.cpp") if dependent.search(path.read_text())]
    assert sources
    command = ["aarch64-linux-gnu-g++", *FLAGS, "-fsyntax-only", *sources]
    compiler = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)
    assert (compiler.returncode, compiler.stderr) == (0, "")


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    require("aarch64-linux-gnu-g++", "qemu-aarch64")
    path = tmp_path_factory.mktemp("neon") / "attend"
    command = ["aarch64-linux-gnu-g++", *FLAGS, "-static", *SOURCES, "-o", path]
    subprocess.run(command, cwd=ROOT, check=True)
    return path


def attend(program, dtype, inputs, causal=0):
    (heads, seq_q, dim), (kv_heads, seq_kv, _) = inputs[0].shape, inputs[1].shape
    sizes = map(str, (heads, kv_heads, seq_q, seq_kv, dim, causal))
    written = subprocess.check_output(
        ["qemu-aarch64", program, dtype, *sizes],
        input=b"".join(tensor.float().numpy().tobytes() for tensor in inputs),
    )
    return torch.frombuffer(bytearray(written), dtype=torch.float32)


@pytest.mark.parametrize("seq", [3, 40])
def test_nan_reaches_its_own_row_alone(program, seq):
    q, k, v, grad_out = torch.ones(4, 1, seq, 8)
    q[0, 1, 0] = torch.nan
    results = attend(program, "float32", [q, k, v, grad_out, torch.zeros(seq, seq)])
    out = results[: seq * 8].view(seq, 8)
    assert out.isnan().sum(dim=1).tolist() == [8 * (row == 1) for row in range(seq)]


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
@pytest.mark.parametrize(
    ("heads", "kv_heads", "seq_q", "seq_kv", "dim", "causal"),
    [(3, 3, 70, 133, 33, 0), (4, 2, 65, 65, 16, 1), (3, 1, 1, 1500, 72, 0)],
)
def test_neon_agrees_with_float64(program, dtype, heads, kv_heads, seq_q, seq_kv, dim, causal):
    torch.manual_seed(0)
    like_q, like_k = (heads, seq_q, dim), (kv_heads, seq_kv, dim)
    shapes = [like_q, like_k, like_k, like_q, (seq_q, seq_kv)]
    inputs = [torch.randn(shape).to(getattr(torch, dtype)).double() for shape in shapes]
    q, k, v, grad_out, mask = inputs
    mask[:, 1::3] = -torch.inf

    results = attend(program, dtype, inputs, causal)

    if causal:
        mask = mask + torch.full_like(mask, -torch.inf).triu(1)
    leaves = [tensor.requires_grad_() for tensor in (q, k, v)]
    out = torch.nn.functional.scaled_dot_product_attention(
        *leaves, mask, scale=0.25, enable_gqa=True
    )
    wanted = [out, *torch.autograd.grad(out, leaves, grad_out)]
    limit = max(2 * torch.finfo(getattr(torch, dtype)).eps, 1e-5)
    for got, right in zip(results.split([t.numel() for t in wanted]), wanted, strict=True):
        assert (got - right.flatten()).abs().max() <= limit * right.abs().max()
