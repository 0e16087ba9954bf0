"""A night's outcome, and the folder that keeps the nights."""

import json

import pytest
from sdpa_bench.tools.gate.nightly import Outcome, judge, summary
from sdpa_bench.tools.gate.state import State
from sdpa_bench.tools.process import Refusal

PASSED = '{"outcome":"passed"}'


@pytest.mark.parametrize(
    ("status", "gate", "wanted"),
    [
        (0, PASSED, (Outcome.PASSED, 0)),
        (0, '{"outcome": "inconclusive"}', (Outcome.INCONCLUSIVE, 0)),  # --allow-inconclusive
        (1, PASSED, (Outcome.FAILED, 1)),
        (3, PASSED, (Outcome.INCONCLUSIVE, 3)),
        (2, PASSED, (None, 2)),
        (137, PASSED, (None, 137)),
    ],
)
def test_a_night_passes_only_if_status_and_gate_say_so(tmp_path, status, gate, wanted):
    (tmp_path / "compare.json").write_text(gate)
    assert judge(status, tmp_path, has_baseline=True) == wanted


@pytest.mark.parametrize(
    "gate",
    [
        None,
        "",
        "[]",
        '{\n "outcome": "passed",',
        '{"a": {\n "outcome": "passed"}}',
        '{"outcome": 1}',
    ],
)
def test_a_gate_that_cannot_be_read_is_no_pass(tmp_path, gate):
    if gate is not None:
        (tmp_path / "compare.json").write_text(gate)
    assert judge(0, tmp_path, has_baseline=True) == (Outcome.INCONCLUSIVE, 3)


def test_the_first_night_needs_only_to_be_free_of_faults(tmp_path):
    assert judge(0, tmp_path, has_baseline=False) == (Outcome.PASSED, 0)
    assert judge(1, tmp_path, has_baseline=False) == (Outcome.FAILED, 1)


def test_the_summary_prefers_the_gates_report(tmp_path):
    (tmp_path / "report.md").write_text("run")
    first = summary(tmp_path, "0001", Outcome.PASSED, None)
    assert first == b"# Night 0001 passed\n\nThere was no baseline yet.\n\nrun"
    (tmp_path / "compare.md").write_text("gate")
    second = summary(tmp_path, "0002", Outcome.FAILED, "0001")
    assert second == b"# Night 0002 failed\n\nThe baseline was night 0001.\n\ngate"


def add_night(state, is_baseline, results=()):
    work = state.begin_night()
    (work / "lib/sdpa-bench").mkdir(parents=True)
    (work / "results.json").write_text(json.dumps({"results": results}))
    state.add_night(work, state.next_name(), is_baseline)
    state.drop_old_builds()


def test_only_the_accepted_and_the_latest_night_keep_their_builds(tmp_path):
    state = State(str(tmp_path))
    (state.nights / "mine/lib/sdpa-bench").mkdir(parents=True)
    for is_baseline in (True, True, False, False):
        add_night(state, is_baseline)
    assert sorted(lib.parent.name for lib in state.nights.glob("*/lib")) == ["0002", "0004", "mine"]
    assert (state.baseline(), state.accept_latest(), state.baseline()) == ("0002", "0004", "0004")


def test_a_night_with_a_fault_of_its_own_is_not_accepted(tmp_path):
    state, fault = State(str(tmp_path)), {"id": "case", "status": "wrong", "expected": False}
    add_night(state, False, [fault | {"backend": "mine@base"}])
    assert state.accept_latest() == "0001"
    add_night(state, False, [fault | {"backend": "mine"}])
    with pytest.raises(Refusal, match="mine is wrong on case"):
        state.accept_latest()
    assert state.baseline() == "0001"


def test_nights_are_counted_as_numbers(tmp_path):
    state = State(str(tmp_path))
    for name in ("0008", "9999", "10000", "20000.old"):
        (state.nights / name).mkdir()
    assert state.next_name() == "10001"


def test_a_lost_baseline_is_not_a_first_night(tmp_path):
    state = State(str(tmp_path))
    assert state.baseline() is None
    add_night(state, is_baseline=True)
    (state.nights / "0001").rename(tmp_path / "elsewhere")
    with pytest.raises(Refusal, match="nights/0001, is gone"):
        state.baseline()
    with pytest.raises(Refusal, match="no results to accept"):
        state.accept_latest()


@pytest.mark.parametrize("name", ["accepted", "latest", "summary.md", ".link", "unfinished"])
def test_a_file_of_the_users_is_left_alone(tmp_path, name):
    (tmp_path / name).write_text("mine")
    with pytest.raises(Refusal, match=f"{name} was not written by this script"):
        State(str(tmp_path))
    assert [path.name for path in tmp_path.iterdir()] == [name]
