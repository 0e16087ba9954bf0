"""tools/gpu-check: the most that ten minutes can tell about sdpa-bench on a GPU."""

import argparse
import os
import signal
import sys
import textwrap
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from ..checkout import Checkout
from .process import run_limited
from .steps import Done, last_lines, run_steps, steps_of

SECONDS = 600.0
PACKING_SHARE = 0.025  # of the time, kept for the archive and for Python's own start and end
FAULTS_SHOWN = 5  # of each step; its log has all
HOST_LINES = 100
WIDTH = 200
HEAD = f"{'step':<18}{'verdict':<13}{'seconds':>7}{'limit':>7}  detail"


def one_line(text: str) -> str:
    printable = "".join(letter if letter.isprintable() else " " for letter in text)
    return textwrap.shorten(printable, WIDTH, placeholder=" ...")


def row(done: Done) -> str:
    return (
        f"{done.step.name:<18}{done.outcome.verdict.value:<13}{done.seconds:>7.0f}"
        f"{done.limit_s:>7.0f}  {one_line(done.outcome.detail)}"
    )


def summary(finished: Sequence[Done], total: int, folder: Path) -> str:
    lines = [HEAD, *map(row, finished)]
    for done in finished:
        if faults := done.outcome.faults:
            lines += ["", f"{done.step.name}:"]
            lines += [f"  {one_line(fault)}" for fault in faults[:FAULTS_SHOWN]]
            if len(faults) > FAULTS_SHOWN:
                lines.append(f"  and {len(faults) - FAULTS_SHOWN} more")
    lines += ["", *last_lines(folder / "host.log", HOST_LINES)]
    unpassed = [done.step.name for done in finished if not done.is_fine]
    if len(finished) < total:
        verdict = f"Not finished: {len(finished)} of {total} steps have run."
    elif unpassed:
        verdict = f"Not passed: {', '.join(unpassed)}. STEP.log has what each step printed."
    else:
        verdict = "Every step passed, on the backends that this host has."
    return "\n".join([*lines, "", verdict, ""])


def show(text: str) -> None:
    """The files matter more than a terminal that has gone away."""
    with suppress(OSError):
        os.write(sys.stdout.fileno(), f"{text}\n".encode(errors="replace"))


def parse(words: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="tools/gpu-check", description=__doc__)
    now = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())
    parser.add_argument(
        "folder",
        metavar="FOLDER",
        nargs="?",
        type=Path,
        default=f"reports/gpu-check-{now}",
        help="a new or empty one; default: reports/gpu-check-TIME",
    )
    parser.add_argument(
        "--seconds", type=float, default=SECONDS, help="the limit of all steps together (600)"
    )
    arguments = parser.parse_args(words)
    if not 0 < arguments.seconds < 1e6:
        parser.error("--seconds is above 0 and below 1000000")
    return arguments


def main(checkout: Checkout, words: list[str]) -> int:
    began = time.monotonic()
    arguments = parse(words)
    folder = arguments.folder.resolve()
    archive = Path(f"{folder}.tar.gz")
    folder.mkdir(parents=True, exist_ok=True)
    # What an earlier check left could pass for this one's.
    if any(folder.iterdir()) or archive.exists():
        raise FileExistsError(f"{folder} is not empty, or {archive.name} exists: name a new folder")

    signals: list[int] = []
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, lambda number, _: signals.append(number))

    steps = steps_of(checkout, folder)
    packing_s = arguments.seconds * PACKING_SHARE
    finished: list[Done] = []
    show(HEAD)
    for done in run_steps(
        steps, folder, began + arguments.seconds - packing_s, lambda: bool(signals)
    ):
        finished.append(done)
        show(row(done))
        text = summary(finished, len(steps), folder)
        (folder / "summary.txt").write_text(text, encoding="utf-8")

    pack: list[str | Path] = ["tar", "-czf", archive, "-C", folder.parent, f"./{folder.name}"]
    packed = run_limited(pack, Path(os.devnull), packing_s * 2 / 3, {}) == 0
    if not packed:
        archive.unlink(missing_ok=True)
    show(f"\n{text}Send back {archive if packed else folder}")
    return 0 if all(done.is_fine for done in finished) else 1
