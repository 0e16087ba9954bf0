"""What starts a tool, and its signals, around a shell script that stands in for sdpa-bench."""

import ast
import fcntl
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[3]
PACKAGE = "python/sdpa_bench/tools"
NIGHT = ("nightly", "--state", "state")
# It says when it is ready for a signal, and ends by itself if none comes.
WAITING = "echo >>ready; for _ in $(seq 600); do sleep 0.05; done"


class Project:
    def __init__(self, root):
        self.root = root
        for name in ("tools", "python"):
            shutil.copytree(ROOT / name, root / name, ignore=shutil.ignore_patterns("__pycache__"))
        (root / "build/lib/sdpa-bench/backends").mkdir(parents=True)
        self.write("tools/build", "")

    def write(self, name, script):
        (self.root / name).parent.mkdir(exist_ok=True)
        (self.root / name).write_text(f"#!/bin/bash\n{script}\n")
        (self.root / name).chmod(0o755)

    def start(self, script, tool, *arguments, **variables):
        self.write("build/bin/sdpa-bench", script)
        return subprocess.Popen(
            [f"tools/{tool}", *arguments],
            cwd=self.root,
            env={"PATH": os.environ["PATH"], "HOME": str(self.root), **variables},
            start_new_session=True,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )

    def wait_until_ready(self, process, count=1):
        ready = self.root / "ready"
        while not ready.exists() or ready.stat().st_size < count:
            assert process.poll() is None
            time.sleep(0.01)


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


def test_the_users_modules_and_variables_reach_only_the_program(project):
    for name in ("json", "sitecustomize", "sdpa_bench"):
        (project.root / f"{name}.py").write_text("import os; os._exit(9)")
    assert project.start("env >seen", *NIGHT, PYTHONPATH=".:other").wait() == 0
    seen = (project.root / "seen").read_text().splitlines()
    assert [line for line in seen if line.startswith(("PYTHON", "LC_"))] == ["PYTHONPATH=.:other"]
    assert list(project.root.rglob("__pycache__")) == []


@pytest.mark.parametrize("fault", ["def main(*_): raise KeyError", "not Python at all"])
def test_a_crash_is_no_result_of_a_gate(project, fault):
    (project.root / PACKAGE / "gate/ab.py").write_text(fault)
    assert project.start("", "ab", "main").wait() == 255


def test_a_flag_is_not_taken_for_the_folder(project):
    assert project.start("", "nightly", "--state", "--accept").wait() == 2
    assert not (project.root / "--accept").exists()


def test_a_build_that_cannot_start_is_a_failed_night(project):
    (project.root / "tools/build").chmod(0o644)
    assert project.start("", *NIGHT).wait() == 1
    assert "the build is broken" in (project.root / "state/summary.md").read_text()
    assert "Permission denied" in (project.root / "state/latest/build.log").read_text()


@pytest.mark.parametrize("redirection", ["2>/dev/full", "2>&-"])
def test_a_night_does_without_stderr(project, redirection):
    project.write("tools/build", "echo building")
    project.write("tools/quietly", f'exec tools/nightly "$@" {redirection}')
    assert project.start("", "quietly", *NIGHT[1:]).wait() == 0
    assert (project.root / "state/lock").read_text() == ""


def test_ab_skips_a_revision_that_has_no_build_script(project):
    def commit(path):
        identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
        for words in (["init", "-q"], ["add", "--all", path], [*identity, "commit", "-qm", path]):
            subprocess.run(["git", *words], cwd=project.root, check=True)

    project.write("tools/build", 'mkdir -p "$(dirname "$0")/../build/lib/sdpa-bench/backends"')
    commit("tools/build")
    (project.root / "tools/build").unlink()
    commit("tools/build")
    assert project.start("", "ab", "HEAD^", "HEAD").wait() == 125


def test_a_machine_without_python_gets_it_from_the_set_up(project):
    project.write("bin/python3", "exit 127")
    folder = "~/.cache/sdpa-bench/toolchain/bin"
    project.write("tools/setup", "exit 1")
    path = f"{project.root}/bin:{os.environ['PATH']}"
    assert project.start("", *NIGHT, PATH=path).wait() == 255
    project.write("tools/setup", f"mkdir -p {folder}; ln -s '{sys.executable}' {folder}/python3")
    assert project.start("", *NIGHT, PATH=path).wait() == 0


@pytest.mark.parametrize(
    ("script", "status", "nights"),
    [(WAITING, -signal.SIGINT, []), (f"trap 'exit 1' INT; {WAITING}", 1, ["0001"])],
)
def test_ctrl_c_ends_a_night_as_it_ends_the_program(project, script, status, nights):
    night = project.start(script, *NIGHT)
    project.wait_until_ready(night)
    os.killpg(night.pid, signal.SIGINT)
    assert night.wait() == status
    assert os.listdir(project.root / "state/nights") == nights


def test_the_lock_lasts_as_long_as_the_program(project):
    night = project.start(WAITING, *NIGHT)
    project.wait_until_ready(night)
    night.kill()
    assert night.wait() == -signal.SIGKILL
    with (project.root / "state/lock").open() as lock:
        with pytest.raises(BlockingIOError):
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        os.killpg(night.pid, signal.SIGKILL)
        fcntl.flock(lock, fcntl.LOCK_EX)


@pytest.mark.parametrize("tool", [NIGHT, ("ab", "HEAD")])
@pytest.mark.parametrize("stage", ["build", "run"])
def test_sigterm_to_the_script_alone_ends_all_that_it_started(project, tool, stage):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for words in (["init", "-q"], [*identity, "commit", "-qm", "first", "--allow-empty"]):
        subprocess.run(["git", *words], cwd=project.root, check=True)
    # The grandchild says whether it was stopped or ran to its end, and holds the lock till then.
    script = f"cd {project.root}; (trap 'echo stopped >end; exit' TERM; {WAITING}; echo >end); true"
    project.write("tools/slow", script)
    build = "true" if stage == "run" else '"$SLOW"'
    process = project.start(script, *tool, "--build", build, SLOW=str(project.root / "tools/slow"))
    project.wait_until_ready(process)
    process.terminate()
    assert process.wait() == -signal.SIGTERM
    (lock,) = [*project.root.glob("state/lock"), *project.root.glob(".cache/*/ab/*/lock")]
    with lock.open() as file:
        fcntl.flock(file, fcntl.LOCK_EX)
    assert (project.root / "end").read_text() == "stopped\n"
    assert not any(project.root.glob("state/nights/*"))


@pytest.mark.parametrize("flag", ["--shard=0/2", "--threshold=-1", "--threshold=nan"])
def test_a_first_night_refuses_what_a_later_one_would_not_pass(project, flag):
    assert project.start("", *NIGHT, flag).wait() == 2
    assert not (project.root / "state/accepted").exists()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_stopped_shards_write_what_they_have_and_are_merged(project, number):
    script = f"""[[ $1 != report ]] || {{ echo "$2 $3" >merged; exit 1; }}
        trap 'mkdir "${{!#}}"; touch "${{!#}}/results.json"; exit 1' TERM; {WAITING}"""
    sweep = project.start(script, "gpus", "--devices", "a,b", "--out", "out", "llm")
    project.wait_until_ready(sweep, 2)
    sweep.send_signal(number)
    assert sweep.wait() == 1
    merged = (project.root / "merged").read_text().split()
    assert merged == ["out/shards/0/results.json", "out/shards/1/results.json"]


def test_a_gpu_step_that_fails_does_not_stop_the_next(project):
    script = '[[ $1 == backends ]] || { echo "$@"; [[ $1 != llm ]]; }'
    command = ("figures/take", "gpu", "llm", "--out", "out", "efficient-tuning", "--", "--quick")
    assert project.start(script, *command).wait() == 1
    lines = (project.root / "out/steps.tsv").read_text().splitlines()
    steps = [line.split("\t")[:2] for line in lines]
    assert steps == [["llm", "exit 1"], ["efficient-tuning", "exit 0"]]
    printed = (project.root / "out/llm.txt").read_text()
    assert printed == "llm --device cuda --resume --quick --out out/llm\n"


def test_a_cpu_step_that_cannot_run_leaves_no_earlier_figures(project):
    earlier = project.root / "out/memory/results.json"
    earlier.parent.mkdir(parents=True)
    earlier.touch()
    assert project.start("exit 2", "figures/take", "cpu", "memory", "--out", "out").wait() == 2
    assert not earlier.exists()


def test_the_tools_import_nothing_else_of_the_package():
    script = """
import importlib, sys
sys.path.append(sys.argv[1])
from sdpa_bench.tools.__main__ import MODULES
for name in MODULES.values():
    importlib.import_module(f"sdpa_bench.tools.{name}")
print(*{name.split(".")[1] for name in sys.modules if name.startswith("sdpa_bench.")})"""
    command = [sys.executable, "-ISB", "-c", script, ROOT / "python"]
    assert subprocess.check_output(command, text=True) == "tools\n"


def test_the_gate_keeps_to_the_syntax_of_python_3_8():
    paths = [*ROOT.glob(f"{PACKAGE}/*.py"), *ROOT.glob(f"{PACKAGE}/gate/*.py")]
    assert paths
    for path in paths:
        tree = ast.parse(path.read_text(), feature_version=(3, 8))
        if any(isinstance(node, ast.FunctionDef) for node in ast.walk(tree)):
            assert "from __future__ import annotations" in path.read_text(), path
