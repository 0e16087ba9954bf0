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
    "kernels/cpu/flash/choosers.cpp",
    "kernels/cpu/flash/mask_survey.cpp",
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


NO_RULES = {"left": -1, "right": -1, "chunk": 0, "prefix": 0, "alibi": 0, "topk": 0, "block": 1}


def attend(program, dtype, inputs, causal=0, codes=(), cache=b"", **rules):
    (heads, seq_q, dim), (kv_heads, seq_kv, _) = inputs[0].shape, inputs[1].shape
    sizes = map(str, (heads, kv_heads, seq_q, seq_kv, dim, causal, *(NO_RULES | rules).values()))
    written = subprocess.check_output(
        ["qemu-aarch64", program, dtype, *sizes, *codes],
        input=b"".join(tensor.float().numpy().tobytes() for tensor in inputs) + cache,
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
    assert_agrees(results, dtype, q, k, v, grad_out, mask)


@pytest.mark.parametrize(("seq_q", "heads"), [(1, 2), (1, 20), (150, 2)])
@pytest.mark.parametrize(
    "rules",
    [
        {"left": 70, "right": 9, "prefix": 5, "alibi": 1},
        {"chunk": 100, "right": 0},
        {"topk": 96, "block": 32, "alibi": 1},
        {"topk": 9},
    ],
    ids=str,
)
def test_neon_follows_the_rules(program, rules, seq_q, heads):
    torch.manual_seed(0)
    seq_kv, rule = 320, NO_RULES | rules
    like_q, like_k = (heads, seq_q, 24), (1, seq_kv, 24)
    inputs = [torch.randn(shape).double() for shape in (like_q, like_k, like_k, like_q)]
    key, diagonal = torch.arange(seq_kv), torch.arange(seq_kv - seq_q, seq_kv)[:, None]
    mask = (
        torch.zeros(seq_q, seq_kv).double().masked_fill(key // 70 == diagonal // 70 - 1, -torch.inf)
    )
    slopes = torch.rand(heads if rule["alibi"] else 0).double() / 16
    blocks = torch.rand(seq_q, seq_kv // rule["block"]).topk(rule["topk"] // rule["block"]).indices
    indices = (blocks[..., None] * rule["block"] + torch.arange(rule["block"])).flatten(1)

    results = attend(program, "float32", [*inputs, mask, slopes, indices], **rules)

    seen = torch.full((seq_q, seq_kv), not rule["topk"]).scatter(1, indices, True)
    if rule["left"] >= 0:
        seen &= key >= diagonal - rule["left"]
    if rule["right"] >= 0:
        seen &= key <= diagonal + rule["right"]
    if rule["chunk"]:
        seen &= key // rule["chunk"] == diagonal // rule["chunk"]
    mask = mask.masked_fill(~(seen | (key < rule["prefix"])), -torch.inf)
    if rule["alibi"]:
        mask = mask - slopes[:, None, None] * (diagonal - key).abs()
    assert_agrees(results, "float32", *inputs, mask, gradients=not rule["topk"])


def values_of(codes, kv_dtype):
    signed = codes.view(torch.int8)
    if kv_dtype == "int4":
        return torch.stack([signed << 4 >> 4, signed >> 4], dim=-1).flatten(-2).double()
    types = {"int8": torch.int8, "fp8_e4m3": torch.float8_e4m3fn, "fp8_e5m2": torch.float8_e5m2}
    return codes.view(types[kv_dtype]).double()


@pytest.mark.parametrize("seq_q", [1, 9])
@pytest.mark.parametrize("kv_dtype", ["int8", "int4", "fp8_e4m3", "fp8_e5m2"])
def test_neon_reads_a_quantised_cache(program, kv_dtype, seq_q):
    torch.manual_seed(0)
    codes = torch.randint(256, (2, 1, 100, 20 if kv_dtype == "int4" else 40), dtype=torch.uint8)
    codes[~values_of(codes, kv_dtype)[..., : codes.shape[-1]].isfinite()] = 0
    values = values_of(codes, kv_dtype)
    scales = ((1 + torch.rand(2, 1, 100, 1)) / values.abs().amax(-1, keepdim=True)).float()
    q, (k, v) = torch.randn(3, seq_q, 40).double(), values * scales
    inputs = [q, k, v, q, torch.zeros(seq_q, 100).double()]
    cache = codes.numpy().tobytes() + scales.numpy().tobytes()

    results = attend(program, "float32", inputs, codes=[kv_dtype], cache=cache)

    assert_agrees(results, "float32", *inputs, gradients=False)


def assert_agrees(results, dtype, q, k, v, grad_out, mask, gradients=True):
    leaves = [tensor.requires_grad_() for tensor in (q, k, v)]
    out = torch.nn.functional.scaled_dot_product_attention(
        *leaves, mask, scale=0.25, enable_gqa=True
    )
    wanted = [out, *(torch.autograd.grad(out, leaves, grad_out) if gradients else ())]
    limit = max(2 * torch.finfo(getattr(torch, dtype)).eps, 1e-5)
    for got, right in zip(results.split([t.numel() for t in wanted]), wanted, strict=True):
        assert (got - right.flatten()).abs().max() <= limit * right.abs().max()
