"""tools/gpu-check, around a program and tests that stand in for a GPU's, and fail and hang."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import tarfile
import time
import venv
from functools import partial
from pathlib import Path

import pytest
from conftest import BUILD, PROGRAM, ROOT
from scratch import copy_tools
from sdpa_bench.tools.gpu_check.outcomes import Outcome, Verdict, of_listing, of_run, of_tests
from sdpa_bench.tools.gpu_check.steps import Step, run_steps

BACKENDS = ["math", "efficient", "flash", "cudnn", "torch.auto"]
STEPS = ["host", "timer", "wrappers", *(f"small-{name}" for name in BACKENDS), "llm", "grid"]
MARKED = "import pytest, time\npytestmark = pytest.mark.gpu\n"
PASSING = MARKED + "def test_one(): pass\n"


class Host:
    """An unpacked archive."""

    def __init__(self, root):
        self.root = root
        self.folder = root / "a folder"
        copy_tools(root)
        shutil.copy(ROOT / "pyproject.toml", root)
        (root / "tests/e2e").mkdir(parents=True)
        self.write_tests(timer=PASSING, wrappers=PASSING)
        program = root / "build/bin/sdpa-bench"
        program.parent.mkdir(parents=True)
        fake = (Path(__file__).parent / "functions/fake_gpu_host.py").read_text()
        program.write_text(f"#!{sys.executable} -IS\n{fake}")
        program.chmod(0o755)

    def write_tests(self, **texts):
        for name, text in texts.items():
            (self.root / f"tests/e2e/test_gpu_{name}.py").write_text(text)

    def start(self, *command, capability="9.0", **fates):
        plan = {name.replace("_", "-"): fate for name, fate in fates.items()}
        plan |= {"program": str(PROGRAM), "capability": capability}
        variables = {"FAKE_PLAN": json.dumps(plan), "SDPA_PYTHON": sys.executable}
        return subprocess.Popen(
            command or ["tools/gpu-check", self.folder],
            cwd=self.root,
            env={**os.environ, **variables, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )

    def check(self, *command, **plan):
        process = self.start(*command, **plan)
        self.printed = process.communicate()[0]
        return process.returncode

    @property
    def summary(self):
        return (self.folder / "summary.txt").read_text()

    def unpassed(self):
        rows = [re.split(r" {2,}", line) for line in self.summary.splitlines()[1 : len(STEPS) + 1]]
        assert [row[0] for row in rows] == STEPS
        return {row[0]: row[1] for row in rows if row[1] != "passed"}


@pytest.fixture
def host(tmp_path):
    return Host(tmp_path)


def is_alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


def test_a_healthy_host_passes_and_packs_what_it_found(host):
    assert host.check(capability="8.0", small_flash="absent") == 0, host.printed
    assert host.unpassed() == {"small-flash": "unavailable"}
    assert "A made-up GPU" in host.summary
    assert re.search(r"4 ok; speed over cudnn: flash \d+\.\d\dx", host.summary)
    assert host.printed.endswith(f"{host.summary}Send back {host.folder}.tar.gz\n")
    with tarfile.open(f"{host.folder}.tar.gz") as archive:
        packed = {name.removeprefix("./a folder/") for name in archive.getnames()}
    assert {"summary.txt", "llm/results.json", *(f"{step}.log" for step in STEPS)} <= packed

    earlier = host.summary
    assert host.check() == 2
    assert "name a new folder" in host.printed
    assert host.summary == earlier


def test_no_failure_stops_the_later_steps_and_nothing_else_is_called_passed(host):
    host.write_tests(
        timer=MARKED + "def test_one(): pytest.skip('not here')\n",
        wrappers=MARKED + "def test_ldmatrix(): assert 1 == 2\ndef test_mma(): pass\n",
    )
    assert host.check(small_math="wrong", small_flash="absent", grid="no-cudnn") == 1
    assert host.unpassed() == {
        "timer": "skipped",
        "wrappers": "FAILED",
        "small-math": "FAILED",
        "small-flash": "FAILED",  # Hopper has to have it
        "grid": "skipped",
    }
    assert "test_ldmatrix: assert 1 == 2" in host.summary
    assert "flash fp32/1x1x16x8: wrong: planted [31m" in host.summary


def test_a_t4_passes_without_the_backends_that_need_more(host):
    absent = dict.fromkeys(["small_efficient", "small_flash", "small_cudnn", "grid"], "absent")
    assert host.check(capability="7.5", **absent) == 0, host.printed
    assert set(host.unpassed().values()) == {"unavailable"}


def test_a_fault_outranks_running_out_of_time(host):
    host.check(small_math="wrong")
    assert of_run(host.folder / "small-math", None).verdict is Verdict.FAILED


def test_without_a_gpu_every_step_fails_and_says_why(host):
    assert host.check(capability="") == 1
    assert host.unpassed() == dict.fromkeys(STEPS, "FAILED")
    assert "no driver" in host.summary


def test_ctrl_c_keeps_what_a_hanging_step_had_finished(host):
    process = host.start("tools/gpu-check", host.folder, llm="hang")
    while not (host.folder / "llm/hanging").exists():
        assert process.poll() is None, host.summary
        time.sleep(0.02)
    process.send_signal(signal.SIGINT)
    process.communicate()
    assert process.returncode == 1
    assert host.unpassed() == {"llm": "CUT SHORT", "grid": "skipped"}
    assert re.search(r"^llm .* 4 ok$", host.summary, re.MULTILINE)
    assert Path(f"{host.folder}.tar.gz").exists()


def test_a_test_that_hangs_fails_and_the_next_runs(host):
    host.write_tests(timer=MARKED + "def test_wgmma(): time.sleep(1000)\ndef test_mma(): pass\n")
    record = host.root / "record"
    flags = ("-p", "gpu_pytest", f"--record={record}", "--seconds-each=1")
    status = host.check("tools/gpu-test", "tests/e2e/test_gpu_timer.py", *flags)
    fault = "tests/e2e/test_gpu_timer.py::test_wgmma: Failed: hung for 1 s"
    assert of_tests(record, status) == Outcome(Verdict.FAILED, "1 failed, 1 passed", [fault])


def test_a_host_with_pytest_alone_collects_every_gpu_test(host):
    """It has neither the packages of the other tests nor CMake's files."""
    for folder in ("configs", "docs", "examples", "tests/e2e"):
        shutil.copytree(ROOT / folder, host.root / folder, dirs_exist_ok=True)
    (host.root / "build/lib").symlink_to(BUILD / "lib")
    venv.create(host.root / "bare", symlinks=True)
    packed = host.root / "build/pytest"
    packed.mkdir()
    for name in ("pytest", "_pytest", "py.py", "iniconfig", "packaging", "pluggy", "pygments"):
        (packed / name).symlink_to(Path(pytest.__file__).parents[1] / name)

    def collected(root, *command):
        done = subprocess.run(
            [*command, "--collect-only", "-q"],
            cwd=root,
            env={**os.environ, "SDPA_PYTHON": str(host.root / "bare")},
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return {line for line in done.stdout.splitlines() if "::" in line}

    marked = collected(ROOT, sys.executable, "-m", "pytest", "-m", "gpu")
    assert marked and collected(host.root, "tools/gpu-test") == marked


# It ignores Ctrl-C. One worker is stopped and orphaned in a group of its own; one left the session.
HANGING = """
trap '' INT
set -m
(sleep 1000 & echo $! >>"$1"; kill -STOP $!) &
sleep 1000 & echo $! >>"$1"; kill -STOP $!
set +m
setsid sleep 1000 & echo $! >>"$1"
echo $$ >>"$1"
sleep 1000
"""


def test_a_hang_is_cut_at_its_limit_with_all_its_workers(tmp_path):
    pids = tmp_path / "pids"
    steps = [
        Step("hang", 1, ["bash", "-c", HANGING, "-", pids], of_listing),
        Step("missing", 1, [tmp_path / "none"], of_listing),
        Step("next", 298, ["echo", "ran"], of_listing),
    ]
    finished = list(run_steps(steps, tmp_path, time.monotonic() + 600, lambda: False))
    verdicts = [done.outcome.verdict for done in finished]
    assert verdicts == [Verdict.CUT, Verdict.FAILED, Verdict.PASSED]
    assert [is_alive(pid) for pid in pids.read_text().split()] == [False] * 4
    assert (tmp_path / "next.log").read_text() == "ran\n"


def test_time_that_is_left_goes_to_later_steps(tmp_path):
    steps = [Step(name, 1, ["true"], of_listing) for name in "abc"]
    finished = run_steps(steps, tmp_path, time.monotonic() + 3e6, lambda: False)
    assert [done.limit_s for done in finished] == pytest.approx([1e6, 1.5e6, 3e6], rel=0.01)
    late = run_steps(steps, tmp_path, time.monotonic(), lambda: False)
    assert [done.outcome for done in late] == [Outcome(Verdict.SKIPPED, "no time")] * 3


def test_a_record_that_makes_no_sense_fails_its_step_alone(tmp_path):
    (tmp_path / "journal.jsonl").write_text("{}\n")
    steps = [
        Step("odd", 1, ["true"], partial(of_run, tmp_path)),
        Step("b", 1, ["true"], of_listing),
    ]
    finished = run_steps(steps, tmp_path, time.monotonic() + 600, lambda: False)
    assert [done.outcome.verdict for done in finished] == [Verdict.FAILED, Verdict.PASSED]


def test_records_that_a_kill_has_torn_still_count(tmp_path, bench):
    record = tmp_path / "record"
    lines = [{"test": "a", "outcome": "passed"}, {"test": "b", "outcome": "running"}]
    record.write_text("".join(json.dumps(line) + "\n" for line in lines) + '{"te')
    wanted = Outcome(Verdict.CUT, "1 passed, 1 unfinished", ["b: did not finish"])
    assert of_tests(record, None) == wanted

    folder = bench("support", "smoke", "--backend", "math").folder
    os.truncate(folder / "journal.jsonl", (folder / "journal.jsonl").stat().st_size - 10)
    assert of_run(folder, None) == Outcome(Verdict.CUT, "4 ok")
    assert of_run(tmp_path / "nowhere", 0).verdict is Verdict.SKIPPED


def test_the_small_cases_run_on_a_backend_that_takes_all(bench):
    outcome = bench("support", "small", "--backend", "flash")
    assert {result["status"] for result in outcome.results} == {"ok"}
