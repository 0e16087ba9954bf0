"""tools/nightly: one night of the regression gate."""

from __future__ import annotations

import json
import os
import subprocess
import sys
from enum import Enum
from pathlib import Path

from ..checkout import Checkout
from ..process import Refusal, describe, run, say, tee
from .files import copy_backends
from .options import read_options
from .state import State
from .status import FAILED, INCONCLUSIVE, PASSED

USAGE = """\
Usage: tools/nightly --state DIR [--config FILE] [FLAGS OF sdpa-bench...]
       tools/nightly --state DIR --accept

Builds, runs FILE (configs/nightly.yaml) paired against the last accepted build, and adds the night
to the history in DIR. --accept makes the latest night the baseline, slower or not.
Exit status: 0 passed, 1 failed, 3 inconclusive."""


class Outcome(Enum):
    """Only a night that passed becomes the baseline."""

    PASSED = "passed"
    FAILED = "failed"
    BROKEN_BUILD = "failed: the build is broken; see build.log"
    INCONCLUSIVE = "was inconclusive, so the baseline stays"


def gate_outcome(night: Path) -> object:
    """The `outcome` of compare.json, or None where that cannot be read."""
    try:
        return json.loads((night / "compare.json").read_bytes())["outcome"]
    except (OSError, ValueError, LookupError, TypeError):
        return None


def judge(status: int, night: Path, has_baseline: bool) -> tuple[Outcome | None, int]:
    """The outcome and exit status of a night whose run exited with `status`.

    Bad usage is no night, and neither is a killed run: they have no outcome.
    """
    if status != PASSED:
        return {FAILED: Outcome.FAILED, INCONCLUSIVE: Outcome.INCONCLUSIVE}.get(status), status
    # The gate's own word, since --allow-inconclusive leaves no trace in the exit status.
    word = gate_outcome(night)
    if word == "passed" or not has_baseline:
        return Outcome.PASSED, PASSED
    return Outcome.INCONCLUSIVE, PASSED if word == "inconclusive" else INCONCLUSIVE


def summary(night: Path, name: str, outcome: Outcome, baseline: str | None) -> bytes:
    held_to = f"The baseline was night {baseline}." if baseline else "There was no baseline yet."
    head = os.fsencode(f"# Night {name} {outcome.value}\n\n{held_to}\n\n")
    for report in (night / "compare.md", night / "report.md"):
        if report.is_file():
            return head + report.read_bytes()
    return head


def add_history(program: Path, state: State, night: Path) -> None:
    if not (night / "results.json").is_file():
        return
    with (night / "summary.md").open("ab", buffering=0) as file:
        file.write(b"\n")
        out = state.folder / "history"
        if run(
            [program, "history", state.nights, "--out", out, "--format", "markdown"], stdout=file
        ):
            say("The history could not be brought up to date.")


def builds(checkout: Checkout, log: Path) -> bool:
    try:
        return tee([checkout.build_script], log, sys.stderr, stderr=subprocess.STDOUT) == 0
    except OSError as error:
        say(describe(error))
        log.write_text(describe(error))
        return False


def run_night(
    checkout: Checkout, state: State, config: str, threshold: str, flags: list[str]
) -> int:
    baseline = state.baseline()
    name = state.next_name()
    work = state.begin_night()
    outcome: Outcome | None = Outcome.BROKEN_BUILD
    status = FAILED
    if builds(checkout, work / "build.log"):
        copy_backends(checkout.build, work)
        against = ["--against", str(state.accepted.resolve()), "--threshold", threshold]
        status = run(
            [checkout.program, config, *(against if baseline else []), "--out", work, *flags]
        )
        outcome, status = judge(status, work, has_baseline=bool(baseline))
    if outcome is None:
        return status

    (work / "summary.md").write_bytes(summary(work, name, outcome, baseline))
    night = state.add_night(work, name, is_baseline=outcome is Outcome.PASSED)
    add_history(checkout.program, state, night)
    state.drop_old_builds()
    say(f"Night {name} {outcome.value}. Summary: {night}/summary.md")
    return status


def main(checkout: Checkout, arguments: list[str]) -> int:
    options = read_options(arguments, USAGE, ["--state", "--config", "--threshold"], ["--accept"])
    folder = options.required_folder("--state")
    if options.is_on("--accept"):
        if not os.path.isdir(folder):
            raise Refusal(f"{folder} has no nights")
        say(f"Night {State(folder).accept_latest()} is now the baseline.")
        return PASSED
    config = options.last("--config", f"{checkout.root}/configs/nightly.yaml")
    return run_night(
        checkout, State(folder), config, options.last("--threshold", "5"), options.flags
    )
