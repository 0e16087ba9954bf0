"""What surrounds every tool, whether a script in tools/ or an installed command starts it."""

from __future__ import annotations

import os
import signal
import sys
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn

from .process import Refusal, describe, say

# Python's own status would be 1, which is that of a failed gate. This one stops git bisect.
CRASHED = 255


def restore_locale() -> None:
    """In the C locale Python sets LC_CTYPE, and every command that it starts would inherit that."""
    given = Path("/proc/self/environ").read_bytes().split(b"\0")
    os.environ.pop("LC_CTYPE", None)
    for name, _, value in (entry.partition(b"=") for entry in given):
        if name == b"LC_CTYPE":
            os.environb[name] = value


def status_of(name: str, tool: Callable[[], int]) -> int:
    restore_locale()
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    try:
        return tool()
    except Refusal as error:
        say(f"{name}: {error}")
        return error.status
    except OSError as error:
        say(f"{name}: {describe(error)}")
        return Refusal.USUAL_STATUS


def run_and_exit(name: str, tool: Callable[[], int]) -> NoReturn:
    try:
        sys.exit(status_of(name, tool))
    except Exception:
        try:
            traceback.print_exc()
        finally:
            os._exit(CRASHED)  # also where stderr is what failed
