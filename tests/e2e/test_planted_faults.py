"""The verifier catches planted faults, and passes the same function without them."""

import json
import re
from pathlib import Path
from typing import NamedTuple

import pytest
import yaml
from conftest import ROOT, counted, execute

PLANTED = Path(__file__).parent / "functions/planted.py"
ALL = ("bf16", "fp16", "fp32")


class Group(NamedTuple):
    axes: dict
    faults: str
    dtypes: tuple = ALL


SMALL = {"batch": 2, "heads": 4, "seq": 96, "head_dim": 64}
LONG = {"heads": 2, "seq_q": 4, "seq_kv": 32768, "head_dim": 32}
LONG_CAUSAL = {**LONG, "causal": "bottom_right"}
TRAIN = {**SMALL, "pass": "train"}
PAGED = {"heads": 2, "head_dim": 64, "page_size": 16, "causal": "bottom_right"}
GRADIENT_FAULTS = " ".join(
    f"{gradient}_{fault}"
    for gradient in ("dq", "dk", "dv")
    for fault in ("scaled", "zero", "last_row_lost", "one_row_lost", "nan")
)
GROUPS = {
    "plain": Group(
        SMALL,
        "one_key_lost one_bad_row one_bad_element one_nan one_infinity input_changed "
        "answer_cached output_scaled wrong_shape empty_output wrong_dtype zeros scale_missing "
        "lse_in_base_two",
    ),
    "precision": Group(SMALL, "tf32_scores tf32_values bf16_weights", ("fp32",)),
    "fp8": Group(SMALL, "fp8_values"),
    "long": Group(LONG, "first_key_lost last_key_lost"),
    "long-precision": Group(LONG, "tf32_scores tf32_values", ("fp32",)),
    "long-causal": Group(LONG_CAUSAL, "diagonal_lost future_key_seen other_alignment"),
    "long-window": Group({**LONG_CAUSAL, "window": 16384}, "window_too_wide window_too_narrow"),
    "top-left": Group({**SMALL, "seq_kv": 128, "causal": True}, "other_alignment future_key_seen"),
    "gqa": Group({**SMALL, "kv_heads": 2}, "gqa_tiled"),
    "bool": Group({**SMALL, "mask": "bool"}, "mask_ignored mask_transposed stale_mask"),
    "padding": Group({**SMALL, "batch": 4, "seq": 256, "mask": "padding"}, "stale_mask"),
    "additive": Group({**SMALL, "mask": "additive"}, "mask_ignored mask_transposed"),
    "empty-rows": Group(
        {**SMALL, "mask": "bool", "mask_pattern": "empty_rows"},
        "empty_row_is_mean empty_row_is_nan",
    ),
    "outlier": Group({**SMALL, "values": "outlier"}, "maximum_not_subtracted"),
    "softcap": Group({**SMALL, "softcap": 30}, "softcap_missing"),
    "sinks": Group({**SMALL, "sinks": True}, "sinks_ignored stale_sinks"),
    "dropout": Group(
        {**SMALL, "dropout": 0.1},
        "dropout_missing dropout_unscaled dropout_halved dropout_in_sixteenths "
        "dropout_renormalised dropout_same_by_batch dropout_same_by_head dropout_same_by_row "
        "dropout_down_to_sixteenths scale_missing",
    ),
    "tiny-dropout": Group(
        {"heads": 1, "seq": 8, "head_dim": 8, "dropout": 0.1}, "dropout_in_sixteenths", ("fp16",)
    ),
    "ragged": Group(
        {"heads": 2, "head_dim": 64, "lengths": "1x4000,5x3000,2x9"},
        "lengths_ignored last_key_lost one_key_past_length stale_lengths",
    ),
    "long-ragged": Group(
        {"heads": 2, "head_dim": 32, "lengths": "1x32768,1x30000"},
        "lengths_ignored one_key_past_length",
    ),
    "paged": Group(
        {**PAGED, "batch": 2, "seq_q": 1, "seq_kv": 1000},
        "pages_in_order pages_of_first_entry last_page_repeats one_value_page_wrong "
        "one_key_page_wrong page_starts_repeat stale_page_table",
    ),
    "train": Group(TRAIN, f"{GRADIENT_FAULTS} row_sum_gradient_missing"),
    "backward": Group({**SMALL, "pass": "backward", "causal": True}, GRADIENT_FAULTS),
    "train-precision": Group(TRAIN, "dq_tf32 dk_tf32 dv_tf32", ("fp32",)),
    "train-gqa": Group({**TRAIN, "kv_heads": 2}, "gqa_gradient_of_one_head"),
    "train-softcap": Group({**TRAIN, "softcap": 5}, "softcap_slope_missing"),
    "train-dropout": Group(
        {**TRAIN, "dropout": 0.1},
        "dropout_redrawn_in_backward dk_scaled own_generator own_generator_gradients_doubled",
    ),
    "no-queries": Group(
        {"heads": 2, "head_dim": 32, "lengths": "0x40,33x20", "pass": "backward"},
        "nan_without_queries stray_without_queries",
    ),
}
SOUND = ("none", "own_generator")
PLANTS = [(name, fault) for name, g in GROUPS.items() for fault in ("none", *g.faults.split())]


@pytest.fixture(scope="module")
def verdicts(tmp_path_factory):
    """The results of each group and fault, by dtype."""
    folder = tmp_path_factory.mktemp("planted")
    sweeps = []
    for number, (name, fault) in enumerate(PLANTS):
        axes = {**GROUPS[name].axes, "dtype": GROUPS[name].dtypes, "scale": 0.2 + number / 10_000}
        if "seq" in axes and "seq_kv" in axes:
            axes["seq_q"] = axes.pop("seq")
        sweeps.append({"name": f"{name} {fault}", **axes})
    config = {"expect": [{"status": "wrong"}], "sweeps": sweeps}
    (folder / "config.yaml").write_text(json.dumps(config))
    outcome = execute(
        *("support", folder / "config.yaml", "--device", "cpu", "--threads", 1),
        *("--backend", f"planted={PLANTED}:attention"),
        folder=folder,
        env={"SDPA_FAULTS": " ".join(fault for _, fault in PLANTS)},
    )
    assert outcome.status == 0, outcome.stderr
    verdicts = {plant: {} for plant in PLANTS}
    for result in outcome.results:
        verdicts[tuple(result["sweep"].split())][result["case"]["dtype"]] = result
    return verdicts


@pytest.mark.parametrize(("group", "fault"), PLANTS)
def test_a_fault_is_wrong_and_none_is_ok(verdicts, group, fault):
    results = verdicts[group, fault]
    statuses = {dtype: result["status"] for dtype, result in results.items()}
    wanted = dict.fromkeys(GROUPS[group].dtypes, "ok" if fault in SOUND else "wrong")
    assert statuses == wanted, [result["reason"] for result in results.values()]


@pytest.mark.parametrize(
    ("fault", "rate", "cause"),
    [
        ("dropout_in_sixteenths", 0.125, "a multiple of 1/16, here 2/16 = 0.125"),
        ("dropout_down_to_sixteenths", 0.0625, "a multiple of 1/16, here 1/16 = 0.0625"),
        ("dropout_halved", 0.05, None),
    ],
)
def test_a_wrong_rate_is_named(verdicts, fault, rate, cause):
    for result in verdicts["dropout", fault].values():
        reason = result["reason"]
        found = re.search(r"drops at a rate of ([\d.]+) .* not the 0.1 that was asked for", reason)
        assert float(found[1]) == pytest.approx(rate, abs=0.005)
        assert cause in reason if cause else "likely cause" not in reason


def test_a_rounded_rate_shows_in_its_scale_where_the_weights_are_few(verdicts):
    reason = verdicts["tiny-dropout", "dropout_in_sixteenths"]["fp16"]["reason"]
    assert "scales what it keeps by 1.14" in reason
    assert "a multiple of 1/16, here 2/16 = 0.125" in reason


def test_a_rate_in_sixteenths_passes_on_a_kernel_that_rounds_to_them(bench):
    flags = ("--shape", "1,8,256,64", "--dropout", 0.125, "--scale", 0.2, "--pass", "forward,train")
    backend = ("--backend", f"planted={PLANTED}:attention")
    outcome = bench("support", *flags, *backend, env={"SDPA_FAULTS": "dropout_in_sixteenths"})
    assert [result["status"] for result in outcome.results] == ["ok", "ok"]


@pytest.mark.parametrize("config", sorted(ROOT.glob("configs/*.yaml")), ids=lambda path: path.stem)
def test_a_shipped_config_that_can_reach_cudnn_drops_in_sixteenths(config):
    backends = yaml.safe_load(config.read_text()).get("backends", ["cudnn"])
    reaches = any(name in backends for name in ("cudnn", "torch.cudnn", "torch.auto"))
    rates = {entry["case"]["dropout"] for entry in counted(config.stem)}
    assert not reaches or all(rate * 16 % 1 == 0 for rate in rates), rates
