"""Runs the program for the Python API."""

import json
import re
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from typing import Any

from sdpa_bench import installation

_BAD_INPUT = 2
_PROGRESS = re.compile(r"\[\d+/\d+\] |Report: ")


class InputError(ValueError):
    """A config, an argument or a file is bad, or the device cannot be used. Nothing was run."""


def ask(arguments: Sequence[str], stdin: str = "", quiet: bool = False) -> Any:
    """The JSON that a command prints. Its progress goes to sys.stderr, which a notebook shows."""
    said: list[str] = []
    with tempfile.TemporaryFile() as given, tempfile.TemporaryFile() as printed:
        given.write(stdin.encode())
        given.seek(0)
        with subprocess.Popen(
            [installation.program(), *arguments],
            stdin=given,
            stdout=printed,
            stderr=subprocess.PIPE,
            env=installation.environment(),
            text=True,
            errors="replace",
        ) as process:
            try:
                for line in process.stderr or ():
                    is_error = line.startswith("sdpa-bench: ")
                    if is_error or (said and not _PROGRESS.match(line)):
                        said.append(line.removeprefix("sdpa-bench: "))
                    elif not quiet:
                        sys.stderr.write(line)
            except BaseException:
                process.terminate()  # it writes the reports of what is done
                process.communicate()
                raise
        printed.seek(0)
        answer = printed.read()
    message = "".join(said).strip()
    if process.returncode == _BAD_INPUT:
        raise InputError(message)
    if not answer:
        raise RuntimeError(message or f"sdpa-bench ended with status {process.returncode}")
    if message and not quiet:
        print(message, file=sys.stderr)
    return json.loads(answer)
