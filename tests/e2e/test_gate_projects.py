"""sdpa-bench-ab and sdpa-bench-nightly on a user's repository. Above all, no false pass."""

import json
import os
import shlex
import shutil
import subprocess
import sys

import pytest
from conftest import BUILD, PROGRAM, ROOT, Outcome, execute
from scratch import git

# The example in C, with its exponential in a library of the project's that can be slowed.
PLUGIN = "float core_exp(float);\n" + (ROOT / "examples/c/attention.c").read_text().replace(
    "expf(", "core_exp("
)
CORE = """#include <math.h>
float core_exp(float x) {
  for (volatile int i = 0; i < %d; ++i) continue;
  return expf(x);
}"""
BUILD_SCRIPT = f"""set -e
mkdir -p build
[ -e build/libcore.so ] || cc -O1 -shared -fPIC core.c -lm -o build/libcore.so
cc -O1 -shared -fPIC -I '{BUILD}/include' mine.c -Lbuild -lcore -lm "$@" -o build/libmine.so
"""
WITH_RUN_PATH = 'sh build.sh "-Wl,-rpath,$PWD/build"'
SLOW = 200
CASE = ["--shape", "1,1,32,16", "--dtype", "fp32", "--device", "cpu", "--threads", "1"]
CASE += ["--set", "min_rounds=6", "--set", "max_rounds=6"]
GATE = [*CASE, "--threshold", "150"]
MINE = ["--backend", "mine=./build/libmine.so"]
# As pip's script does, but with the build under test.
ENTRY = f"""import pathlib, sys
sys.path.insert(0, {str(ROOT / "python")!r})
from sdpa_bench import installation
from sdpa_bench.tools.gate import commands
installation.program = lambda: pathlib.Path({str(PROGRAM)!r})
getattr(commands, sys.argv.pop(1))()"""


class Project:
    def __init__(self, folder):
        self.folder = folder
        self.cache = folder.parent / "cache"
        files = {"mine.c": PLUGIN, "build.sh": BUILD_SCRIPT, ".gitignore": "build/\n"}
        self.write({**files, "core.c": CORE % 0, "sub/notes": ""})
        git(folder, "init", "--quiet")
        self.first = self.commit()

    def write(self, files):
        for name, text in files.items():
            (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            (self.folder / name).write_text(text)

    def commit(self, files=None):
        self.write(files or {})
        git(self.folder, "add", "--all")
        git(self.folder, "commit", "--quiet", "--allow-empty", "--message", "A change")
        return git(self.folder, "rev-parse", "HEAD")

    def run(self, *arguments, cwd=".", **variables):
        done = subprocess.run(
            [sys.executable, "-Bc", ENTRY, *arguments],
            cwd=self.folder / cwd,
            env={**os.environ, "XDG_CACHE_HOME": str(self.cache), **variables},
            capture_output=True,
            text=True,
        )
        return Outcome(done.returncode, done.stdout, done.stderr, self.folder.parent / "out")

    def ab(self, *arguments, **keywords):
        out = ["--out", self.folder.parent / "out", "--force"]
        return self.run("ab", *arguments, *GATE, *out, **keywords)


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path / "my kernel")


def verdicts(folder):
    return [row["verdict"] for row in json.loads((folder / "compare.json").read_text())["changes"]]


def assert_refused(outcome, cause):
    assert outcome.status == 2 and cause in outcome.stderr, outcome.stderr


def test_an_edit_is_caught_despite_a_stale_build_and_a_search_path_into_it(project):
    subprocess.run(["sh", "build.sh"], cwd=project.folder, check=True)
    project.write({"core.c": CORE % SLOW})
    before = {path: path.stat().st_mtime_ns for path in project.folder.rglob("*")}
    outcome = project.ab(
        "HEAD",
        *("--build", "cd .. && sh build.sh", "--backend", "mine=../build/libmine.so"),
        cwd="sub",
        LD_LIBRARY_PATH=str(project.folder / "build"),
        GIT_DIR=str(project.folder / ".git"),  # as in a hook
    )
    assert (outcome.status, verdicts(outcome.folder)) == (1, ["slower"]), outcome.stderr
    assert outcome.run["environment"]["revision"] == project.first + "-dirty"
    assert {path: path.stat().st_mtime_ns for path in project.folder.rglob("*")} == before

    repeat = shlex.split(outcome.stdout.partition("To repeat the first:")[2].splitlines()[1])
    again = execute(
        *(*repeat[1:], "--quick", "--set", "sessions=1"),
        folder=project.folder.parent / "again",
        env={"LD_LIBRARY_PATH": str(project.folder / "build")},
    )
    assert (again.status, verdicts(again.folder)) == (1, ["slower"]), again.stderr


def test_two_revisions_are_compared_from_outside_whatever_is_checked_out(project):
    slow = project.commit({"core.c": CORE % SLOW})
    project.commit({"core.c": "broken"})
    flags = ["--repo", project.folder, "--build", WITH_RUN_PATH, *MINE]
    outcome = project.ab(slow, project.first, *flags, cwd="..")
    assert (outcome.status, verdicts(outcome.folder)) == (0, ["faster"]), outcome.stderr
    assert project.ab(slow, *flags, cwd="..").status == 125
    assert_refused(project.ab("HEAD", slow, *flags), "the old revision does not build")


@pytest.mark.parametrize("place", ["my kernel/build", "prefix"])
def test_a_library_that_both_sides_would_share_is_refused(project, place):
    """By a run path into the checkout, or into a folder that each build installs to."""
    shared = project.folder.parent / place
    shared.mkdir()
    project.commit({"core.c": CORE % SLOW})
    build = 'sh build.sh "-Wl,-rpath,$SHARED"; cp build/libcore.so "$SHARED"'
    outcome = project.ab(project.first, "--build", build, *MINE, SHARED=str(shared))
    assert_refused(outcome, f"backend mine@base loaded {shared}/libcore.so")


def test_what_has_no_two_versions_is_refused(project):
    outside = shutil.copy(BUILD / "lib/sdpa-bench/backends/cpu/math.so", project.folder.parent)
    project.write({"new.py": "", "build/libmine.so": "stale"})
    (project.folder / "link.so").symlink_to(outside)
    project.commit()
    for flags, cause in (
        (MINE, "there is no build/libmine.so"),
        (["--backend", "mine=./new.py:attention"], "mine has no old version"),
        (["--backend", outside], "is outside the project"),
        (["--backend", "./link.so"], "which is outside that copy"),
        (["--backend", "flash"], "none of this run's backends is a file of the project"),
    ):
        assert_refused(project.ab(project.first, *flags), cause)
    assert_refused(project.ab("HEAD", cwd="/"), "is in no git repository")
    same = execute(*CASE, *MINE, "--project", ".", "--against", ".", cwd=project.folder)
    assert_refused(same, "both sides are")
    git(project.folder, "bisect", "start")
    assert project.ab(project.first, *MINE).status == 255


def test_nights_keep_their_builds_and_name_the_projects_commits(project):
    state = project.folder / "state"
    config = "backends: [mine=../build/libmine.so]\nsweeps: [{}]"
    first = project.commit({"sub/gate.yaml": config})

    def night():
        flags = ["--build", WITH_RUN_PATH, "--config", "sub/gate.yaml", "--allow-code", *GATE]
        return project.run("nightly", "--state", state, *flags)

    assert night().status == 0
    project.write({"core.c": CORE % SLOW})
    git(project.folder, "commit", "--quiet", "--message", "Slower", "core.c")
    assert (night().status, verdicts(state / "latest")) == (1, ["slower"])
    assert project.run("nightly", "--state", state, "--accept").status == 0
    runs = json.loads((state / "history/history.json").read_text())["runs"]
    assert [run["commit"] for run in runs] == [first, git(project.folder, "rev-parse", "HEAD")]

    project.write({"core.c": "broken"})
    assert night().status == 1 and "core.c" in (state / "latest/build.log").read_text()
    assert sorted(path.name for path in state.glob("copies/0*")) == ["0002", "0003"]
    assert (state / "accepted/project/core.c").read_text() == CORE % SLOW
    assert not (state / "latest/project/state/copies").exists()


def test_a_function_imports_its_own_revision_of_the_package(project):
    """With the checkout's package on both sides, the old one would be wrong too."""
    right = "from torch.nn.functional import scaled_dot_product_attention as attend\n"
    script = "from mine import attend\ndef attention(q, k, v): return attend(q, k, v)\n"
    project.commit({"src/mine/__init__.py": right, "sub/entry.py": script})
    project.write({"src/mine/__init__.py": "def attend(q, k, v): return v.clone()\n"})
    flags = ["--backend", "mine=sub/entry.py:attention", "--set", "sessions=2"]
    outcome = project.ab("HEAD", *flags, PYTHONPATH=str(project.folder / "src"))
    assert (outcome.status, verdicts(outcome.folder)) == (1, ["broken"]), outcome.stderr
