"""tools/hopper: the targets on made-up results, and its runs on the mock GPU."""

import json
import os
import subprocess
import sys
from collections import Counter
from functools import cache

import made_up
import pytest
from conftest import BUILD, PROGRAM, ROOT, execute, has_gpu
from cuda_kernels import NO_TOOLKIT, environment


def hopper(*arguments, **env):
    command = [str(word) for word in (ROOT / "tools/hopper", *arguments)]
    env = {**os.environ, "SDPA_BUILD": str(BUILD), **env}
    return subprocess.run(command, capture_output=True, text=True, env=env)


@cache
def shipped(name):
    return json.loads(execute("flops", name, "--json").stdout)


@pytest.fixture
def winning():
    """Every case of hopper.yaml, with flash at 2.5 times the speed of its peers."""
    return [
        made_up.result(backend, us, sweep=case["sweep"], id=case["id"])
        for case in shipped("hopper")
        for backend, us in {"flash": 10, "efficient": 30, "cudnn": 25, "torch.flash": 40}.items()
    ]


def unmet(folder, results):
    """The sweep, ratio and verdict of each row that is not met."""
    (paged,) = (case for case in shipped("hopper") if case["sweep"] == "paged-decode")
    peaks = {"bytes_per_s": paged["bytes"] / 10e-6}
    (folder / "results.json").write_text(json.dumps(made_up.run(results, peaks=peaks)))
    done = hopper("targets", folder)
    rows = [line[2:-2].split(" | ") for line in done.stdout.splitlines() if line.startswith("|")]
    found = [(row[0], row[4], row[6]) for row in rows[2:] if row[6] != "met"]
    assert len(rows) > 2 and done.returncode == (1 if found else 0), done.stderr
    return found


def of(results, sweep, backend):
    return [r for r in results if (r["sweep"], r["backend"]) == (sweep, backend)]


def test_a_run_that_wins_meets_every_target(tmp_path, winning):
    assert unmet(tmp_path, winning) == []


def test_every_sweep_has_a_target(tmp_path):
    missing = unmet(tmp_path, [made_up.result("flash", 1)])
    assert {sweep for sweep, _, _ in missing} == {case["sweep"] for case in shipped("hopper")}


def test_the_peer_is_the_fastest_one(tmp_path, winning):
    of(winning, "cube", "torch.flash")[0]["time_us"] = made_up.timing(19)
    assert unmet(tmp_path, winning) == [("cube", "1.900", "missed")]


def test_the_grid_needs_its_mean_too(tmp_path, winning):
    for result in of(winning, "paper", "flash"):
        result["time_us"] = made_up.timing(25)
    assert unmet(tmp_path, winning) == [("paper", "1.000", "missed")]


def test_a_part_of_a_sweep_does_not_pass_for_all_of_it(tmp_path, winning):
    lost = of(winning, "paper", "flash")[0]["id"]
    rest = [result for result in winning if result["id"] != lost]
    assert unmet(tmp_path, rest) == [("paper", "", "not measured")] * 2


def test_text_stays_text(tmp_path):
    (tmp_path / "results.json").write_text(json.dumps(made_up.hostile_run()))
    (line,) = (line for line in hopper("targets", tmp_path).stdout.split("\n") if "alert" in line)
    assert line.isprintable() and r"\<img" in line and r"\*x\* \[a\](b)" in line


def test_paged_decode_is_held_to_the_measured_bandwidth(tmp_path, winning):
    of(winning, "paged-decode", "flash")[0]["time_us"] = made_up.timing(12.5)
    assert unmet(tmp_path, winning) == [("paged-decode", "0.800", "missed")]


def test_a_wrong_result_or_a_missing_peer_is_no_win(tmp_path, winning):
    of(winning, "fp32", "efficient")[0].update(status="wrong", reason="off")
    of(winning, "backward", "cudnn")[0].update(status="unsupported", reason="no")
    assert unmet(tmp_path, winning) == [("backward", "", "not measured"), ("fp32", "", "wrong")]


def test_the_paper_sweep_is_the_papers_grid():
    ours = {case["id"] for case in shipped("hopper") if case["sweep"] == "paper"}
    assert len(ours) == 30 and ours <= {case["id"] for case in shipped("paper")}


@pytest.mark.parametrize(
    ("text", "cause"),
    [("{", "is not JSON"), ("[]", "holds no results"), ('{"results": []}', "'environment'")],
)
def test_bad_input_is_named(tmp_path, text, cause):
    (tmp_path / "results.json").write_text(text)
    done = hopper("targets", tmp_path)
    assert done.returncode == 2 and cause in done.stderr


def test_figures_need_a_gpu(tmp_path):
    if has_gpu():
        pytest.skip("there is a GPU")
    done = hopper("figures", "--out", tmp_path)
    assert (done.returncode, done.stdout) == (2, "")


# The program, with one small case for each set of cases.
SHRUNK = """
import os, sys
small = ["--shape", "1,1,70,64"]
words = {
    "check": ["support", *small], "hopper-tuning": small,
    "hopper": [*small, "--backend", "flash,efficient", "--quick"],
    "16": ["1"], "4096": ["70"], "1,2048": ["1,70"],
} if sys.argv[1] != "flops" else {}
os.execv(%r, ["sdpa-bench", *(new for old in sys.argv[1:] for new in words.get(old, [old]))])
"""
# Runs its command, and finds an error with one tool.
SANITIZER = """
import os, sys
_, _, tool, _, _, _, log, *command = sys.argv
with open(log.replace("%p", "1"), "w") as file:
    print(f"========= ERROR SUMMARY: {10 * (tool == 'synccheck')} errors", file=file)
os.execv(command[0], command)
"""


@NO_TOOLKIT
def test_figures_take_every_step_and_keep_an_earlier_run(tmp_path):
    (tmp_path / "bin").mkdir()
    scripts = {"sdpa-bench": SHRUNK % str(PROGRAM), "compute-sanitizer": SANITIZER}
    for name, text in scripts.items():
        (tmp_path / "bin" / name).write_text(f"#!{sys.executable}{text}")
        (tmp_path / "bin" / name).chmod(0o755)
    env = {"SDPA_BUILD": str(tmp_path), "PATH": f"{tmp_path}/bin:{os.environ['PATH']}"}
    env |= environment()
    command = ["figures", "--out", tmp_path / "out"]
    done = hopper(*command, **env)
    assert done.returncode == 1, done.stderr
    assert done.stdout.splitlines()[-6:] == [
        "| the hard cases | passed |",
        "| the same bits twice | passed |",
        "| memcheck on check | passed |",
        "| synccheck on check | failed |",
        "| memcheck on hopper-tuning | passed |",
        "| synccheck on hopper-tuning | failed |",
    ]
    again = hopper(*command, **env)
    assert again.returncode == 2 and "already holds a run" in again.stderr
    assert (tmp_path / "out/summary.md").read_text() == done.stdout


@NO_TOOLKIT
def test_tuning_times_each_variant_of_a_cases_family(tmp_path):
    config = tmp_path / "cases.yaml"
    config.write_text("sweeps: [{name: a, shape: [1, 1, 70, 64], pass: [forward, backward]}]")
    plugin = BUILD / "lib/sdpa-bench/backends/cuda/flash.so"
    flags = ["--quick", "--out", tmp_path]
    done = hopper("tune", "--config", config, "--plugin", plugin, *flags, **environment())
    assert done.returncode == 0, done.stderr
    table, untried = done.stdout.split("Not timed on any case:")
    listed = Counter(table.replace(",", " ").split())
    assert listed["forward-d64v64m192n128s3"] == listed["backward-d64s2"] == 1
    assert listed["schedule-drawn"] == listed["forward-mma"] == 2
    assert "d128v128m128n128s2" in untried and "d64v64m192n128s3" not in untried
    assert (tmp_path / "summary.md").read_text() == done.stdout
