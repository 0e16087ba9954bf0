"""Kills, full disks and rival runs lose nothing that was finished."""

import contextlib
import fcntl
import json
import os
import random
import resource
import shutil
import signal
import subprocess
import time
from pathlib import Path

import pytest
from conftest import PROGRAM, TEST_PLUGINS, execute

CASES = 70


def flags(cases=CASES, backends="flash,math"):
    lengths = ",".join(map(str, range(1, cases + 1)))
    return [
        *["--device", "cpu", "--quick", "--dtype", "fp32", "--heads", "1", "--head-dim", "8"],
        "--seq",
        lengths,
        "--backend",
        backends,
        "--set",
        "max_rounds=3",
    ]


def start(folder, *arguments, **options):
    command = [PROGRAM, *arguments, "--out", folder]
    options = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE} | options
    return subprocess.Popen(command, text=True, start_new_session=True, **options)


def finished(folder):
    """The journal's whole lines, after its head."""
    journal = folder / "journal.jsonl"
    return journal.read_text().split("\n")[1:-1] if journal.exists() else []


def wait_until(condition):
    deadline = time.monotonic() + 300
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


def alive_in(session):
    states = []
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError):
            state, _, _, its_session = stat.read_text().rpartition(")")[2].split()[:4]
            states += [state] if int(its_session) == session and state != "Z" else []
    return states


def assert_whole(outcome, cases=CASES):
    assert outcome.status == 0, outcome.stderr
    assert outcome.run["complete"]
    pairs = [(result["case"]["seq_q"], result["backend"]) for result in outcome.results]
    assert pairs == [(n + 1, name) for n in range(cases) for name in ("flash", "math")]


def test_a_continue_from_outside_does_not_hang_the_run(tmp_path):
    run = start(tmp_path, *flags(cases=10))
    wait_until(lambda: finished(tmp_path))
    keepers = Path(f"/proc/{run.pid}/task/{run.pid}/children").read_text().split()
    lists = [Path(f"/proc/{keeper}/task/{keeper}/children").read_text() for keeper in keepers]
    workers = [int(pid) for pid in " ".join(lists).split()]
    assert workers
    until = time.monotonic() + 0.5
    with contextlib.suppress(ProcessLookupError):
        while time.monotonic() < until:
            for worker in workers:
                os.kill(worker, signal.SIGCONT)
    assert run.wait(300) == 0


def test_twenty_kills(tmp_path):
    draws = random.Random(1)
    kept = []
    for kill in range(20):
        run = start(tmp_path, *flags(), "--resume")
        if kill % 4:  # the others strike while it starts
            wait_until(lambda before=kept: len(finished(tmp_path)) > len(before))
        time.sleep(draws.uniform(0, 0.04))
        run.kill()
        assert run.wait() == -signal.SIGKILL
        wait_until(lambda session=run.pid: not alive_in(session))
        assert finished(tmp_path)[: len(kept)] == kept
        kept = finished(tmp_path)
    outcome = execute(*flags(), "--resume", folder=tmp_path)
    assert_whole(outcome)
    assert len(finished(tmp_path)) == CASES
    times = [result["time_us"] for line in kept for result in json.loads(line)["results"]]
    assert [result["time_us"] for result in outcome.results[: len(times)]] == times


def test_ctrl_c_reports_what_is_done(tmp_path):
    run = start(tmp_path, *flags())
    wait_until(lambda: len(finished(tmp_path)) > 1)
    os.killpg(run.pid, signal.SIGINT)
    assert "--resume" in run.communicate()[1]
    assert run.returncode == 1
    saved = json.loads((tmp_path / "results.json").read_text())
    assert not saved["complete"]
    assert len(saved["results"]) == 2 * len(finished(tmp_path)) > 0
    assert (tmp_path / "report.html").exists()


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    folder = tmp_path_factory.mktemp("original")
    assert_whole(execute(*flags(3), folder=folder), 3)
    return folder


@pytest.fixture
def earlier(original, tmp_path):
    """A folder with a finished run of three cases."""
    return shutil.copytree(original, tmp_path / "run")


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}


def test_a_line_cut_short_is_measured_again(earlier):
    os.truncate(earlier / "journal.jsonl", (earlier / "journal.jsonl").stat().st_size - 40)
    assert_whole(execute(*flags(3), "--resume", folder=earlier), 3)


@pytest.mark.parametrize(
    "arguments, cause",
    [
        (flags(3), "already holds a run"),
        ([*flags(4), "--resume"], "config or the flags changed"),
        ([*flags(3, "flash"), "--resume"], "config or the flags changed"),
        ([*flags(3), "--resume", "--shard", "0/2"], "--shard changed"),
    ],
)
def test_an_earlier_run_is_not_spoilt(earlier, arguments, cause):
    before = contents(earlier)
    outcome = execute(*arguments, folder=earlier)
    assert outcome.status == 2
    assert cause in outcome.stderr
    assert contents(earlier) == before


def test_force_replaces_a_run(earlier):
    assert_whole(execute(*flags(4), "--force", folder=earlier), 4)


def test_resume_refuses_another_device(earlier):
    head, rest = (earlier / "journal.jsonl").read_text().split("\n", 1)
    run = json.loads(head)
    run["environment"]["device"] = "Abacus"
    (earlier / "journal.jsonl").write_text(json.dumps(run) + "\n" + rest)
    outcome = execute(*flags(3), "--resume", folder=earlier)
    assert outcome.status == 2
    assert "Abacus" in outcome.stderr


def test_resume_refuses_a_changed_plugin(tmp_path):
    plugin = Path(shutil.copy(TEST_PLUGINS / "misbehaving.so", tmp_path))
    arguments = [*flags(3, f"mine={plugin}"), "--resume"]
    assert execute(*arguments, folder=tmp_path / "out").status == 0
    plugin.write_bytes(plugin.read_bytes() + b"\0")
    outcome = execute(*arguments, folder=tmp_path / "out")
    assert outcome.status == 2
    assert "the backend mine changed" in outcome.stderr


def test_two_runs_in_one_folder(earlier):
    with open(earlier / "journal.jsonl") as held:
        fcntl.flock(held, fcntl.LOCK_EX)
        outcome = execute(*flags(3), "--force", folder=earlier)
    assert outcome.status == 2
    assert "another run is writing" in outcome.stderr
    assert len(finished(earlier)) == 3


def test_a_folder_that_cannot_be_written():
    outcome = execute(*flags(3), folder=Path("/proc/self/out"))
    assert outcome.status == 2
    assert "cannot write to /proc/self/out" in outcome.stderr


@pytest.mark.parametrize("room, file", [(20_000, "journal.jsonl"), (200_000, "report.html")])
def test_writes_that_fail_as_on_a_full_disk(tmp_path, room, file):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (room, room))

    run = start(tmp_path, *flags(12), preexec_fn=limit)
    message = run.communicate()[1]
    assert run.returncode == 1
    assert f"cannot write {tmp_path / file}" in message
    assert not list(tmp_path.glob("*.part"))
    kept = finished(tmp_path)
    assert_whole(execute(*flags(12), "--resume", folder=tmp_path), 12)
    assert finished(tmp_path)[: len(kept)] == kept != []


def test_a_closed_pipe(tmp_path):
    run = start(tmp_path, *flags(3), stdout=subprocess.PIPE)
    run.stdout.close()
    assert "cannot write to stdout" in run.stderr.read()
    assert run.wait() == 1
    assert len(json.loads((tmp_path / "results.json").read_text())["results"]) == 6
