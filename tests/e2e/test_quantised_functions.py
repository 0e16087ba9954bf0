"""Quantised cases on users' functions and on PyTorch's backends."""

from pathlib import Path

import pytest
import torch
from conftest import execute
from python_side import module

FORMS = Path(__file__).parent / "functions/quantised_forms.py"
FUNCTIONS = ("plain", "scaled", "only_k", "paged", "bshd", "packed", "descaled")
RAGGED = "lengths: [[3, 40], [2, 21]], unused_slots: nan"
# Each kind of scale, in each form of a cache.
SWEEPS = {
    "dense": "seq_q: 3, seq_kv: 40, layout: mixed",
    "ragged": f"{RAGGED}, layout: bshd",
    "paged": f"{RAGGED}, page_size: 16",
    "topk": "seq_q: 2, seq_kv: 40, topk: 6, page_size: 16",
}
FORMATS = (
    "kv_dtype: int8",
    "kv_dtype: int4, kv_scale: block32, dtype: fp32",
    "kv_dtype: fp8_e4m3, kv_scale: head, dtype: fp16",
    "kv_dtype: fp8_e5m2",
    "dtype: fp8_e4m3",
)
TAKES = {"paged": {"paged"}, "bshd": {"dense"}, "descaled": {"dense"}}
TAKES["packed"] = {"dense", "ragged"}


@pytest.fixture(scope="module")
def outcome(tmp_path_factory):
    folder = tmp_path_factory.mktemp("quantised")
    sweeps = "".join(
        f"\n  - {{name: {name}-{place}, {axes}, {stored}}}"
        for name, axes in SWEEPS.items()
        for place, stored in enumerate(FORMATS)
    )
    backends = "".join(f"\n  - {{name: {name}, use: '{FORMS}:{name}'}}" for name in FUNCTIONS)
    (folder / "config.yaml").write_text(f"""
backends:{backends}
  - torch.flash
  - {{name: folded, use: torch.flash, options: {{form: folded}}}}
defaults: {{batch: 2, heads: 4, kv_heads: 2, head_dim: 64}}
sweeps:{sweeps}""")
    flags = ("--allow-code", "--device", "cpu", "--threads", 1)
    return execute("support", folder / "config.yaml", *flags, folder=folder / "out")


@pytest.mark.parametrize("backend", [*FUNCTIONS, "torch.flash"])
def test_each_is_right_on_all_that_its_keywords_can_say(outcome, backend):
    statuses = {(r["sweep"].split("-")[0], r["status"]) for r in outcome.of(backend)}
    taken = TAKES.get(backend, SWEEPS)
    assert {pair for pair in statuses if pair[0] in taken} == {(name, "ok") for name in taken}
