"""The `sdpa-bench` command of a pip install: it becomes the program."""

from __future__ import annotations

import os
import signal
import sys
from pathlib import Path

from sdpa_bench import installation

_BAD_USE = 2


def _restore_locale(variables: dict[str, str]) -> None:
    """In the C locale Python sets LC_CTYPE, and the program would take that for the user's."""
    variables.pop("LC_CTYPE", None)
    for entry in Path("/proc/self/environ").read_bytes().split(b"\0"):
        name, _, value = os.fsdecode(entry).partition("=")
        if name == "LC_CTYPE":
            variables[name] = value


def main() -> int:
    try:
        if sys.argv[1:] == ["--prefix"]:
            print(installation.prefix())
            return 0
        program, variables = installation.program(), installation.environment()
        _restore_locale(variables)
        # Python ignores these two, and a signal that is ignored stays so after an exec.
        for number in (signal.SIGPIPE, signal.SIGXFSZ):
            signal.signal(number, signal.SIG_DFL)
        os.execve(program, [str(program), *sys.argv[1:]], variables)
    except (OSError, ValueError) as error:
        print(f"sdpa-bench: {error}", file=sys.stderr)
        return _BAD_USE
