"""Runs commands as a shell script does, and speaks to the user.

A command inherits every open file, so a lock lasts as long as any of them. Its status is a shell's.
"""

from __future__ import annotations

import os
import signal
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

DISCARD = subprocess.DEVNULL
NOT_EXECUTABLE, NOT_FOUND = 126, 127


class Refusal(Exception):
    """The input, or this machine, allows no answer. The message says what to do."""

    USUAL_STATUS = 2

    def __init__(self, message: str, status: int = USUAL_STATUS) -> None:
        super().__init__(message)
        self.status = status


def show(data: bytes, stream: IO[Any]) -> None:
    """At once, so that it keeps its place among what the commands print.

    A full or broken stderr changes no outcome.
    """
    ignored = [OSError] if stream is sys.stderr else []
    with suppress(*ignored), open(stream.fileno(), "wb", closefd=False) as file:
        file.write(data)


def say(text: str) -> None:
    show(os.fsencode(f"{text}\n"), sys.stderr)


def describe(error: OSError) -> str:
    return f"{error.filename}: {error.strerror}" if error.filename else str(error)


def start(command: Sequence[str | Path], **options: Any) -> subprocess.Popen[bytes]:
    return subprocess.Popen(command, close_fds=False, **options)


def wait(process: subprocess.Popen[bytes]) -> int:
    code = process.wait()
    return code if code >= 0 else 128 - code


def descendants_of(ancestor: int) -> list[int]:
    """Each after its parent."""
    children: dict[int, list[int]] = {}
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError, IndexError):
            parent = int(stat.read_bytes().rpartition(b")")[2].split()[1])
            children.setdefault(parent, []).append(int(stat.parent.name))
    found = list(children.get(ancestor, []))
    for pid in found:
        found += children.get(pid, [])
    return found


@contextmanager
def _in_foreground(
    command: Sequence[str | Path], **options: Any
) -> Iterator[subprocess.Popen[bytes]]:
    """Ctrl-C reaches the command too, which may write what it has. If it dies of it, so do we.

    SIGTERM and SIGHUP are passed on to all that it started, and end us once it has ended.
    """
    arrived: list[int] = []

    def pass_on() -> None:
        for number in set(arrived) - {signal.SIGINT}:
            for pid in descendants_of(os.getpid()):
                with suppress(OSError):
                    os.kill(pid, number)

    def note(number: int, _: object) -> None:
        arrived.append(number)
        pass_on()

    endings = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
    deferred = [number for number in endings if signal.getsignal(number) == signal.SIG_DFL]
    for number in deferred:
        signal.signal(number, note)
    try:
        with start(command, **options) as process:
            pass_on()  # what came while it was starting
            yield process
    finally:
        for number in deferred:
            signal.signal(number, signal.SIG_DFL)
        for ending in set(arrived) - {signal.SIGINT}:
            signal.raise_signal(ending)
    if arrived and process.returncode == -signal.SIGINT:
        signal.raise_signal(signal.SIGINT)


def run(command: Sequence[str | Path], **options: Any) -> int:
    try:
        with _in_foreground(command, **options) as process:
            return wait(process)
    except OSError as error:
        say(describe(error))
        return NOT_FOUND if isinstance(error, FileNotFoundError) else NOT_EXECUTABLE


def capture(command: Sequence[str | Path], **options: Any) -> tuple[int, str]:
    """The status, and the output without its last line ends."""
    with _in_foreground(command, stdout=subprocess.PIPE, **options) as process:
        output = process.communicate()[0]
    return wait(process), os.fsdecode(output).rstrip("\n")


def tee(command: Sequence[str | Path], log: Path, screen: IO[Any], **options: Any) -> int:
    """Runs a command, with its output both in `log` and on `screen`."""
    foreground = _in_foreground(command, stdout=subprocess.PIPE, **options)
    with log.open("wb", buffering=0) as file, foreground as process:
        assert process.stdout
        while chunk := os.read(process.stdout.fileno(), 1 << 16):
            file.write(chunk)
            show(chunk, screen)
    return wait(process)
