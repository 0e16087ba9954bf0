"""Runs a command with a time limit, and leaves none of its processes behind."""

import os
import signal
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

LONGEST_GRACE_S = 8.0
# A process that is stuck in the GPU's driver does not die even of SIGKILL, so it is left.
KILLING_S = 1.0
POLL_S = 0.05


def _family(session: int, known: set[int]) -> set[int]:
    """The living processes of a session, those of `known`, and all that these have started."""
    parents, family = {}, set()
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError, ValueError):
            state, parent, _, its_session = stat.read_bytes().rpartition(b")")[2].split()[:4]
            pid = int(stat.parent.name)
            if state != b"Z":
                parents[pid] = int(parent)
                if int(its_session) == session or pid in known:
                    family.add(pid)
    while children := {pid for pid, parent in parents.items() if parent in family} - family:
        family |= children
    return family


def _kill_family(session: int, known: set[int]) -> None:
    """Workers have process groups of their own, and idle ones are stopped: only SIGKILL works."""
    until = time.monotonic() + KILLING_S
    while known := _family(session, known):
        for pid in known:
            with suppress(ProcessLookupError, PermissionError):
                os.kill(pid, signal.SIGKILL)
        if time.monotonic() > until:
            return
        time.sleep(POLL_S)


def run_limited(
    command: Sequence[str | Path],
    log: Path,
    limit_s: float,
    variables: Mapping[str, str],
    cancelled: Callable[[], bool] = lambda: False,
) -> int | None:
    """Returns the exit status, or None if it was cut short. Its output goes to `log`.

    Shortly before the limit it is interrupted as by Ctrl-C, so that it can write what it has.
    """
    grace_s = min(LONGEST_GRACE_S, limit_s / 5)
    interrupt_at = time.monotonic() + limit_s - grace_s
    with log.open("ab") as file:
        try:
            process = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=file,
                stderr=subprocess.STDOUT,
                env={**os.environ, **variables},
                start_new_session=True,
            )
        except OSError as error:
            file.write(f"{error}\n".encode())
            return 127
    while process.poll() is None and time.monotonic() < interrupt_at and not cancelled():
        time.sleep(POLL_S)
    status = process.returncode
    family = _family(process.pid, set())
    if status is None:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGINT)
        with suppress(subprocess.TimeoutExpired):
            process.wait(grace_s)
    _kill_family(process.pid, family)
    process.poll()
    return status
