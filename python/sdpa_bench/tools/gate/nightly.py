"""sdpa-bench-nightly and tools/nightly: one night of the regression gate."""

from __future__ import annotations

import json
import os
import re
from enum import Enum
from pathlib import Path

from ..checkout import Checkout
from ..process import Refusal, say
from .git import forget_callers_repository
from .options import names_cases, read_options
from .project import OPTIONS, Project, subject_of, usage_of
from .state import State
from .status import FAILED, INCONCLUSIVE, PASSED
from .subject import Program, Subject

USAGE = """\
Usage: {name} --state DIR [--repo DIR] [--build COMMAND] [--config FILE]
           [--threshold PERCENT] [FLAGS OF sdpa-bench...]
       {name} --state DIR --accept

Builds, runs FILE (the config `nightly`) paired against the last accepted build, and adds the night
to the history in DIR. --accept makes the latest night the baseline, slower or not.
Exit status: 0 passed, 1 failed, 3 inconclusive."""
PERCENTAGE = re.compile(r"([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]{1,2})?%?")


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


def add_history(program: Program, state: State, night: Path) -> None:
    if not (night / "results.json").is_file():
        return
    with (night / "summary.md").open("ab", buffering=0) as file:
        file.write(b"\n")
        out = state.folder / "history"
        if program.run("history", state.nights, "--out", out, "--format", "markdown", stdout=file):
            say("The history could not be brought up to date.")


def run_night(
    subject: Subject, state: State, config: list[str], threshold: str, flags: list[str]
) -> int:
    baseline = state.baseline()
    gate: list[str | Path] = []
    if baseline:
        gate = ["--against", subject.accepted_build(state), "--threshold", threshold]
    elif any(flag.partition("=")[0] == "--shard" for flag in flags):
        raise Refusal("the first night becomes the baseline, so it must be whole; drop --shard")
    name = state.next_name()
    work = state.begin_night()
    outcome: Outcome | None = Outcome.BROKEN_BUILD
    status = FAILED
    side = subject.build_night(state, name, work)
    if side:
        status = side.program.run(*config, *gate, *side.flags, "--out", work, *flags)
        outcome, status = judge(status, work, has_baseline=bool(baseline))
    if outcome is None:
        return status

    (work / "summary.md").write_bytes(summary(work, name, outcome, baseline))
    night = state.add_night(work, name, is_baseline=outcome is Outcome.PASSED)
    if side:
        add_history(side.program, state, night)
    state.drop_old_builds()
    say(f"Night {name} {outcome.value}. Summary: {night}/summary.md")
    return status


def main(harness: Checkout | Program, arguments: list[str], name: str = "tools/nightly") -> int:
    forget_callers_repository()
    names = ["--state", "--config", "--threshold", *OPTIONS]
    options = read_options(arguments, usage_of(USAGE, name, harness), names, ["--accept"])
    folder = options.required_folder("--state")
    if options.is_on("--accept"):
        if not os.path.isdir(folder):
            raise Refusal(f"{folder} has no nights")
        say(f"Night {State(folder).accept_latest()} is now the baseline.")
        return PASSED
    # The program does not see it on a first night.
    threshold = options.last("--threshold", "5")
    if not PERCENTAGE.fullmatch(threshold):
        raise Refusal(f"--threshold: '{threshold}' is not a percentage of 0 or more")
    subject = subject_of(harness, options)
    config = [options.last("--config", subject.default_config)]
    if isinstance(subject, Project) and not options.last("--config") and names_cases(options.flags):
        config = []
    return run_night(subject, State(folder), config, threshold, options.flags)
