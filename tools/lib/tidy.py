"""Runs clang-tidy on every source of the build, or on those under the paths given."""

import json
import os
import re
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


def clang_flags(entry: dict[str, str]) -> list[str]:
    """The flags of a g++ or nvcc command that bear on what the source means."""
    compiler, *words = shlex.split(entry["command"])
    flags = ["-w"]
    for previous, word in zip(["", *words], words, strict=False):
        if word.startswith("-isystem="):
            flags += word.split("=", 1)
        elif word.startswith(("-D", "-I", "-std", "-m", "-i")) or previous in (
            "-isystem",
            "-include",
        ):
            flags.append(word)
    if Path(compiler).name == "nvcc":
        toolkit = Path(compiler).parent.parent
        flags += ["-xcuda", "--cuda-host-only", f"--cuda-path={toolkit}"]
        flags += ["-isystem", str(toolkit / "include/cccl")]
    elif entry["file"].endswith(".cu"):
        flags.append("-xc++")
    return flags


def sources_of(entry: dict[str, str], build: Path) -> list[Path]:
    """The project's files that a command compiles: one, those of a batch, or none if generated."""
    file = Path(entry["file"])
    if file.parent.name == "Unity":
        return [ROOT / name for name in re.findall(r'#include "(.*)"', file.read_text())]
    return [] if file.is_relative_to(build) else [file]


def passes(entry: dict[str, str]) -> bool:
    command = ["clang-tidy-22", "--quiet", entry["file"], "--", *clang_flags(entry)]
    done = subprocess.run(command, cwd=entry["directory"], capture_output=True, text=True)
    if done.returncode:
        print(done.stdout, done.stderr, sep="", flush=True)
    return done.returncode == 0


def main(build: Path, paths: list[Path]) -> int:
    entries = {
        entry["file"]: entry
        for entry in json.loads((build / "compile_commands.json").read_text())
        if any(file.is_relative_to(path) for file in sources_of(entry, build) for path in paths)
    }
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        failures = list(pool.map(passes, entries.values())).count(False)
    files = sum(len(sources_of(entry, build)) for entry in entries.values())
    print(f"clang-tidy: {files} files in {len(entries)} runs, {failures} with findings")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]), [Path(p).resolve() for p in sys.argv[2:] or ["."]]))
