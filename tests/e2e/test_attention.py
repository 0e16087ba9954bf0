"""`sdpa_bench.attention` against PyTorch in float64."""

import importlib
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
from cuda_kernels import NO_TOOLKIT
from mock_host import host
from python_side import PACKAGE, module
from torch.nn.attention.bias import causal_lower_right
from torch.nn.functional import scaled_dot_product_attention

attention = module("calls.functional").attention
# test_frameworks.py runs the tests that take a device again, on a GPU.
on_each_device = pytest.mark.parametrize("device", [os.environ.get("SDPA_TEST_DEVICE", "cpu")])
LIMITS = {torch.float32: 1e-5, torch.float16: 2e-3, torch.bfloat16: 2e-2}


def plain(draw, rows=37, keys=50):
    return draw(2, 4, rows, 32), draw(2, 4, keys, 32), draw(2, 4, keys, 32)


# Each gives Q, K and V, and the keywords.
CALLS = {
    "plain": lambda d: (plain(d), {}),
    "causal": lambda d: (plain(d), {"is_causal": True, "scale": 0.3}),
    "decode": lambda d: (
        (d(1, 9, 1, 64), *d(2, 1, 3, 1100, 64)[..., :1041, :]),
        {"enable_gqa": True},
    ),
    "other dim of V": lambda d: ((*plain(d)[:2], d(2, 4, 50, 16)), {}),
    "fused projection": lambda d: (tuple(d(2, 37, 3, 4, 32).permute(2, 0, 3, 1, 4)), {}),
    "columns first": lambda d: (tuple(d(3, 2, 4, 32, 37).mT), {}),
    "every other dim": lambda d: (tuple(d(3, 2, 4, 37, 64)[..., 1::2]), {}),
    "odd address": lambda d: (tuple(d(3, 2, 4, 37, 33)[..., 1:]), {}),
    "two axes": lambda d: (tuple(d(3, 37, 32)), {"is_causal": True}),
    "five axes": lambda d: ((d(3, 2, 4, 9, 32), d(2, 1, 50, 32), d(1, 1, 4, 50, 32)), {}),
    "expanded keys": lambda d: ((d(2, 4, 9, 32), *d(2, 1, 1, 50, 32).expand(2, 2, 4, 50, 32)), {}),
    "bool mask": lambda d: (plain(d), {"attn_mask": d(2, 1, 37, 50) > 0}),
    "mask of keys": lambda d: (plain(d), {"attn_mask": d(1, 50) > 0}),
    "transposed bias": lambda d: (plain(d), {"attn_mask": d(1, 4, 50, 37).mT}),
    "lower right": lambda d: (plain(d), {"attn_mask": causal_lower_right(37, 50)}),
    "no rows": lambda d: (plain(d, rows=0), {}),
}


def made(name, dtype=torch.float32, device="cpu"):
    torch.manual_seed(0)
    return CALLS[name](lambda *shape: torch.randn(shape, device=device).to(dtype))


def is_floating(value):
    return type(value) is torch.Tensor and value.is_floating_point()


def results(function, qkv, keywords, dtype):
    """The output without autograd and with it, and every gradient."""
    qkv = [tensor.to(dtype).detach() for tensor in qkv]
    keywords = {k: v.to(dtype).detach() if is_floating(v) else v for k, v in keywords.items()}
    untracked = function(*qkv, **keywords)
    leaves = [each.requires_grad_() for each in (*qkv, *keywords.values()) if is_floating(each)]
    out = function(*qkv, **keywords)
    weights = torch.arange(out.numel(), device=out.device).view(out.shape) % 7 - 3
    return [
        untracked,
        out,
        *torch.autograd.grad(out, leaves, weights.to(dtype), materialize_grads=True),
    ]


def assert_near(got, wanted, dtype):
    assert (got.shape, got.dtype) == (wanted.shape, dtype)
    assert (got.double() - wanted).norm() <= LIMITS[dtype] * wanted.norm()


@on_each_device
@pytest.mark.parametrize("backend", ["auto", "math"])
@pytest.mark.parametrize("dtype", LIMITS, ids=str)
@pytest.mark.parametrize("name", CALLS)
def test_values_and_gradients(name, dtype, backend, device):
    qkv, keywords = made(name, dtype, device)
    wanted = results(scaled_dot_product_attention, qkv, keywords, torch.float64)
    got = results(attention, qkv, keywords | {"backend": backend}, dtype)
    for pair in zip(got, wanted, strict=True):
        assert_near(*pair, dtype)


@pytest.mark.parametrize(
    ("change", "error", "words"),
    [
        (lambda q, k, v: (q, k.half(), v), RuntimeError, "share a dtype"),
        (lambda q, k, v: (q, k[:, :2], v[:, :2]), RuntimeError, "enable_gqa"),
        (lambda q, k, v: (q, k, v[:, :, 1:]), RuntimeError, "do not fit"),
        (lambda q, k, v: (q, k, v, torch.ones(1, 1, 37, 49)), RuntimeError, "broadcast"),
        (lambda q, k, v: (q, k, v, None, 1.5), RuntimeError, "dropout_p"),
        (lambda *qkv: [t.double() for t in qkv], NotImplementedError, "float64"),
        (lambda q, k, v: (q, k.char(), v.char()), NotImplementedError, "int8.*no scales"),
        (lambda *qkv: [t.to(torch.float8_e5m2) for t in qkv], NotImplementedError, "no scales"),
    ],
)
def test_a_bad_call_says_why(change, error, words):
    with pytest.raises(error, match=words):
        attention(*change(*made("plain")[0]))


def test_an_unknown_backend_lists_the_known():
    with pytest.raises(ValueError, match="auto, flash, math"):
        attention(*made("plain")[0], backend="flesh")


@on_each_device
def test_dropout_follows_the_seed_and_its_gradient_fits(device):
    q, k = (torch.zeros(1, 2, 64, 64, device=device) for _ in "qk")
    v = torch.eye(64, device=device).expand(1, 2, 64, 64).clone().requires_grad_()
    torch.manual_seed(1)
    weights, other = (attention(q, k, v, dropout_p=0.25) for _ in range(2))
    torch.manual_seed(1)
    assert weights.equal(attention(q, k, v, dropout_p=0.25)) and not weights.equal(other)
    assert (weights == 0).float().mean().item() == pytest.approx(0.25, abs=0.02)
    assert weights.max().item() == pytest.approx(1 / 64 / 0.75)
    grad = torch.randn_like(weights)
    torch.testing.assert_close(torch.autograd.grad(weights, v, grad)[0], weights.mT @ grad)


@on_each_device
@pytest.mark.parametrize("name", ["causal", "fused projection", "bool mask"])
def test_opcheck(name, device):
    qkv, keywords = made(name, device=device)
    leaves = [tensor.detach().requires_grad_() for tensor in qkv]
    settings = (int(keywords.get("is_causal", 0)), keywords.get("scale"), 0.0, 0.0, "auto")
    operands = (*leaves, keywords.get("attn_mask"), None, *settings)
    outcome = torch.library.opcheck(torch.ops.sdpa_bench.attention.default, operands)
    assert set(outcome.values()) == {"SUCCESS"}


def test_it_compiles_into_one_graph_for_any_length():
    graphs, counts = [], []

    def backend(graph, inputs):
        graphs.append(graph)
        return torch._dynamo.lookup_backend("aot_eager")(graph, inputs)

    def block(q, k, v):
        return 2 * attention(q, k, v, is_causal=True)

    compiled = torch.compile(block, backend=backend, fullgraph=True, dynamic=True)
    for rows in (37, 41, 45):
        qkv = [tensor.requires_grad_() for tensor in plain(torch.randn, rows, rows + 1)]
        got, wanted = (torch.autograd.grad(f(*qkv).square().sum(), qkv) for f in (compiled, block))
        torch.testing.assert_close(got, wanted)
        counts.append(len(graphs))
    assert len(set(counts)) == 1 and "sdpa_bench.attention" in graphs[-1].code


def test_autocast_gives_pytorchs_dtype():
    qkv = made("plain")[0]
    with torch.autocast("cpu"):
        out = attention(*qkv)
    assert_near(
        out, scaled_dot_product_attention(*(t.bfloat16().double() for t in qkv)), torch.bfloat16
    )


def test_it_runs_on_pytorchs_threads_and_starts_none():
    qkv = plain(torch.randn, 300, 300)
    scaled_dot_product_attention(*qkv)
    before = len(list(Path("/proc/self/task").iterdir()))
    module("calls.kernel").register("a fresh copy", "flash", None, lambda _: None)
    attention(*qkv, backend="a fresh copy")
    assert len(list(Path("/proc/self/task").iterdir())) == before


def test_threads_of_python_can_call_it_at_once():
    calls = [plain(torch.randn, 1, keys) for keys in range(500, 540)]
    gate = threading.Barrier(4)

    def attend(qkv):
        gate.wait()
        return attention(*qkv)

    with ThreadPoolExecutor(4) as pool:
        for qkv, out in zip(calls, pool.map(attend, calls), strict=True):
            assert_near(out, scaled_dot_product_attention(*(t.double() for t in qkv)), out.dtype)


@NO_TOOLKIT
def test_the_cuda_backends_on_lent_memory_and_the_mock_gpu():
    script = Path(__file__).parent / "functions/lending_host.py"
    variables = os.environ | host() | {"PYTHONPATH": str(PACKAGE)}
    done = subprocess.run([sys.executable, script], env=variables, capture_output=True, text=True)
    names = ("flash", "efficient", "math")
    passes = "".join(f"{name} FORWARD\n{name} TRAIN\n" for name in names)
    assert done.stdout == passes + "efficient fp32\n", done.stderr


def small_model(implementation, kind="Llama", **settings):
    transformers = importlib.import_module("transformers")
    sizes = {"hidden_size": 64, "intermediate_size": 64, "vocab_size": 50, "head_dim": 16}
    heads = {"num_attention_heads": 4, "num_key_value_heads": 2, "num_hidden_layers": 2}
    config = getattr(transformers, f"{kind}Config")(**sizes, **heads, **settings)
    torch.manual_seed(0)
    return transformers.AutoModelForCausalLM.from_config(config, attn_implementation=implementation)


def padded_batch():
    torch.manual_seed(1)
    tokens, real = torch.randint(3, 50, (2, 24)), torch.ones(2, 24, dtype=torch.long)
    real[1, :9] = 0
    return tokens, real


def test_a_small_model_trains_to_the_same_loss():
    tokens, losses = padded_batch()[0], {}
    for implementation in ("sdpa", "sdpa_bench"):
        model = small_model(implementation)
        optimiser = torch.optim.AdamW(model.parameters(), lr=3e-3)
        for _ in range(40):
            optimiser.zero_grad()
            loss = model(tokens, labels=tokens).loss
            loss.backward()
            optimiser.step()
            losses.setdefault(implementation, []).append(loss.item())
    assert losses["sdpa_bench"] == pytest.approx(losses["sdpa"], rel=1e-4)
    assert losses["sdpa"][-1] < losses["sdpa"][0] / 4


def test_transformers_soft_cap_is_not_dropped():
    q, k, v = made("plain")[0]
    keywords = {"scaling": 1.0, "softcap": 2.0, "is_causal": False}
    out, _ = module("calls.hugging_face").attend(None, q, k, v, None, **keywords)
    wanted = (2 * torch.tanh(q.double() @ k.double().mT / 2)).softmax(3) @ v.double()
    assert_near(out.transpose(1, 2), wanted, torch.float32)


@pytest.mark.parametrize(("kind", "settings"), [("Llama", {}), ("Mistral", {"sliding_window": 7})])
@pytest.mark.parametrize("cache", ["dynamic", "static"])
def test_transformers_generates_as_its_own_plain_attention(kind, settings, cache):
    tokens, real = padded_batch()
    keywords = {
        "max_new_tokens": 4,
        "do_sample": False,
        "pad_token_id": 0,
        "cache_implementation": cache,
    }
    keywords |= {"output_logits": True, "return_dict_in_generate": True}
    for rows in (slice(1), slice(2)):  # without a mask, and with one
        got, wanted = (
            small_model(name, kind, **settings)
            .eval()
            .generate(tokens[rows], attention_mask=real[rows], **keywords)
            .logits
            for name in ("sdpa_bench", "eager")
        )
        torch.testing.assert_close(got, wanted, atol=2e-6, rtol=1e-5)
