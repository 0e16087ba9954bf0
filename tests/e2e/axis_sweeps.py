"""A case for each axis that a Python backend may get as its equivalent mask."""

MASK_MOD = """
import torch
documents = torch.tensor([0] * 11 + [1] * 20 + [2] * 200)
def same(b, h, q, k):
    return documents[q] == documents[k]
"""
# Entries of `sweeps`, for a config whose defaults give the dtype, heads and dims.
AXIS_SWEEPS = """
  - {name: sides, batch: 2, seq: 40, causal: false, window_left: 5, window_right: 5}
  - {name: late-sides, batch: 2, seq_q: 9, seq_kv: 40, causal: false,
     window_left: 0, window_right: 3}
  - {name: left, batch: 2, seq_q: 9, seq_kv: 40, causal: false, window_left: 6}
  - {name: chunk, batch: 2, seq_q: 25, seq_kv: 40, causal: bottom_right, attention_chunk: 16}
  - {name: prefix, batch: 2, seq: 40, causal: true, window: 6, prefix: 11}
  - {name: alibi, batch: 2, seq_q: 9, seq_kv: 40, causal: false, alibi: true}
  - {name: topk, batch: 2, seq: 40, causal: true, topk: 12, topk_block: 4}
  - {name: topk-decode, batch: 2, seq_q: 1, seq_kv: 101, causal: bottom_right,
     topk: 16, topk_block: 4}
  - {name: mask_mod, batch: 2, seq: 40, causal: true, mask: "mods.py:same"}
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


def assert_forms(outcome, backend, native, refused):
    results = {result["sweep"]: result for result in outcome.of(backend)}
    for sweep, axes in AXES.items():
        result = results[sweep]
        assert result["status"] == ("unsupported" if sweep in refused else "ok"), result
        if sweep not in refused:
            axes = "window_right" if backend == "flashinfer" and "sides" in sweep else axes
            assert result["notes"].get("as_mask") == (None if sweep in native else axes), result
