"""Every row of a large case is looked at, and not a sample alone."""

import json
import shutil
from pathlib import Path

import pytest
from conftest import BUILD, execute

FUNCTION = Path(__file__).parent / "functions/one_place.py"
FORMS = {
    "forward": {"heads": 12, "seq": 1500},
    "train": {"heads": 8, "seq": 1000, "pass": "train"},
    "dropout": {"heads": 6, "seq": 1100, "dropout": 0.25},
}
FAULTS = [
    *(("forward", f"out:{head}:{row}") for head, row in ((1, 333), (5, 901), (10, 1212))),
    *(("train", f"{name}:3:555") for name in ("dq", "dk", "dv")),
    ("dropout", "out:3:777"),
]
PLANTS = [*((form, "none") for form in FORMS), *FAULTS]


@pytest.fixture(scope="module")
def verdicts(tmp_path_factory):
    folder = tmp_path_factory.mktemp("screen")
    config = {
        "expect": [{"status": "wrong"}],
        "defaults": {"head_dim": 16, "causal": True, "dtype": "fp16"},
        "sweeps": [{**FORMS[form], "scale": 0.2 + n / 1e4} for n, (form, _) in enumerate(PLANTS)],
    }
    (folder / "config.yaml").write_text(json.dumps(config))
    outcome = execute(
        *("support", folder / "config.yaml", "--device", "cpu"),
        *("--backend", f"mine={FUNCTION}:attention"),
        folder=folder,
        env={"SDPA_FAULTS": " ".join(fault for _, fault in PLANTS)},
    )
    return dict(zip(PLANTS, outcome.results, strict=True))


@pytest.mark.parametrize("form", FORMS)
def test_a_sound_backend_passes_with_most_rows_outside_the_sample(verdicts, form):
    result = verdicts[form, "none"]
    assert result["status"] == "ok", result["reason"]
    wanted = "every row in float64" if form == "dropout" else "every row against flash"
    assert result["notes"]["screen"] == wanted


@pytest.mark.parametrize("plant", FAULTS, ids="-".join)
def test_two_bad_rows_are_found_and_placed(verdicts, plant):
    name, head, row = plant[1].split(":")
    rows = "keys" if name in ("dk", "dv") else "rows"
    result = verdicts[plant]
    assert result["status"] == "wrong"
    assert result["reason"].startswith(f"{name}[")
    assert f"in head {head}, {rows} {row}-{int(row) + 1}, " in result["reason"]


@pytest.mark.sanitized
def test_no_backend_is_its_own_screen_even_under_another_name(bench, tmp_path):
    copy = shutil.copy(BUILD / "lib/sdpa-bench/backends/cpu/flash.so", tmp_path / "mine.so")
    case = ("--batch", 9000, "--heads", 1, "--seq", 2, "--head-dim", 4)
    screens = [
        [
            result["notes"]["screen"]
            for result in bench("support", *case, "--backend", names).results
        ]
        for names in (f"mine={copy}", "math,flash")
    ]
    assert screens == [
        ["every row against math"],
        ["every row against flash", "every row against math"],
    ]
