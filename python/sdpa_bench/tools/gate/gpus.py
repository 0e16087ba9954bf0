"""tools/gpus: a sweep over the GPUs of this host, a shard each."""

from __future__ import annotations

import os
import signal
import subprocess
import sys
from collections import deque
from itertools import count, takewhile
from pathlib import Path

from ..checkout import Checkout
from ..process import DISCARD, Refusal, run, say, show, start, wait
from . import shards
from .files import remove_if_empty
from .options import read_options
from .status import BAD_USAGE

USAGE = """\
Usage: tools/gpus --out DIR [--devices cuda:0,cuda:2] CONFIG [FLAGS OF sdpa-bench...]

Runs a shard on each device (default: every visible GPU), and merges them into DIR. With --resume it
goes on where it was stopped."""

LOG_LINES_SHOWN = 20


def choose_devices(program: Path, named: str) -> list[str]:
    if named:
        devices = named.split(",")
        return devices if devices[-1] else devices[:-1]

    def is_there(device: str) -> bool:
        listing = ["backends", "--device", device, "--backend", "math"]
        return run([program, *listing], stdout=DISCARD, stderr=DISCARD) == 0

    return list(takewhile(is_there, (f"cuda:{index}" for index in count())))


def ignore_the_keyboard() -> None:
    """For a shard, which so gets Ctrl-C only once: as the SIGTERM that is passed on to it."""
    for number in (signal.SIGINT, signal.SIGQUIT):
        signal.signal(number, signal.SIG_IGN)


def run_shards(program: Path, devices: list[str], out: str, flags: list[str]) -> bool:
    """False if one was refused. After a signal, the shards still write what they have."""
    jobs: list[subprocess.Popen[bytes]] = []

    def pass_on(*_: object) -> None:
        for job in jobs:
            job.terminate()

    for number in (signal.SIGINT, signal.SIGTERM):
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, pass_on)

    for index, device in enumerate(devices):
        shard, folder = f"{index}/{len(devices)}", f"{out}/shards/{index}"
        say(f"Shard {shard} runs on {device}; its log is {folder}.log")
        arguments = [*flags, "--device", device, "--shard", shard, "--out", folder]
        with open(f"{folder}.log", "ab") as log:
            streams = {"stdin": DISCARD, "stdout": log, "stderr": log}
            jobs.append(start([program, *arguments], preexec_fn=ignore_the_keyboard, **streams))

    all_ran = True
    for index, job in enumerate(jobs):
        if wait(job) == BAD_USAGE:
            all_ran = False
            with open(f"{out}/shards/{index}.log", "rb") as lines:
                show(b"".join(deque(lines, LOG_LINES_SHOWN)), sys.stderr)
    return all_ran


def forget_refused(folder: Path, shard_count: int) -> None:
    """So that the corrected command needs no --resume."""
    for index in range(shard_count):
        if not (folder / str(index)).is_dir():
            (folder / f"{index}.log").unlink(missing_ok=True)
    remove_if_empty(folder)


def main(checkout: Checkout, arguments: list[str]) -> int:
    options = read_options(arguments, USAGE, ["--out", "--devices"])
    out = options.required_folder("--out")
    checkout.build_or_exit()
    devices = choose_devices(checkout.program, options.last("--devices"))
    if not devices:
        raise Refusal("there is no GPU; see sdpa-bench backends")
    if os.path.exists(f"{out}/shards") and "--resume" not in options.flags:
        raise Refusal(
            f"{out} has the shards of an earlier run; add --resume, or choose another --out"
        )

    shards.claim(out, len(devices))
    if not run_shards(checkout.program, devices, out, options.flags):
        forget_refused(Path(out, "shards"), len(devices))
        return BAD_USAGE
    return shards.merge(checkout.program, out, options.flags)
