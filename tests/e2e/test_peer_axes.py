"""Windows, chunks, a prefix, ALiBi, top-k and a mask_mod on Python backends."""

import pytest
import torch
from axis_sweeps import AXES, AXIS_SWEEPS, MASK_MOD, WINDOWS, assert_forms
from python_side import Host, module, problem_of
from torch.nn.attention.flex_attention import and_masks, create_block_mask

# For each backend, the sweeps that need no mask.
FRAMEWORKS = {
    "torch.flash": {"topk-decode"},
    "onnxruntime": WINDOWS,
    "openvino": {"topk-decode"},
    "jax": {"sides", "topk-decode"},
}
FUNCTIONS = """
import torch
from torch.nn.functional import scaled_dot_product_attention as attend

def masked(q, k, v, **keywords):
    assert keywords.keys() <= {"attn_mask", "is_causal", "enable_gqa", "scale"}
    return attend(q, k, v, **keywords)

def knowing(
    q, k, v, is_causal=False, bottom_right=False, enable_gqa=False, window_size=(-1, -1),
    attention_chunk=0, prefix=0, alibi_slopes=None, indices=None, mask_mod=None,
):
    rows, keys = torch.arange(q.size(2))[:, None], torch.arange(k.size(2))
    diagonal = rows if is_causal and not bottom_right else rows + k.size(2) - q.size(2)
    left, right = (k.size(2) if side < 0 else side for side in window_size)
    seen = (keys >= diagonal - left) & (keys <= diagonal + (0 if is_causal else right))
    if attention_chunk:
        seen &= keys // attention_chunk == diagonal // attention_chunk
    seen |= keys < prefix
    if indices is not None:
        seen = (indices[:, None, :, :, None] == keys).any(3)
    if mask_mod:
        seen = seen & mask_mod(0, 0, rows, keys)
    bias = 0.0 if alibi_slopes is None else -alibi_slopes[:, None, None] * (diagonal - keys).abs()
    return attend(q, k, v, torch.where(seen, bias, -torch.inf), enable_gqa=enable_gqa)

def flash_style(
    q, k, v, causal=False, window_size=(-1, -1), attention_chunk=0, prefix=0, alibi_slopes=None,
    indices=None, mask_mod=None,
):
    variants = window_size, attention_chunk, prefix, alibi_slopes, indices, mask_mod
    qkv = (x.transpose(1, 2) for x in (q, k, v))
    return knowing(*qkv, causal, True, True, *variants).transpose(1, 2)
flash_style.sdpa_convention = "bshd"
"""
OWN = {"knowing": set(AXES), "flash_style": set(AXES), "masked": set()}


def test_each_framework_and_function_is_right_and_says_what_it_got_as_a_mask(bench, tmp_path):
    (tmp_path / "mods.py").write_text(MASK_MOD)
    (tmp_path / "mine.py").write_text(FUNCTIONS)
    backends = [*FRAMEWORKS, *(f"{{name: {name}, use: './mine.py:{name}'}}" for name in OWN)]
    config = f"""
backends: [{", ".join(backends)}]
defaults: {{dtype: fp32, heads: 4, kv_heads: 2, head_dim: 16}}
sweeps:{AXIS_SWEEPS}"""
    outcome = bench("support", "--allow-code", "--threads", 1, config=config)
    for backend, native in (FRAMEWORKS | OWN).items():
        assert_forms(outcome, backend, native, refused=set())


def test_flex_compiles_the_rules_and_a_mask_mod_that_is_given_as_a_function(tmp_path):
    """One case has them all, since each case takes a compilation."""
    documents = torch.arange(200) // 70
    rules = {"window_left": 70, "window_right": 9, "attention_chunk": 96, "prefix": 3}
    module("testing").assert_correct(
        "torch.flex", dtype="fp32", batch=2, heads=2, head_dim=32, seq_q=150, seq_kv=200,
        topk=48, topk_block=8, alibi=True, mask=lambda b, h, q, k: documents[q] == documents[k],
        device="cpu", out=tmp_path, **rules,
    )  # fmt: skip
    assert module("api").load(tmp_path).results[0]["notes"]["as_mask"] == "topk"


@pytest.mark.parametrize(("rows", "keys"), [(1, 300), (128, 256), (300, 700)])
@pytest.mark.parametrize(
    "rules", [{"window_left": 290, "window_right": 0}, {"attention_chunk": 256, "prefix": 130}]
)
def test_our_block_mask_is_pytorchs(monkeypatch, rows, keys, rules):
    monkeypatch.setattr(module("backends.pytorch.mask_mods"), "_PAIRS_AT_ONCE", 1)
    q, k = torch.zeros(1, 1, rows, 8), torch.zeros(1, 1, keys, 8)
    problem = problem_of(q, k, k, **rules)
    operands = module("backends.pytorch.operands").Operands(problem, Host(), q.device, False)
    ours = module("backends.pytorch.flex_masks").block_mask(operands, None, None)
    theirs = create_block_mask(ours.mask_mod, 1, 1, rows, keys, "cpu")
    for got, wanted in zip(ours.as_tuple(), theirs.as_tuple(), strict=True):
        assert got.equal(wanted) if isinstance(got, torch.Tensor) else got == wanted


def test_gathered_and_folded_decode(bench):
    config = """
backends:
  - {name: torch-gathered, use: torch.math, options: {form: gathered}}
  - {name: onnx-gathered, use: onnxruntime, options: {form: gathered}}
  - {name: onnx-folded, use: onnxruntime, options: {form: folded}}
  - {name: openvino-gathered, use: openvino, options: {form: gathered}}
defaults: {dtype: fp32, heads: 4, kv_heads: 2, head_dim: 16, causal: bottom_right, topk: 12}
sweeps:
  - {name: all, lengths: "1x70,1x9", topk_block: 4}
  - {name: alibi, batch: 2, seq_q: 1, seq_kv: 70, alibi: true}
  - {name: pages, batch: 2, seq_q: 3, seq_kv: 70, page_size: 16, mask: additive}
"""
    outcome = bench("support", "--threads", 1, config=config)
    taken = {(r["backend"], r["sweep"]) for r in outcome.results if r["status"] == "ok"}
    assert outcome.faults() == [] and len(outcome.results) == 12
    assert {(r["backend"], r["sweep"]) for r in outcome.results} - taken == {
        ("onnx-folded", "alibi"),
        *((name, "pages") for name in ("onnx-gathered", "onnx-folded", "openvino-gathered")),
    }


def test_a_library_that_would_round_alibis_bias_is_refused(bench):
    flags = ("--shape", "1,12,300,8", "--dtype", "fp16", "--alibi", "--backend", "onnxruntime")
    (result,) = bench("support", *flags).results
    assert result["status"] == "unsupported" and "too coarse for ALiBi" in result["reason"]


def test_a_mask_mods_tensors_follow_it_to_the_device():
    inside, names = torch.arange(4), {"outside": torch.arange(4)}
    named = eval("lambda b, h, q, k: outside[q] > k", names)
    function = and_masks(named, lambda b, h, q, k: inside[q] == inside[k])
    moved = module("backends.pytorch.mask_mods")._moved(function, torch.device("meta"), set())
    assert moved is function and inside.is_meta and names["outside"].is_meta


def test_a_mask_that_would_outgrow_memory_is_not_begun():
    q = torch.zeros(1, 1, 1, 8).expand(1, 1, 1 << 22, 8)
    problem = problem_of(q, q, q, attention_chunk=64)
    operands = module("backends.pytorch.operands").Operands(problem, Host(), q.device, False)
    with pytest.raises(MemoryError, match="its equivalent mask needs 81920.00 GiB"):
        operands.merged_mask()
