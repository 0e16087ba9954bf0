"""tools/nightly and tools/ab, with a kernel that really is slowed.

The slowdowns and the threshold are far beyond any noise. tests/gate/trials.py measures the limits.
"""

import json
import os
import signal
import sys

import pytest
from conftest import BUILD
from scratch import ON_CPU, Repository, finish, wait_until

GATE = (*ON_CPU, "--threshold", "100")
SLOW = 900


@pytest.fixture
def repository(tmp_path):
    return Repository(tmp_path / "a repository")


@pytest.fixture
def state(tmp_path):
    return tmp_path / "the state"


def baseline(state):
    return (state / "accepted").resolve().name


def night(repository, state, *flags):
    return repository.run("nightly", "--state", state, *GATE, *flags)


def test_four_nights_and_an_accepted_slowdown(repository, state):
    assert (night(repository, state).status, baseline(state)) == (0, "0001")
    assert (night(repository, state).status, baseline(state)) == (0, "0002")

    repository.commit(SLOW)
    assert (night(repository, state).status, baseline(state)) == (1, "0002")
    (change,) = json.loads((state / "latest/compare.json").read_text())["changes"]
    assert change["verdict"] == "slower"
    summary = (state / "summary.md").read_text()
    assert summary.startswith("# Night 0003 failed")
    assert change["id"] in summary.replace("\\", "")

    repository.commit(0)
    assert (night(repository, state).status, baseline(state)) == (0, "0004")

    repository.commit(SLOW)
    assert night(repository, state).status == 1
    assert repository.run("nightly", "--state", state, "--accept").status == 0
    assert (night(repository, state).status, baseline(state)) == (0, "0006")
    (series,) = json.loads((state / "history/history.json").read_text())["series"]
    assert len(series["runs"]) == 6
    assert [path.parent.name for path in state.glob("nights/*/lib")] == ["0006"]


def test_a_broken_build_or_bad_usage_is_never_the_baseline(repository, state):
    assert night(repository, state, "--no-such-flag").status == 2
    repository.commit("broken")
    assert night(repository, state).status == 1
    assert "the build is broken" in (state / "summary.md").read_text()
    assert repository.run("nightly", "--state", state, "--accept").status == 2
    assert not (state / "accepted").exists()
    assert repository.run("nightly").status == 2


def test_an_inconclusive_night_is_never_the_baseline(repository, state):
    assert night(repository, state).status == 0
    partial = ("--shard", "0/2")
    assert (night(repository, state, *partial).status, baseline(state)) == (3, "0001")
    assert (state / "summary.md").read_text().startswith("# Night 0002 was inconclusive")
    allowed = night(repository, state, *partial, "--allow-inconclusive")
    assert (allowed.status, baseline(state)) == (0, "0001")
    assert repository.run("ab", repository.first, *GATE, *partial).status == 125


@pytest.mark.parametrize(("tool", "name"), [("nightly", "summary.md"), ("gpus", "results.json")])
def test_the_scripts_replace_no_file_of_the_users(repository, state, tool, name):
    state.mkdir()
    (state / name).write_text("mine")
    flags = ["--state"] if tool == "nightly" else ["--devices", "cpu", "nightly", "--out"]
    outcome = repository.run(tool, *flags, state)
    assert outcome.status == 2 and name in outcome.stderr
    assert {path.name: path.read_text() for path in state.iterdir()} == {name: "mine"}


def test_a_killed_night_and_two_at_once_leave_the_state_whole(repository, state):
    endless = ("--set", "measure.min_rounds=9999", "--set", "measure.max_rounds=9999")
    killed = repository.start("nightly", "--state", state, *GATE, *endless)
    wait_until(lambda: any(state.glob("unfinished/journal*")), killed)
    os.killpg(killed.pid, signal.SIGKILL)
    finish(killed)
    assert not (state / "accepted").exists() and not any(state.glob("nights/*"))

    both = [repository.start("nightly", "--state", state, *GATE) for _ in range(2)]
    assert [finish(process).status for process in both] == [0, 0]
    assert sorted(path.name for path in state.glob("nights/*")) == ["0001", "0002"]
    assert baseline(state) == "0002"
    assert "The baseline was night 0001" in (state / "summary.md").read_text()


def test_ab_gates_two_revisions_and_leaves_the_tree_alone(repository):
    slow = repository.commit(SLOW)
    repository.commit("broken")
    arguments = ("configs/nightly.yaml", *GATE)
    assert repository.run("ab", repository.first, slow, *arguments).status == 1
    assert repository.run("ab", slow, repository.first, *arguments).status == 0
    assert repository.run("ab", repository.first, *arguments).status == 125
    refused = repository.run("ab", "nowhere")
    assert refused.status == 2 and "'nowhere' is not a revision" in refused.stderr
    assert repository.git("status", "--porcelain") == ""


def test_ab_serves_git_bisect(repository):
    commits = [repository.commit(percent) for percent in (0, "broken", 0, SLOW, SLOW, SLOW)]
    repository.git("bisect", "start", "HEAD", repository.first)
    assert repository.run("ab", "nowhere").status == 255
    log = repository.git("bisect", "run", "tools/ab", repository.first, *GATE)
    assert f"{commits[3]} is the first bad commit" in log


def test_against_a_build_pairs_its_backends_with_their_options(bench):
    arguments = ("--shape", "1,1,32,16", "--backend", "flash", "--option", "flash.threads=1")
    outcome = bench(*arguments, "--against", BUILD, "--threshold", "500")
    assert outcome.status == 0, outcome.stderr
    old, new = outcome.run["backends"]
    assert (old["name"], old["hash"], old["options"]) == ("flash@base", new["hash"], new["options"])
    assert set(outcome.results[0]["time_us"]["sessions"]) == {0, 1, 2, 3}
    for against, cause in (("nowhere", "neither a build folder"), (sys.executable, "none of this")):
        refused = bench(*arguments, "--against", against)
        assert refused.status == 2 and cause in refused.stderr


def test_against_a_python_runs_the_twin_in_it(bench, tmp_path):
    python = tmp_path / "old/bin/python"
    python.parent.mkdir(parents=True)
    python.write_text(f'#!/bin/sh\necho >>"{tmp_path}/started"\nexec "{sys.executable}" "$@"\n')
    python.chmod(0o755)
    arguments = ("--shape", "1,1,32,16", "--dtype", "fp32", "--backend", "onnxruntime")
    once = ("--set", "measure.sessions=2", "--threshold", "500")
    outcome = bench(*arguments, *once, "--against", tmp_path / "old")
    assert outcome.status == 0, outcome.stderr
    assert "onnxruntime against onnxruntime@base" in outcome.stdout
    assert len((tmp_path / "started").read_text()) >= 2
