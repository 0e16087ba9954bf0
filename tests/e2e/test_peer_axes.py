"""Windows, chunks, a prefix, ALiBi, top-k and a mask_mod on Python backends."""

import pytest
import torch
from python_side import Host, module, problem_of
from test_vendor_adapters import GPU_LIBRARIES, config_of, installed
from torch.nn.attention.flex_attention import create_block_mask

MASK_MOD = """
import torch
documents = torch.tensor([0] * 11 + [1] * 20 + [2] * 200)
def same(b, h, q, k):
    return documents[q] == documents[k]
"""
SWEEPS = """
defaults: {dtype: DTYPE, batch: 2, heads: 4, kv_heads: 2, head_dim: 64}
sweeps:
  - {name: sides, seq: 40, window_left: 5, window_right: 5}
  - {name: late-sides, seq_q: 9, seq_kv: 40, window_left: 0, window_right: 3}
  - {name: left, seq_q: 9, seq_kv: 40, window_left: 6}
  - {name: chunk, seq_q: 25, seq_kv: 40, causal: bottom_right, attention_chunk: 16}
  - {name: prefix, seq: 40, causal: true, window: 6, prefix: 11}
  - {name: alibi, seq_q: 9, seq_kv: 40, alibi: true}
  - {name: topk, seq: 40, causal: true, topk: 12, topk_block: 4}
  - {name: topk-decode, seq_q: 1, seq_kv: 101, causal: bottom_right, topk: 16, topk_block: 4}
  - {name: mask_mod, seq: 40, causal: true, mask: "mods.py:same"}
"""
AXES = {
    "sides": "window_left, window_right",
    "late-sides": "window_left, window_right",
    "left": "window_left",
    "chunk": "attention_chunk",
    "prefix": "window, prefix",
    "alibi": "alibi",
    "topk": "topk",
    "topk-decode": "topk",
    "mask_mod": "mask_mod",
}
WINDOWS = {"sides", "late-sides", "left"}
# For each backend: the sweeps that need no mask, and those that it refuses.
FRAMEWORKS = {
    "torch.math": ({"topk-decode"}, set()),
    "torch.flash": ({"topk-decode"}, set()),
    "onnxruntime": (WINDOWS, set()),
    "openvino": ({"topk-decode"}, set()),
    "jax": ({"sides", "topk-decode"}, set()),
}
LIBRARIES = {
    "flash_attn2": (WINDOWS | {"alibi", "topk-decode"}, {"chunk", "prefix", "topk", "mask_mod"}),
    "flash_attn3": (WINDOWS | {"chunk", "topk", "topk-decode"}, {"prefix", "alibi", "mask_mod"}),
    "flash_attn4": (WINDOWS | {"topk", "topk-decode"}, {"chunk", "prefix", "alibi", "mask_mod"}),
    "flashinfer": ({"left", "topk-decode"}, {"alibi"}),
    "ttnn": ({"sides"}, {"alibi"}),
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


def support(bench, tmp_path, backends, dtype, env=None):
    (tmp_path / "mods.py").write_text(MASK_MOD)
    config = backends + SWEEPS.replace("DTYPE", dtype)
    return bench("support", "--allow-code", "--threads", 1, config=config, env=env)


def assert_forms(outcome, wanted):
    assert len(outcome.results) == len(wanted) * len(AXES), outcome.stderr
    for result in outcome.results:
        (native, refused), sweep = wanted[result["backend"]], result["sweep"]
        assert result["status"] == ("unsupported" if sweep in refused else "ok"), result
        if sweep not in refused:
            masked = None if sweep in native else AXES[sweep]
            if result["backend"] == "flashinfer" and "sides" in sweep:
                masked = "window_right"
            assert result["notes"].get("as_mask") == masked, result


def test_each_framework_is_right_and_says_what_it_got_as_a_mask(bench, tmp_path):
    backends = f"backends: [{', '.join(FRAMEWORKS)}]"
    assert_forms(support(bench, tmp_path, backends, "fp32"), FRAMEWORKS)


def test_each_kernel_library_is_right_or_refuses(bench, tmp_path):
    backends = config_of(LIBRARIES, "")
    assert_forms(support(bench, tmp_path, backends, "bf16", installed(tmp_path)), LIBRARIES)


def test_a_function_gets_the_keywords_that_it_names_and_else_a_mask(bench, tmp_path):
    (tmp_path / "mine.py").write_text(FUNCTIONS)
    wanted = dict.fromkeys(("knowing", "flash_style"), (set(AXES), set()))
    wanted["masked"] = (set(), set())
    backends = ", ".join(f"{{name: {name}, use: './mine.py:{name}'}}" for name in wanted)
    assert_forms(support(bench, tmp_path, f"backends: [{backends}]", "bf16"), wanted)


def test_flex_compiles_the_rules_and_the_users_own_mask_mod(bench, tmp_path):
    """One case has them all, since each case takes a compilation."""
    (tmp_path / "mods.py").write_text(MASK_MOD)
    config = """
sweeps:
  - {dtype: fp32, batch: 2, heads: 2, head_dim: 32, seq_q: 150, seq_kv: 200, window_left: 70,
     window_right: 9, attention_chunk: 96, prefix: 3, topk: 48, topk_block: 8, alibi: true,
     mask: "mods.py:same"}
"""
    (result,) = bench("support", "--allow-code", "--backend", "torch.flex", config=config).results
    assert (result["status"], result["notes"]["as_mask"]) == ("ok", "topk"), result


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
  - {name: torch-gathered, use: torch.flash, options: {form: gathered}}
  - {name: torch-folded, use: torch.flash, options: {form: folded}}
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
    assert outcome.faults() == [] and len(outcome.results) == 15
    assert {(r["backend"], r["sweep"]) for r in outcome.results} - taken == {
        ("onnx-folded", "alibi"),
        *((name, "pages") for name in ("onnx-gathered", "onnx-folded", "openvino-gathered")),
    }


def test_sparse_latent_decode_reaches_the_latent_kernels(bench, tmp_path):
    sweeps = """
defaults: {dtype: bf16, heads: 2, kv_heads: 1, head_dim: 576, head_dim_v: 512, topk: 128}
sweeps: [{seq_q: 2, seq_kv: 200, causal: bottom_right, page_size: [none, 64]}]
"""
    config = config_of(GPU_LIBRARIES[1:], sweeps)
    outcome = bench("support", "--threads", 1, config=config, env=installed(tmp_path))
    assert [result["status"] for result in outcome.results] == ["ok"] * 6, outcome.results
    assert "gather_kv_indices" in outcome.of("flash_attn4")[0]["notes"]["form"]


def test_a_bias_is_never_rounded_and_a_mask_never_outgrows_memory(bench):
    config = """
defaults: {dtype: fp16, heads: 12, head_dim: 8, causal: true, alibi: true}
sweeps: [{seq: 300}]
"""
    outcome = bench("support", "--backend", "torch.flash,onnxruntime", config=config)
    assert [result["status"] for result in outcome.results] == ["ok", "unsupported"]
    assert "too coarse for ALiBi" in outcome.results[1]["reason"]
    q = torch.zeros(1, 1, 1, 8).expand(1, 1, 1 << 22, 8)
    problem = problem_of(q, q, q, attention_chunk=64)
    operands = module("backends.pytorch.operands").Operands(problem, Host(), q.device, False)
    with pytest.raises(MemoryError, match="its equivalent mask needs 81920.00 GiB"):
        operands.merged_mask()
