"""`capture` names what a mask or a call of flex_attention says, and `use` serves the model."""

import importlib
from itertools import product

import pytest
import torch
from python_side import module
from safetensors.torch import load_file
from test_attention import assert_near
from test_capture import capture, run_captured, sweeps_of
from test_use import QUICK, sb, use
from torch.nn.attention.flex_attention import BlockMask, create_block_mask, flex_attention
from torch.nn.functional import scaled_dot_product_attention as attend

pytestmark = pytest.mark.filterwarnings("ignore:flex_attention called without torch.compile")

NAMED = ("causal", "window", "window_left", "window_right", "attention_chunk", "prefix", "alibi")
SIZE = 24
ROW, KEY = torch.arange(SIZE)[:, None], torch.arange(SIZE)
CAUSAL = KEY <= ROW
# The paper's for six heads.
SLOPES = torch.tensor([1 / 4, 1 / 16, 1 / 64, 1 / 256, 1 / 2, 1 / 8])[:, None, None]
MASKS = {
    "sides": ((KEY >= ROW - 3) & (KEY <= ROW + 5), {"window_left": 3, "window_right": 5}),
    "only-left": (KEY >= ROW, {"window_left": 0}),
    "window": (CAUSAL & (KEY > ROW - 4), {"causal": "top_left", "window": 4}),
    "chunk": (KEY // 7 == ROW // 7, {"attention_chunk": 7}),
    "causal-chunk": (CAUSAL & (KEY // 7 == ROW // 7), {"causal": "top_left", "attention_chunk": 7}),
    "prefix": (CAUSAL | (KEY < 9), {"causal": "top_left", "prefix": 9}),
    "streaming": (
        CAUSAL & (KEY > ROW - 4) | (KEY < 2),
        {"causal": "top_left", "window": 4, "prefix": 2},
    ),
    "late-rows": (
        (CAUSAL & (KEY // 5 == ROW // 5))[3:],
        {"causal": "bottom_right", "attention_chunk": 5},
    ),
    "alibi": (-SLOPES * (ROW - KEY).abs(), {"alibi": True}),
    "alibi-by-key": (
        (SLOPES * KEY).where(CAUSAL, torch.finfo().min),
        {"causal": "top_left", "alibi": True},
    ),
}


def named(path):
    """Of each sweep: the axes that stand for a mask or a score_mod, and if a mask is stored."""
    return [
        {axis: sweep[axis] for axis in (*NAMED, "softcap") if axis in sweep}
        | ({"stored": True} if "inputs" in sweep["cases"][0] else {})
        for sweep in sweeps_of(path)
    ]


def qkv(rows=SIZE):
    return torch.randn(2, 6, rows, 8), *torch.randn(2, 2, 6, SIZE, 8)


def named_of(tmp_path, *masks):
    with capture(tmp_path / "masks.yaml"):
        for mask in masks:
            attend(*qkv(mask.size(-2)), mask)
    return named(tmp_path / "masks.yaml")


@pytest.mark.parametrize("name", MASKS)
def test_a_mask_is_named_only_if_every_pair_fits(tmp_path, name):
    mask, axes = MASKS[name]
    assert named_of(tmp_path, mask) == [axes]
    if mask.dtype == torch.bool:
        assert named_of(tmp_path, torch.where(mask, 0, -torch.inf)) == [axes]
    for row in (9, 16):
        batch = mask.expand(2, 6, -1, -1).clone()
        batch[1, 4, row, 8] = ~batch[1, 4, row, 8] if mask.dtype == torch.bool else 0.01
        assert named_of(tmp_path, batch) == [{"stored": True}]


def test_what_only_looks_like_a_rule_is_stored(tmp_path):
    no_keys = torch.where((KEY <= ROW - 3)[:, 3:] & (KEY > ROW - 8)[:, 3:], 0, torch.finfo().min)
    with capture(tmp_path / "rows.yaml"):  # its first rows are a mean of V, and not zeros
        attend(*(x[:, :, :n] for x, n in zip(qkv(), (24, 21, 21), strict=True)), no_keys)
    assert named(tmp_path / "rows.yaml") == [{"stored": True}]
    left_padding, other_slopes = (KEY >= 5)[None], -0.99 * SLOPES * (ROW - KEY).abs()
    for mask in (left_padding, other_slopes, SLOPES * KEY.expand(SIZE, -1), CAUSAL):
        assert named_of(tmp_path, mask) == [{"stored": True}]


def test_decode_takes_the_rule_of_the_prompt(tmp_path):
    mask, axes = MASKS["causal-chunk"]
    assert named_of(tmp_path, mask, mask[-1:]) == [axes, axes | {"causal": "bottom_right"}]


def test_flex_attention_however_it_is_called(bench, tmp_path):
    def windowed(b, h, q, k):
        return (k <= q) & (k > q - 4)

    def documents(b, h, q, k):
        return (q < 5 + b) == (k < 5 + b)

    def alibi(score, b, h, q, k):
        return score + SLOPES[h, 0, 0] * (k - q)

    def capped(score, b, h, q, k):
        return 30 * torch.tanh(score / 30)

    def blocks(function):
        return create_block_mask(function, 2, None, SIZE, SIZE, "cpu")

    tensors, window = qkv(), {"causal": "top_left", "window": 4}
    causal_documents = blocks(lambda b, h, q, k: documents(b, h, q, k) & (k <= q))
    with capture(tmp_path / "flex.yaml"):
        out = flex_attention(*tensors, alibi, blocks(windowed))
        with torch.no_grad():
            torch.compile(flex_attention)(*tensors, capped)
            flex_attention(*tensors, block_mask=blocks(documents))
            flex_attention(*tensors, alibi, causal_documents)
            flex_attention(*tensors, lambda score, b, h, q, k: score + (q - k) % 3)
    assert named(tmp_path / "flex.yaml") == [
        window | {"alibi": True},
        {"softcap": 30},
        {"stored": True},
        {"alibi": True, "stored": True},
        {"stored": True},
    ]
    bias = (SLOPES * (KEY - ROW)).where(windowed(0, 0, ROW, KEY), -torch.inf)
    torch.testing.assert_close(out, attend(*tensors, bias))
    stored = load_file(run_captured(bench, tmp_path / "flex.yaml")[2]["inputs"])
    assert list(stored) == ["mask"]
    assert stored["mask"].equal(documents(torch.arange(2).view(2, 1, 1, 1), 0, ROW, KEY))


def test_a_block_mask_without_a_mask_mod_hides_as_its_kernel_would(tmp_path):
    counts, columns = torch.ones(1, 1, 3), torch.tensor([[0, 1, 2], [1, 0, 2], [2, 0, 1]])
    blocks = BlockMask.from_kv_blocks(counts.int(), columns[None, None].int(), BLOCK_SIZE=8)
    tensors = qkv()
    with capture(tmp_path / "blocks.yaml"), torch.no_grad():
        out = torch.compile(flex_attention)(*tensors, block_mask=blocks)
    assert named(tmp_path / "blocks.yaml") == [{"attention_chunk": 8}]
    torch.testing.assert_close(out, attend(*tensors, KEY // 8 == ROW // 8))


@pytest.mark.parametrize(
    "score_mod",
    [
        lambda score, b, h, q, k: score.clamp(-50, 50),
        lambda score, b, h, q, k: torch.where(q == k, 2 * score, score),
        lambda score, b, h, q, k: 20 * torch.tanh((score + (q - k)) / 20),
        lambda score, b, h, q, k: torch.tanh(score / (h + 1)) * (h + 1),
    ],
)
def test_a_score_mod_that_no_case_says_is_reported(tmp_path, score_mod):
    with pytest.warns() as caught, capture(tmp_path / "none.yaml"), torch.no_grad():
        flex_attention(*qkv(), score_mod)
    named = f"its score_mod <lambda> ({__file__}, line {score_mod.__code__.co_firstlineno}) does"
    assert any(named in str(each.message) for each in caught)
    assert not (tmp_path / "none.yaml").exists()


SMALL = {"vocab_size": 99, "hidden_size": 64, "num_hidden_layers": 2, "num_attention_heads": 4}
DECODER = SMALL | {"intermediate_size": 32, "num_key_value_heads": 2, "head_dim": 16}
MODELS = {
    "ModernBertConfig": SMALL | {"intermediate_size": 32, "local_attention": 8, "pad_token_id": 0},
    "Llama4TextConfig": DECODER
    | {"attention_chunk_size": 8, "intermediate_size_mlp": 32, "num_local_experts": 2},
    "Gemma2Config": DECODER | {"sliding_window": 8},
    "FalconConfig": SMALL | {"alibi": True, "multi_query": False},
}


def model_of(name, implementation, **settings):
    transformers = importlib.import_module("transformers")
    torch.manual_seed(0)
    config = getattr(transformers, name)(**MODELS[name], **settings)
    return transformers.AutoModel.from_config(config, attn_implementation=implementation).eval()


@pytest.mark.parametrize(
    ("name", "implementation", "axes"),
    [
        ("ModernBertConfig", "sdpa", [{}, {"window_left": 4, "window_right": 4}]),
        ("Llama4TextConfig", "sdpa", [{"causal": "top_left", "attention_chunk": 8}]),
        (
            "Gemma2Config",
            "flex_attention",
            [{"causal": "top_left", "softcap": 50} | more for more in ({"window": 8}, {})],
        ),
        # It divides the paper's slopes by the root of the head's dim.
        ("FalconConfig", "sdpa", [{"stored": True}]),
    ],
)
def test_real_models(tmp_path, name, implementation, axes):
    model = model_of(name, implementation)
    with capture(tmp_path / "model.yaml"), torch.no_grad():
        model(torch.randint(1, 99, (1, 30)))
    assert named(tmp_path / "model.yaml") == axes


def test_use_serves_the_masks_that_were_named_and_no_others(tmp_path):
    model = model_of("ModernBertConfig", "sdpa")
    alibi = MASKS["alibi-by-key"][0]
    with capture(tmp_path / "model.yaml"), torch.no_grad():
        model(torch.randint(1, 99, (1, 30)))
        attend(*qkv(), alibi)
    run = sb.run(tmp_path / "model.yaml", backends=["flash"], out=tmp_path / "run", **QUICK)
    assert run.passed, run
    marks = [result["notes"].get("as_mask") for result in run.results]
    assert marks == [None, "window_left, window_right", "alibi"]

    tokens, tensors = torch.randint(1, 99, (1, 41)), qkv()
    with use(run) as used, torch.no_grad():
        got = model(tokens).last_hidden_state
    assert used.calls == {"flash": 2}
    torch.testing.assert_close(got, model(tokens).last_hidden_state)

    own, calls = (alibi, MASKS["alibi"][0], alibi * 0.5, None), []
    for mask, needs_gradient in product(own, (False, True)):
        with use(run) as used:
            out = attend(tensors[0].clone().requires_grad_(needs_gradient), *tensors[1:], mask)
        wide = (None if x is None else x.double() for x in (*tensors, mask))
        assert_near(out, attend(*wide), torch.float32)
        calls += used.calls
    assert calls == ["flash"] + ["torch.auto"] * 7


def test_a_case_whose_rules_were_not_given_as_a_mask_gets_no_call(tmp_path):
    run = sb.run(shape=[1, 2, 24, 8], window_left=3, backends=["flash"], out=tmp_path, **QUICK)
    with pytest.raises(module("program").InputError, match="no verified time"):
        use(run)
