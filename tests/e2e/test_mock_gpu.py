"""The whole harness with --device cuda, on the mock GPU of tests/mock_gpu."""

import json

import pytest
from mock_host import MOCK, needs_mock

CASE = ("--shape", "1,2,16,16", "--dtype", "bf16")

pytestmark = needs_mock


@pytest.fixture
def on_mock(bench, tmp_path):
    """`backends` gives each name's options. The mock's log is tmp_path/log."""

    def run(*arguments, backends=None, faults="", device="cuda"):
        for name, options in (backends or {"mock": []}).items():
            arguments += ("--backend", f"{name}={MOCK}/backend.so")
            for option in options:
                arguments += ("--option", f"{name}.{option}")
        env = {
            "LD_LIBRARY_PATH": str(MOCK),
            "SDPA_MOCK_FAULTS": faults,
            "SDPA_MOCK_LOG": str(tmp_path / "log"),
        }
        return bench(*CASE, *arguments, device=device, env=env)

    return run


def cautions(result):
    return {caution["kind"]: caution["detail"] for caution in result["cautions"]}


def test_a_run_times_counts_and_traces(on_mock):
    backends = {"fast": ["us=20"], "aside": ["us=45", "stream=own"]}
    metric = "dram__bytes_read.sum"
    metrics = f"measure.metrics=[{metric}, no_such.sum]"
    outcome = on_mock("--counters", "--trace", "--set", metrics, backends=backends, device="cuda:1")
    assert outcome.status == 0, outcome.stderr
    assert outcome.run["environment"]["device"] == "Mock GPU"
    if any(MOCK.glob("libcublas.so.*")):  # it is built with a toolkit
        assert outcome.run["peaks"]["flops_per_s"]["bf16"] == pytest.approx(800e12, rel=1e-3)
    assert [result["time_us"]["median"] for result in outcome.results] == [25, 50]
    for result in outcome.results:
        assert result["time_us"]["timer"] == "cupti"
        assert result["time_us"]["clock_mhz"] == 1755
        assert result["flops"]["executed"] == 4 * result["flops"]["useful"]
        assert result["counters"]["metrics"] == {metric: 1 << 20}
        assert list(result["counters"]["refused_metrics"]) == ["no_such.sum"]
        assert [kernel["name"] for kernel in result["kernels"]] == ["attention"]
        assert result["extra_memory_bytes"] == 0
        assert not result["cautions"]
        assert len(set(result["time_us"]["calibration"])) == 1
    assert "no_such.sum" in outcome.stdout
    assert f"{metric} = {1 << 20}" in outcome.stdout
    assert outcome.stdout.count("4.00×") == 2
    assert (outcome.folder / "report.md").read_text().count("4.00×") == 2
    events = json.loads((outcome.folder / "trace.json").read_text())["traceEvents"]
    assert {event["dur"] for event in events if event["name"] == "attention"} == {25, 50}


def test_warm_graph_replay_refuses_work_that_escapes_it(on_mock):
    flags = ("--set", "measure.cache=warm", "--set", "measure.launch=graph", "--quick")
    outcome = on_mock(*flags, backends={"given": [], "aside": ["stream=own"]})
    given, aside = outcome.results
    assert given["time_us"]["median"] == 20
    assert aside["status"] == "crashed"
    assert "cannot be captured" in aside["reason"]


def test_the_replay_is_verified(on_mock):
    flags = ("--set", "launch=graph", "--quick", "--pass", "forward,backward", "--dropout", "0,0.2")
    outcome = on_mock(*flags, backends={"sound": [], "stale": ["replays=false"]})
    assert [result["status"] for result in outcome.of("sound")] == ["ok"] * 4
    assert [result["status"] for result in outcome.of("stale")] == ["wrong"] * 4


def test_a_backend_that_launches_nothing_is_an_error(on_mock):
    outcome = on_mock("--quick", backends={"idle": ["stream=none"], "mock": []})
    assert outcome.status == 1
    assert [result["status"] for result in outcome.results] == ["crashed", "ok"]
    assert "nothing to do" in outcome.results[0]["reason"]


def test_a_void_round_is_run_again(on_mock):
    backends = {"once": ["faults=dropped_records_once"], "always": ["faults=zero_stamps"]}
    once, always = on_mock("--quick", "--set", "warmup=0.001ms", backends=backends).results
    assert set(once["time_us"]["rounds"]) == {25}
    assert cautions(once) == {"voided_rounds": "CUPTI dropped 1 records"}
    assert always["status"] == "crashed"
    assert "no valid times" in always["reason"]


def test_a_troubled_gpu_is_flagged_and_still_timed(on_mock):
    outcome = on_mock("--quick", faults="cupti_taken,power_cap,neighbour")
    assert outcome.status == 0, outcome.stderr
    (result,) = outcome.results
    assert result["time_us"]["timer"] == "events"
    assert {"timer_fallback", "throttled", "shared_device"} <= set(cautions(result))
    assert "events timer" in outcome.stdout
    assert "nsys or ncu" in " ".join(outcome.stdout.split())


def test_forbidden_counters_give_one_message(on_mock):
    backends = {"one": [], "two": []}
    metrics = "measure.metrics=[dram__bytes.sum]"
    outcome = on_mock("--quick", "--set", metrics, backends=backends, faults="counters_forbidden")
    assert outcome.status == 0, outcome.stderr
    assert [result["flops"]["executed"] for result in outcome.results] == [None, None]
    assert (outcome.stdout + outcome.stderr).count("NVreg_RestrictProfilingToAdminUsers") == 1


def test_profile_shows_one_call_per_result(on_mock, tmp_path):
    outcome = on_mock("--profile", backends={"one": [], "two": ["stream=own"]})
    assert outcome.status == 0, outcome.stderr
    assert (tmp_path / "log").read_text() == "profiler start\nattention\nprofiler stop\n" * 2


def test_a_gpu_that_is_not_there(on_mock):
    outcome = on_mock(device="cuda:2")
    assert outcome.status != 0
    assert "there is no cuda:2" in outcome.stderr
