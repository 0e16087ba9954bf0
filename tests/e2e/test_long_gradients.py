"""A backward pass too long for a whole reference: faults are caught, and rounding passes."""

import json
from pathlib import Path

import numpy as np
import pytest
from conftest import execute
from safetensors.numpy import save_file

FUNCTION = Path(__file__).parent / "functions/lost_pairs.py"
# Causality hides most of these keys, so a call is cheap. The sample is still as thin as that of a
# model at 128k: a few dozen rows, in the first and the last of three groups.
ROWS = {"heads": 6, "kv_heads": 3, "seq_q": 700, "seq_kv": 80_000, "head_dim": 16, "causal": True}
KEYS = {"heads": 2, "kv_heads": 1, "seq_q": 130, "seq_kv": 40_100, "head_dim": 16}
SHAPES = {
    "rows": ROWS,
    "keys": KEYS,
    "fp16": {**KEYS, "dtype": "fp16"},
    "fp32": {**ROWS, "dtype": "fp32"},
    "dropout": {**ROWS, "dropout": 0.25},
    "outlier": {**KEYS, "values": "outlier", "dtype": "fp32"},
}
SPARSE = "with dout zero outside"
SCREEN = "checked rows fail, in head"
# With the check that finds each.
FAULTS = [
    *(("rows", f"{name}:tail_rows", SPARSE) for name in ("dq", "dk", "dv")),
    *(("rows", f"{name}:late_rows_of_one_head", SCREEN) for name in ("dq", "dk", "dv")),
    *(("rows", f"{name}:stray", "wanted 0") for name in ("dq", "dk")),
    *(("keys", f"{name}:tail_keys", SPARSE) for name in ("dq", "dk", "dv")),
    ("rows", "dk:one_head", SCREEN),
    ("rows", "dv:scaled", SPARSE),
    ("keys", "dq:last_key", "keys planted"),
    ("keys", "dk:late_keys", SPARSE),
    ("keys", "dv:one_middle_key", SPARSE),
    ("dropout", "dk:tail_rows", SPARSE),
    ("rows", "dv:nan", "is not finite"),
]
PLANTS = [*((shape, "none") for shape in SHAPES), *(fault[:2] for fault in FAULTS)]


@pytest.fixture(scope="module")
def verdicts(tmp_path_factory):
    folder = tmp_path_factory.mktemp("long")
    sweeps = [
        {"name": str(number), "pass": "train", **SHAPES[shape], "scale": 0.2 + number / 10_000}
        for number, (shape, _) in enumerate(PLANTS)
    ]
    config = {"measure": {"budget": "100s"}, "expect": [{"status": "wrong"}], "sweeps": sweeps}
    (folder / "config.yaml").write_text(json.dumps(config))
    outcome = execute(
        *("support", folder / "config.yaml", "--device", "cpu", "--threads", 1),
        *("--backend", f"planted={FUNCTION}:attention"),
        folder=folder,
        env={"SDPA_FAULTS": " ".join(fault for _, fault in PLANTS)},
    )
    return {PLANTS[int(result["sweep"])]: result for result in outcome.results}


@pytest.mark.parametrize("shape", SHAPES)
def test_rounding_passes(verdicts, shape):
    result = verdicts[shape, "none"]
    assert result["status"] == "ok", result["reason"]
    assert result["notes"]["gradients"].endswith("and by sums over all")


@pytest.mark.parametrize(("shape", "fault", "check"), FAULTS)
def test_a_fault_is_wrong(verdicts, shape, fault, check):
    result = verdicts[shape, fault]
    assert result["status"] == "wrong", result["reason"]
    assert check in result["reason"]


def test_few_queries_and_all_keys_of_their_groups_are_judged(verdicts):
    errors = verdicts["rows", "none"]["gradient_errors"]
    assert errors["dq"]["rows"] < 100
    assert errors["dk"]["rows"] == errors["dv"]["rows"] == 2 * ROWS["seq_kv"]


def test_the_sums_hold_under_every_feature(bench):
    case = {"pass": "backward", "heads": 4, "kv_heads": 1, "seq": 1500, "head_dim": 32}
    features = [
        {"causal": True, "window": 1450, "sinks": True, "softcap": 5, "layout": "strided"},
        {"mask": "additive", "mask_pattern": "empty_rows", "dtype": "fp32", "head_dim_v": 24},
        {"lengths": [[1500, 1500], [1, 1], [0, 9], [40, 3]], "causal": "bottom_right"},
        {"mask": "additive", "mask_pattern": "lowest_row"},
    ]
    config = {"measure": {"budget": "100s"}, "defaults": case, "sweeps": [{"cases": features}]}
    outcome = bench("support", "--backend", "flash", config=json.dumps(config))
    assert outcome.faults() == []
    notes = [result["notes"]["gradients"] for result in outcome.results]
    assert [note.endswith("and by sums over all") for note in notes] == [True, True, True, False]


def test_a_nan_among_long_inputs_is_refused_and_not_blamed_on_the_backend(bench, tmp_path):
    tensors = {name: np.ones((1, 1, 4000, 8), np.float32) for name in "qkv"}
    tensors["q"][0, 0, 1234, 0] = np.nan
    save_file(tensors, tmp_path / "call.safetensors")
    flags = ("--inputs", tmp_path / "call.safetensors", "--pass", "backward", "--backend", "flash")
    (result,) = bench("support", *flags, "--set", "budget=100s").results
    assert result["status"] == "unsupported"
    assert "only on finite inputs" in result["reason"]
