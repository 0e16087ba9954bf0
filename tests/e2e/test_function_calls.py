"""How a user's function is called, in this process: its options, and its use inside a model."""

import enum
import inspect
import json
import sys
from functools import partial, wraps
from pathlib import Path
from typing import Literal

import pytest
import torch
from conftest import ROOT
from python_side import STAND_INS, module
from torch.nn.functional import scaled_dot_product_attention as sdpa

ConfiguredFunction = module("backends.pytorch.configured").ConfiguredFunction
Needs = module("backends.pytorch.conventions").Needs
load_as_sdpa = module("backends.pytorch.as_sdpa").load_as_sdpa
Causal, Role = module("bridge.abi").Causal, module("bridge.abi").Role
errors = module("bridge.exceptions")

PLAIN = Needs(0.25, True, Causal.NONE, True, False, 0.0, frozenset())
EXAMPLES = ROOT / "examples/pytorch"
Mode = enum.Enum("Mode", "FAST EXACT")


def tuned(
    q, k, v, loose=None, *, tile: "int" = 1, gain: float = 1, name="x", fast=False, bias=0,
    warps: Literal[4, 8] = 4, splits: str | int | None = 1, mode=Mode.FAST,
    accumulator=torch.float32, is_causal=False, **others,
): ...  # fmt: skip


def keywords_of(function, needs=PLAIN, **options):
    return ConfiguredFunction("f", function, options).keywords(needs).values


@pytest.mark.parametrize(
    ("name", "text", "value"),
    [
        *[("loose", t, v) for t, v in (("16", 16), ("0.5", 0.5), ("true", True), ("off", "off"))],
        *[("loose", t, v) for t, v in (("null", None), ("(64,32)", (64, 32)), ("", ""))],
        *[("splits", t, v) for t, v in (("2", 2), ("auto", "auto"), ("none", None))],
        ("tile", "16", 16),
        ("gain", "2", 2.0),
        ("name", "16", "16"),
        ("fast", "on", True),
        ("bias", "0.5", 0.5),
        ("warps", "8", 8),
        ("mode", "EXACT", Mode.EXACT),
        ("accumulator", "bfloat16", torch.bfloat16),
    ],
)
def test_an_option_has_the_type_of_its_parameter(name, text, value):
    keywords = keywords_of(tuned, **{name: text}, accuracy="int8")
    assert keywords == {name: value} and type(keywords[name]) is type(value)


@pytest.mark.parametrize(
    ("function", "options", "message"),
    [
        (tuned, {"tile": "0.5"}, "option tile is '0.5', but must be a whole number"),
        (tuned, {"fast": "ture"}, "must be true or false"),
        (tuned, {"warps": "5"}, "must be 4 or 8"),
        (tuned, {"tiles": "1"}, "unknown option 'tiles'.*did you mean 'tile'"),
        (tuned, {"q": "1"}, "unknown option 'q'"),
        (tuned, {"is_causal": "true"}, "option is_causal would override the case"),
        (tuned, {"scale": "1"}, "option scale would override the case"),
        (tuned, {"convention": "thd"}, "must be bhsd or bshd or packed"),
        (lambda q, k, v: 0, {"convention": "packed"}, "needs the parameters cu_seqlens_q and"),
        (lambda q, k, v, tile: 0, {}, "its parameter tile; give it a default, or set the option"),
        (lambda q, k, v, cu_seqlens: 0, {}, "set the option convention=packed"),
    ],
)
def test_bad_options_are_named(function, options, message):
    with pytest.raises(errors.BadOption, match=message):
        keywords_of(function, **options)


def test_a_decorator_or_a_partial_may_supply_a_parameter():
    def inner(q, k, v, tile, causal): ...

    inner.sdpa_convention = "bshd"
    decorated = wraps(inner)(lambda *qkv, **keywords: inner(*qkv, tile=8, **keywords))
    for function in (decorated, partial(inner, tile=8)):
        assert keywords_of(function) == {"causal": False}


@pytest.mark.parametrize("library", ["flash_attn2", "flash_attn3", "flash_attn4"])
def test_every_release_of_flash_attention_takes_its_keywords(library):
    needs = PLAIN._replace(causal=Causal.BOTTOM_RIGHT, window=9, softcap=2.0, is_grouped=True)
    wanted = {"softmax_scale": 0.25, "causal": True, "window_size": (8, 0), "softcap": 2.0}
    for release in json.loads((STAND_INS / "signatures.json").read_text())[library].values():
        for name, convention in (("flash_attn_func", "bshd"), ("flash_attn_varlen_func", "packed")):
            function = eval(f"lambda {release[name]}: None")
            configured = ConfiguredFunction(name, function, {"convention": convention})
            assert configured.keywords(PLAIN).values == {"softmax_scale": 0.25}
            assert configured.keywords(needs).values == wanted
            offsets = configured.convention.offsets(0, 0, 1, 1)
            assert len(offsets) == (4 if convention == "packed" else 0)
            inspect.signature(function).bind(0, 0, 0, **wanted, **offsets)


def test_one_cu_seqlens_and_pytorchs_names():
    def function(q, k, v, cu_seqlens, is_causal=False, scale=None): ...

    causal = PLAIN._replace(causal=Causal.TOP_LEFT)
    assert keywords_of(function, causal, convention="packed") == {"is_causal": True, "scale": 0.25}
    with pytest.raises(errors.Unsupported, match="as many queries as keys"):
        keywords_of(function, causal._replace(is_square=False), convention="packed")


def tensors(seq_q=9, **settings):
    return [torch.randn(2, h, s, 8, **settings) for h, s in ((4, seq_q), (2, 9), (2, 9))]


@pytest.mark.parametrize(
    ("use", "options"),
    [
        ("plain.py:attention", {"accuracy": "bf16"}),
        ("flash_style.py:attention", {"tile": "4"}),
        ("flash_style.py:varlen_attention", {}),
    ],
)
def test_in_a_model_each_convention_is_pytorchs_function(use, options):
    attend = load_as_sdpa(f"{EXAMPLES}/{use}", options)
    for seq_q, is_causal, scale in ((9, True, None), (1, False, 0.5)):
        qkv = tensors(seq_q, requires_grad=True)
        out = attend(*qkv, None, 0.0, is_causal, scale, True)
        wanted = sdpa(*qkv, is_causal=is_causal, scale=scale, enable_gqa=True)
        torch.testing.assert_close(out, wanted)
        torch.testing.assert_close(
            *(torch.autograd.grad(x.square().sum(), qkv) for x in (out, wanted))
        )


def test_in_a_model_a_mask_is_given_as_in_a_case(tmp_path):
    (tmp_path / "echo.py").write_text("def f(q, k, v, **given): return given['attn_mask'], None")
    attend = load_as_sdpa(f"{tmp_path}/echo.py:f", {})
    mask = attend(
        *tensors(), torch.zeros(9, 1, dtype=torch.float16), is_causal=True, enable_gqa=True
    )
    assert torch.equal(mask, torch.full((1, 1, 9, 9), -torch.inf).triu(1))


@pytest.mark.parametrize(
    ("qkv", "keywords", "message"),
    [
        (tensors(), {"attn_mask": torch.zeros(9, 9)}, "has no mask"),
        (tensors(), {"dropout_p": 0.1}, "no parameter dropout_p"),
        (tensors(3), {"is_causal": True}, "at the bottom right only"),
        (tensors(), {"enable_gqa": False}, "broadcast"),
        (tensors(dtype=torch.float64), {}, "fp32, fp16 or bf16"),
        (tensors(0), {}, "none of them empty"),
    ],
)
def test_in_a_model_what_it_cannot_take_is_refused(qkv, keywords, message):
    attend = load_as_sdpa(f"{EXAMPLES}/flash_style.py:attention", {})
    with pytest.raises(NotImplementedError, match=message):
        attend(*qkv, **{"enable_gqa": True} | keywords)


def test_in_a_model_no_gradient_is_lost(tmp_path):
    (tmp_path / "cut.py").write_text("def f(q, k, v, **others): return q.detach()")
    with pytest.raises(NotImplementedError, match="not differentiable"):
        load_as_sdpa(f"{tmp_path}/cut.py:f", {})(*tensors(requires_grad=True), enable_gqa=True)


def test_files_side_by_side_keep_their_own_neighbours(tmp_path, monkeypatch):
    sources = {
        2: "import its_kernels\ndef f(q, k, v): return q * its_kernels.factor",
        3: "def f(q, k, v):\n import its_kernels\n return q * its_kernels.factor",
        4: "from its_kernels import factor\ndef f(q, k, v): return q * factor",
    }
    q, path = torch.ones(1, 1, 1, 1), list(sys.path)
    for factor, source in sources.items():
        (folder := tmp_path / str(factor)).mkdir()
        (folder / "mine.py").write_text(source)
        (folder / "its_kernels.py").write_text(f"factor = {factor}")

    def results():
        loaded = [load_as_sdpa(f"{tmp_path}/{factor}/mine.py:f", {}) for factor in sources]
        return [attend(q, q, q).item() for attend in loaded * 2]

    assert results() == [2, 3, 4] * 2
    assert "its_kernels" not in sys.modules and sys.path == path
    programs = type(sys)("its_kernels")
    programs.__file__ = str(Path(tmp_path, "its_kernels.py"))
    monkeypatch.setitem(sys.modules, "its_kernels", programs)
    assert results() == [2, 3, 4] * 2
    assert sys.modules["its_kernels"] is programs


SLOPED = PLAIN._replace(tensors=frozenset({Role.ALIBI_SLOPES}))
CHOSEN = PLAIN._replace(causal=Causal.BOTTOM_RIGHT, window=9, tensors=frozenset({Role.INDICES}))


@pytest.mark.parametrize(
    "needs", [SLOPED, CHOSEN, PLAIN._replace(sides=(2, 3)), PLAIN._replace(attention_chunk=4)]
)
def test_kwargs_stand_for_no_keyword_that_they_might_ignore(needs):
    def function(q, k, v, **keywords): ...

    assert keywords_of(function, needs) == {"attn_mask": Role.MASK}
    with pytest.raises(errors.Unsupported, match="has no parameter"):
        keywords_of(function, needs, convention="bshd")


def test_slopes_go_into_the_mask_where_the_diagonal_would_move():
    def function(q, k, v, attn_mask=None, is_causal=False, alibi_slopes=None): ...

    chunked = SLOPED._replace(causal=Causal.TOP_LEFT, attention_chunk=4)
    assert keywords_of(function, chunked).keys() == {"attn_mask", "alibi_slopes"}
    assert keywords_of(function, chunked._replace(is_square=False)).keys() == {"attn_mask"}


def test_indices_need_no_word_for_causality():
    assert keywords_of(lambda q, k, v, indices: 0, CHOSEN) == {"indices": Role.INDICES}


def test_a_parameter_that_only_shares_a_keywords_name_stays_the_functions_own():
    def function(q, k, v, attn_mask=None, prefix="out", window_size=0, attention_chunk=None): ...

    assert keywords_of(function, prefix="in") == {"prefix": "in"}
    assert keywords_of(function, PLAIN._replace(prefix=3)) == {"attn_mask": Role.MASK}
    assert keywords_of(function, PLAIN._replace(sides=(1, 1))) == {"attn_mask": Role.MASK}
