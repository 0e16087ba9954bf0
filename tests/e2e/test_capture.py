"""`capture` turns a PyTorch program's attention calls into a config that runs."""

import importlib

import pytest
import torch
import yaml
from python_side import module
from safetensors.torch import load_file
from torch.nn import functional
from torch.nn.attention.bias import causal_lower_right

capture = module("capture").capture


def sweeps_of(path):
    return yaml.safe_load(path.read_text())["sweeps"]


def calls_of(path):
    return {sweep["name"]: [case["calls"] for case in sweep["cases"]] for sweep in sweeps_of(path)}


def run_captured(bench, path):
    outcome = bench("support", path, "--backend", "math,flash", "--set", "caller=harness")
    assert outcome.status == 0, outcome.stderr
    assert {result["status"] for result in outcome.results} == {"ok"}, outcome.faults()
    return [result["case"] for result in outcome.of("math")]


def pick(cases, *axes):
    return [tuple(case[axis] for axis in axes) for case in cases]


@pytest.fixture(scope="module")
def transformers():
    torch.manual_seed(0)
    return importlib.import_module("transformers")


@pytest.mark.parametrize("tensors", [False, True])
def test_gpt2_generating_from_a_padded_batch(bench, tmp_path, transformers, tensors):
    config = transformers.GPT2Config(n_layer=3, n_head=4, n_embd=64, vocab_size=99)
    model = transformers.GPT2LMHeadModel(config).eval()
    tokens, real = torch.randint(99, (2, 12)), torch.ones(2, 12, dtype=torch.long)
    real[1, :5] = 0
    with capture(tmp_path / "gpt2.yaml", tensors=tensors):
        model.generate(tokens, attention_mask=real, max_new_tokens=3, pad_token_id=0)
    assert calls_of(tmp_path / "gpt2.yaml") == {"prefill": [3], "decode": [3, 3]}
    cases = run_captured(bench, tmp_path / "gpt2.yaml")
    assert pick(cases, "seq_q", "seq_kv") == [(12, 12), (1, 13), (1, 14)]
    axes = ("batch", "heads", "head_dim", "mask", "pass")
    assert set(pick(cases, *axes)) == {(2, 4, 16, "file", "forward")}
    saved = load_file(cases[0]["inputs"])
    assert set(saved) == ({"q", "k", "v", "mask"} if tensors else {"mask"})
    assert saved["mask"][:, 0].equal(
        torch.ones(12, 12, dtype=torch.bool).tril() & real.bool()[:, None]
    )


def test_a_few_lengths_stand_for_all_tokens(tmp_path):
    q, cache = torch.randn(1, 2, 1, 8), torch.randn(1, 2, 2000, 8)
    lengths = range(20, 2000, 3)
    with capture(tmp_path / "long.yaml"):
        for keys in lengths:
            functional.scaled_dot_product_attention(q, cache[:, :, :keys], cache[:, :, :keys])
    (sweep,) = sweeps_of(tmp_path / "long.yaml")
    cases = sweep["cases"]
    assert 3 <= len(cases) <= 8
    assert (
        sum(case["calls"] for case in cases)
        == sum(case["shapes"] for case in cases)
        == len(lengths)
    )
    assert sum(case["calls"] * case["seq_kv"] for case in cases) == pytest.approx(
        sum(lengths), rel=0.05
    )
    assert yaml.safe_load((tmp_path / "long.yaml").read_text())["measure"]["kv_cache"] == "in_place"


@pytest.mark.parametrize("hidden", [torch.finfo().min, -1e9])
def test_rows_of_padding_excuse_no_gradient(bench, tmp_path, hidden):
    """PyTorch's gradients are right only because such rows have no dout."""
    (tmp_path / "mine.py").write_text("""
import torch
def attention(q, k, v, attn_mask):
    v = v.detach() + 1.01 * (v - v.detach())
    return torch.nn.functional.scaled_dot_product_attention(q, k, v, attn_mask)
""")
    q = torch.randn(1, 2, 32, 16, requires_grad=True)
    mask = torch.full((32, 32), hidden).triu(1).index_fill(1, torch.arange(5), hidden)
    with capture(tmp_path / "pad.yaml"):
        functional.scaled_dot_product_attention(q, q, q, mask).sum().backward()
    flags = ("--backend", "torch.auto,mine=./mine.py:attention", "--quick")
    right, wrong = bench(tmp_path / "pad.yaml", *flags).results
    assert (right["status"], wrong["status"]) == ("ok", "wrong") and "dv" in wrong["reason"]
    assert max(error["relative"] for error in right["gradient_errors"].values()) < 1e-5


def test_a_bias_keeps_its_structure_and_not_its_values(tmp_path):
    q = torch.randn(1, 2, 6, 8)
    bias = torch.full((6, 6), 7.0).triu().masked_fill(torch.eye(6, dtype=torch.bool), -torch.inf)
    with capture(tmp_path / "bias.yaml"):
        functional.scaled_dot_product_attention(q, q, q, bias)
    saved = load_file(tmp_path / "bias.0.safetensors")["mask"][0, 0]
    assert saved.isneginf().equal(bias.isneginf()) and (saved == 0).equal(bias == 0)
    assert not (saved == 7).any()


def test_gpt2_training_is_causal_and_has_dropout(bench, tmp_path, transformers):
    config = transformers.GPT2Config(n_layer=2, n_head=4, n_embd=64, vocab_size=99)
    model, tokens = transformers.GPT2LMHeadModel(config).train(), torch.randint(99, (2, 40))
    with capture(tmp_path / "train.yaml", tensors=True):
        model(tokens, labels=tokens).loss.backward()
    assert calls_of(tmp_path / "train.yaml") == {"train": [2]}
    cases = run_captured(bench, tmp_path / "train.yaml")
    assert pick(cases, "pass", "causal", "dropout") == [("train", "top_left", 0.1)]


def test_vit_under_autocast(bench, tmp_path, transformers):
    config = transformers.ViTConfig(
        num_hidden_layers=2, num_attention_heads=3, hidden_size=96, intermediate_size=64
    )
    model = transformers.ViTModel(config).eval()
    with capture(tmp_path / "vit.yaml", tensors=True), torch.no_grad(), torch.autocast("cpu"):
        model(torch.randn(1, 3, 224, 224))
    cases = run_captured(bench, tmp_path / "vit.yaml")
    axes = ("dtype", "heads", "seq_q", "head_dim", "causal", "layout")
    assert pick(cases, *axes) == [("bf16", 3, 197, 32, "none", "bshd")]


@pytest.mark.parametrize("tensors", [False, True])
def test_every_form_of_call(bench, tmp_path, tensors):
    q, kv = torch.randn(2, 4, 5, 8), torch.randn(2, 2, 9, 8)
    attend = functional.scaled_dot_product_attention
    with capture(tmp_path / "forms.yaml", tensors=tensors):
        attend(q, kv, kv, causal_lower_right(5, 9), scale=0.5, enable_gqa=True)
        attend(q[0, 0], kv[0, 0], kv[0, 0], torch.randn(1, 9))
        attend(q.expand(3, -1, -1, -1, -1), kv[:1, :1], kv[:1, :1])
        torch.nn.MultiheadAttention(8, 2)(q[0], q[0], q[0], need_weights=False)
    cases = run_captured(bench, tmp_path / "forms.yaml")
    assert pick(cases, "batch", "heads", "kv_heads", "seq_q", "seq_kv", "causal") == [
        (2, 4, 2, 5, 9, "bottom_right"),
        (1, 1, 1, 5, 9, "none"),
        (6, 4, 1, 5, 9, "none"),
        (5, 2, 2, 4, 4, "none"),
    ]
    assert cases[0]["scale"] == 0.5


def test_the_program_computes_and_fails_as_it_would(tmp_path):
    q = torch.randn(1, 2, 5, 8)
    with pytest.raises(KeyError), capture(tmp_path / "partial.yaml"):
        out = functional.scaled_dot_product_attention(q, q, q)
        raise KeyError
    assert out.equal(functional.scaled_dot_product_attention(q, q, q))
    assert calls_of(tmp_path / "partial.yaml") == {"prefill": [1]}


def test_nothing_to_capture_is_a_warning(tmp_path):
    q = torch.randn(1, 2, 5, 8, dtype=torch.float64)
    with pytest.warns() as caught, capture(tmp_path / "none.yaml"):
        functional.scaled_dot_product_attention(q, q, q)
    assert "float64" in str(caught[0].message) and "not written" in str(caught[1].message)
    assert not (tmp_path / "none.yaml").exists()
