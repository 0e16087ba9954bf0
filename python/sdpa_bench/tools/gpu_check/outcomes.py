"""What a command of tools/gpu-check has shown, read from the files that it left."""

import json
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from enum import Enum
from pathlib import Path
from statistics import geometric_mean

from ..figures import runs
from ..figures.runs import Json


class Verdict(Enum):
    PASSED = "passed"
    FAILED = "FAILED"
    CUT = "CUT SHORT"
    SKIPPED = "skipped"  # there was no time, or nothing in it could be run
    UNAVAILABLE = "unavailable"  # a backend that this host need not have


@dataclass
class Outcome:
    verdict: Verdict
    detail: str = ""
    faults: list[str] = field(default_factory=list)


def _lines_of(path: Path) -> list[Json]:
    """A killed writer may have left the last line unfinished, or no file."""
    lines = []
    with suppress(OSError, ValueError):
        for line in path.read_bytes().splitlines():
            lines.append(json.loads(line))
    return lines


def _tally(words: Iterable[str]) -> str:
    return ", ".join(f"{count} {word}" for word, count in Counter(words).most_common())


def _conclude(status: int | None, faults: list[str], any_passed: bool, detail: str) -> Outcome:
    if status is None and faults:
        return Outcome(Verdict.FAILED, f"{detail}; cut short", faults)
    if status is None:
        return Outcome(Verdict.CUT, detail or "nothing was finished")
    if faults or status != 0:
        return Outcome(Verdict.FAILED, detail if faults else _exited(status, detail), faults)
    return Outcome(Verdict.PASSED if any_passed else Verdict.SKIPPED, detail or "nothing ran")


def _exited(status: int, detail: str) -> str:
    return f"exit status {status}" + (f" after {detail}" if detail else "")


def of_listing(status: int | None) -> Outcome:
    return _conclude(status, [], True, "see below" if status == 0 else "")


def of_tests(record: Path, status: int | None) -> Outcome:
    """`record` is that of plugin/gpu_pytest.py."""
    tests = {line["test"]: line for line in _lines_of(record)}
    faults = [f"{t}: {line['reason']}" for t, line in tests.items() if line["outcome"] == "failed"]
    unfinished = [
        f"{t}: did not finish" for t, line in tests.items() if line["outcome"] == "running"
    ]
    outcomes = [line["outcome"].replace("running", "unfinished") for line in tests.values()]
    if status is None and not faults:
        return Outcome(Verdict.CUT, _tally(outcomes) or "nothing was finished", unfinished)
    return _conclude(status, faults + unfinished, "passed" in outcomes, _tally(outcomes))


def _speeds(results: list[Json], baseline: str) -> str:
    """Of each backend over the baseline's, in geometric mean over the cases that both have."""
    times = {
        (r["id"], r["backend"]): r["time_us"]["median"] for r in results if r["status"] == "ok"
    }
    ratios = defaultdict(list)
    for (case, backend), time_us in times.items():
        if backend != baseline and (case, baseline) in times:
            ratios[backend].append(times[case, baseline] / time_us)
    return ", ".join(f"{name} {geometric_mean(each):.2f}x" for name, each in ratios.items())


def of_run(
    folder: Path,
    status: int | None,
    baseline: str | None = None,
    is_needed: Callable[[float], bool] = lambda capability: True,
) -> Outcome:
    """From the journal of sdpa-bench, which outlives a kill.

    A run with a `baseline` has to compare something with it. Where none of a run's backends is
    available, `is_needed` says whether a GPU of this compute capability should have had them.
    """
    head, *cases = _lines_of(folder / "journal.jsonl") or [{"backends": []}]
    # A fault has a line of its own, and comes again once its case is finished.
    latest = {(r["id"], r["backend"]): r for case in cases for r in case["results"]}
    results = list(latest.values())
    faults = [
        f"{result['backend']} {result['id']}: {result['status']}: {result['reason']}"
        for result in runs.faults(results)
    ]
    absences = [backend["unavailable"] for backend in head["backends"]]
    if results and all(absences) and status is not None and not faults:
        needed = is_needed(float(head["environment"]["capability"]))
        return Outcome(Verdict.FAILED if needed else Verdict.UNAVAILABLE, "; ".join(absences))
    statuses = [result["status"] for result in results]
    if baseline is None or not results:
        return _conclude(status, faults, "ok" in statuses, _tally(statuses))
    speeds = _speeds(results, baseline)
    compared = f"speed over {baseline}: {speeds}" if speeds else f"no comparison with {baseline}"
    return _conclude(status, faults, bool(speeds), f"{_tally(statuses)}; {compared}")
