"""A scratch repository with the project's scripts, whose only source is how slow `flash` is."""

import os
import shlex
import shutil
import subprocess
import time

from conftest import BUILD, ROOT, Outcome

BUILD_SCRIPT = f"""#!/usr/bin/env bash
set -eu
cd "$(dirname "$0")/.."
real={shlex.quote(str(BUILD))}
mkdir -p build/bin build/lib/sdpa-bench
cp -u "$real/bin/sdpa-bench" build/bin
cp -u "$real"/lib/sdpa-bench/{{sdpa-worker,*.so}} build/lib/sdpa-bench
{shlex.quote(str(ROOT / "tests/gate/slow_down"))} "$real" cpu/flash "$(<percent)" \\
  build/lib/sdpa-bench/backends/cpu/flash.so
"""
CONFIG = """
name: nightly
backends: [flash]
measure: {threads: 1, sessions: 4, min_rounds: 8, max_rounds: 8}
sweeps: [{name: one, shape: [1, 2, 128, 64]}]
"""
ON_CPU = ("--device", "cpu")


def copy_tools(folder):
    for name in ("tools", "python"):
        shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__"))


def git(folder, *arguments):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    return subprocess.check_output(["git", *identity, *arguments], cwd=folder, text=True).strip()


class Repository:
    def __init__(self, folder):
        self.folder = folder
        copy_tools(folder)
        (folder / "tools/build").write_text(BUILD_SCRIPT)
        (folder / "configs").mkdir()
        (folder / "configs/nightly.yaml").write_text(CONFIG)
        (folder / ".gitignore").write_text("/build/\n/reports/\n")
        self.git("init", "--quiet")
        self.first = self.commit(0)

    def git(self, *arguments):
        return git(self.folder, *arguments)

    def commit(self, percent):
        """Anything but a number breaks the build."""
        (self.folder / "percent").write_text(str(percent))
        self.git("add", "--all")
        self.git("commit", "--quiet", "--allow-empty", "--message", f"Slower by {percent}%")
        return self.git("rev-parse", "HEAD")

    def start(self, tool, *arguments, env=None):
        """In a process group of its own."""
        return subprocess.Popen(
            [self.folder / "tools" / tool, *arguments],
            cwd=self.folder,
            env={**os.environ, **(env or {})},
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )

    def run(self, tool, *arguments, env=None):
        return finish(self.start(tool, *arguments, env=env))


def finish(process, folder=None):
    stdout, stderr = process.communicate(timeout=600)
    return Outcome(process.returncode, stdout, stderr, folder)


def wait_until(condition, process=None):
    """Fails at once if `process` ends first."""
    deadline = time.monotonic() + 300
    while not condition():
        assert time.monotonic() < deadline, "timed out"
        assert process is None or process.poll() is None, process.communicate()
        time.sleep(0.02)
