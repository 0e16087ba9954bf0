"""The main job: what a run writes, and how it ends."""

import json
import statistics

import pytest
from conftest import execute

CASE = ["--device", "cpu", "--shape", "1,2,64,16", "--quick"]


@pytest.fixture(scope="module")
def smoke(tmp_path_factory):
    folder = tmp_path_factory.mktemp("smoke")
    flags = "--device cpu --backend math,flash,cudnn --baseline math --threads 1 --label first"
    return execute("smoke", *flags.split(), "--set", "budget=60s", "--tables", folder=folder)


def test_every_case_and_backend_has_one_entry(smoke):
    assert smoke.status == 0, smoke.stderr
    assert [result["status"] for result in smoke.results] == ["ok", "ok", "unsupported"] * 5
    assert smoke.of("cudnn")[0]["reason"] == "it runs only on CUDA"
    assert (smoke.run["format_version"], smoke.run["name"]) == (1, "smoke")
    assert (smoke.run["label"], smoke.run["measure"]["threads"]) == ("first", 1)
    assert {"device", "driver", "commit"} <= set(smoke.run["environment"])
    written = {path.name for path in smoke.folder.iterdir()}
    assert {"results.csv", "benchmark.json", "report.md", "report.html"} <= written


def test_the_figures_agree_with_each_other(smoke):
    for result in smoke.of("flash"):
        time = result["time_us"]
        assert time["timer"] == "steady"
        assert time["median"] == pytest.approx(statistics.median(time["rounds"]))
        assert 0 < time["ci"][0] <= time["median"] <= time["ci"][1]
        assert result["tflops"] == pytest.approx(result["flops"]["useful"] / time["median"] / 1e6)
        assert result["gb_per_s"] == pytest.approx(result["bytes"] / time["median"] / 1e3)
        assert result["flops"]["executed"] is None
        assert 0 < result["error"]["relative"] <= result["error"]["worst_row"] < 0.02


def test_the_table_fits_100_columns(smoke):
    assert max(map(len, smoke.stdout.splitlines())) <= 100
    assert "it runs only on CUDA" in smoke.stdout


def test_the_default_folder_has_a_latest_link(tmp_path):
    for label in ("old", "new"):
        assert execute(*CASE, "--backend", "flash", "--label", label, cwd=tmp_path).status == 0
    assert len(list(tmp_path.glob("reports/flags/2*"))) == 2
    latest = json.loads((tmp_path / "reports/flags/latest/results.json").read_text())
    assert latest["label"] == "new"


def test_a_run_of_nothing_fails(tmp_path):
    outcome = execute(*CASE, "--attention-backend", "efficient", folder=tmp_path)
    assert outcome.status == 1
    assert "nothing could be run" in outcome.stderr


def test_a_case_past_the_budget_is_skipped_by_estimate(bench):
    outcome = bench("--backend", "flash", "--shape", "1,1,16,128", "--seq", "16,512k", "--quick")
    small, large = outcome.results
    assert (outcome.status, small["status"], large["status"]) == (0, "ok", "skipped")
    assert "would take about" in large["reason"]
    assert large["prepare_us"] is None


def test_sessions_spread_the_rounds_over_fresh_workers(bench):
    config = "measure: {sessions: 2, min_rounds: 6, max_rounds: 6}\nsweeps: [{shape: [1, 1, 8, 8]}]"
    (result,) = bench("--backend", "flash", config=config).results
    assert result["time_us"]["sessions"] == [0, 0, 0, 1, 1, 1]


def test_the_seed_decides_the_inputs(bench):
    def error(seed):
        arguments = ["--backend", "math", "--shape", "1,1,32,8", "--set", f"seed={seed}"]
        return bench("support", *arguments).results[0]["error"]["relative"]

    assert error(1) == error(1) != error(2)


def test_vision_shapes_correlate(bench):
    outcome = bench("support", "vision", "--backend", "flash")
    assert len(outcome.results) == 11
    assert all(result["error"]["pcc"] >= 0.999 for result in outcome.results)


def test_backends_says_why_one_is_unavailable():
    outcome = execute("backends", "--device", "cpu", "--backend", "flash,cudnn")
    assert outcome.status == 1
    assert "unavailable: it runs only on CUDA" in outcome.stdout
