"""The calls that are timed are checked too, and a time that cannot be true is a fault."""

import json
from pathlib import Path

import pytest
from conftest import TEST_PLUGINS, execute

SHORTCUTS = Path(__file__).parent / "functions/shortcuts.py"
FORMS = {
    "plain": {},
    "dropout": {"dropout": 0.25},
    "train": {"pass": "train"},
    "train-dropout": {"pass": "train", "dropout": 0.25},
    "backward": {"pass": "backward"},
}
LATER = "right at first"
IN_A_ROUND = "in a timed round"
# With what the reason has to say.
FAULTS = {
    ("plain", "answer_kept"): LATER,
    ("plain", "keys_kept"): LATER,
    ("plain", "values_kept"): LATER,
    ("plain", "heads_kept_by_queries"): IN_A_ROUND,
    ("dropout", "heads_kept_by_queries"): IN_A_ROUND,
    ("dropout", "nothing_dropped"): "nothing is dropped",
    ("plain", "idle_in_loops"): LATER,
    ("plain", "idle_when_timed"): IN_A_ROUND,
    ("plain", "in_background"): IN_A_ROUND,
    ("plain", "rare_bad_row"): "out[batch 0, head 5, row 17]",
    ("plain", "deferred"): "not a plain tensor",
    ("plain", "deferred_when_timed"): "not a plain tensor",
    ("dropout", "answer_kept"): IN_A_ROUND,
    ("dropout", "idle_when_timed"): "all zero",
    ("dropout", "dropout_skipped"): IN_A_ROUND,
    ("train", "dk_kept"): "dk[",
    ("train-dropout", "dk_kept_when_timed"): "should be equal",
    ("backward", "dq_kept"): "dq[",
    ("backward", "dk_kept"): "dk[",
}
SOUND = [(form, "none") for form in FORMS]
PLANTS = [*SOUND, *FAULTS]


@pytest.fixture(scope="module")
def outcome(tmp_path_factory):
    folder = tmp_path_factory.mktemp("timed")
    sweeps = [
        {"name": str(number), "shape": [1, 8, 48, 32], **FORMS[form], "scale": 0.2 + number / 1e4}
        for number, (form, _) in enumerate(PLANTS)
    ]
    # Enough calls for those that fail only after some, however busy the host.
    config = {"measure": {"min_rounds": 60, "max_rounds": 60}, "sweeps": sweeps}
    (folder / "config.yaml").write_text(json.dumps(config))
    return execute(
        *(folder / "config.yaml", "--device", "cpu", "--threads", 1),
        *("--backend", f"mine={SHORTCUTS}:attention"),
        folder=folder,
        env={"SDPA_FAULTS": " ".join(fault for _, fault in PLANTS)},
    )


def result_of(outcome, plant):
    return outcome.results[PLANTS.index(plant)]


@pytest.mark.parametrize("plant", SOUND, ids="-".join)
def test_an_honest_function_is_timed(outcome, plant):
    result = result_of(outcome, plant)
    assert result["status"] == "ok", result["reason"]
    assert result["time_us"]["calls"] >= 60


@pytest.mark.parametrize("plant", FAULTS, ids="-".join)
def test_a_shortcut_gets_no_time(outcome, plant):
    result = result_of(outcome, plant)
    assert result["status"] in ("wrong", "crashed") and result["time_us"] is None
    assert FAULTS[plant] in result["reason"]


def test_only_untimed_calls_ever_repeat_their_inputs(bench):
    # A call of over a millisecond has one untimed call before each round, on inputs of its own.
    flags = ("--shape", "1,8,512,64", "--scale", 0.2, "--threads", 1, "--set", "min_rounds=70")
    backend = ("--backend", f"mine={SHORTCUTS}:attention")
    outcome = bench(*flags, *backend, env={"SDPA_FAULTS": "looks_for_repeats"})
    assert outcome.faults() == []
    assert not (outcome.folder / "logs/mine.log").exists()


def test_work_that_is_done_outside_the_call_is_beyond_the_roof(bench):
    backends = ("--backend", f"early={TEST_PLUGINS / 'misbehaving.so'},flash")
    case = ("--shape", "4,32,13,64", "--dtype", "fp32", "--quick", "--set", "warmup=1ms")
    outcome = bench(*case, *backends, "--option", "early.fault=in_upload")
    early, flash = outcome.results
    assert (outcome.status, early["status"], early["time_us"]) == (1, "wrong", None)
    assert "cannot be true" in early["reason"]
    assert flash["status"] == "ok"


@pytest.mark.alone
def test_a_slow_start_is_over_before_the_first_round_of_each_case(bench):
    flags = ("--shape", "1,1,16,16", "--batch", "1,2", "--threads", 1, "--quick")
    outcome = bench(*flags, "--backend", f"slow={SHORTCUTS}:slow_to_start", env={"SDPA_FAULTS": ""})
    # A busy host can only add time, and no call of the slow start takes under 4 ms.
    assert [min(r["time_us"]["rounds"]) < 4000 for r in outcome.results] == [True, True]
