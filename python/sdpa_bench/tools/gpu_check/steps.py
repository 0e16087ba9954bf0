"""The steps of tools/gpu-check, and how its time is shared among them."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from ..checkout import Checkout
from .outcomes import Outcome, Verdict, of_listing, of_run, of_tests
from .process import KILLING_S, run_limited

# A backend that hangs costs so much of its step, and five times that while it prepares.
STEP_OF_A_BACKEND = ("--set", "timeout=10s")


@dataclass
class Step:
    name: str
    share: float  # its seconds in ten minutes, if all before it use up theirs
    command: Sequence[str | Path]
    judge: Callable[[int | None], Outcome]  # given the exit status, or None if it was cut short


@dataclass
class Done:
    step: Step
    outcome: Outcome
    seconds: float = 0
    limit_s: float = 0

    @property
    def is_fine(self) -> bool:
        return self.outcome.verdict in (Verdict.PASSED, Verdict.UNAVAILABLE)


def steps_of(checkout: Checkout, folder: Path) -> list[Step]:
    program, tools = checkout.program, checkout.root / "tools"

    def tests(name: str, share: float, seconds_each: float) -> Step:
        record = folder / f"{name}.jsonl"
        command: list[str | Path] = [tools / "gpu-test", f"tests/e2e/test_gpu_{name}.py", "-v"]
        command += ["-p", "gpu_pytest", f"--record={record}", f"--seconds-each={seconds_each}"]
        command += ["-p", "no:cacheprovider", f"--basetemp={folder / name}"]
        return Step(name, share, command, partial(of_tests, record))

    def small(backend: str, share: float, is_needed: Callable[[float], bool]) -> Step:
        name = f"small-{backend}"
        command: list[str | Path] = [program, "support", "small", "--device", "cuda"]
        command += ["--backend", backend, "--out", folder / name, *STEP_OF_A_BACKEND]
        return Step(name, share, command, partial(of_run, folder / name, is_needed=is_needed))

    def figures(name: str, share: float, least: float = 0, baseline: str | None = None) -> Step:
        command: list[str | Path] = ["env", f"SDPA_BUILD={checkout.build}"]  # so it builds nothing
        command += [tools / "figures/take", "gpu", name, "--out", folder, "--", *STEP_OF_A_BACKEND]
        judge = partial(of_run, folder / name, baseline=baseline, is_needed=lambda c: c >= least)
        return Step(name, share, command, judge)

    return [
        # To list every backend, it would start PyTorch many times over.
        Step(
            "host", 20, [program, "backends", "--device", "cuda", "--backend", "math"], of_listing
        ),
        tests("timer", 45, seconds_each=20),
        tests("wrappers", 50, seconds_each=10),
        small("math", 20, lambda _: True),
        small("efficient", 25, lambda capability: capability >= 8),
        small("flash", 25, lambda capability: capability == 9),
        small("cudnn", 40, lambda _: False),
        small("torch.auto", 30, lambda _: False),
        figures("llm", 195),
        figures("grid", 130, least=8, baseline="cudnn"),
    ]


def last_lines(log: Path, count: int) -> list[str]:
    """A step that hangs may have printed without end."""
    with suppress(OSError), log.open("rb") as file:
        file.seek(max(0, log.stat().st_size - 20_000))
        return file.read().decode(errors="replace").splitlines()[-count:]
    return []


def run_steps(
    steps: Sequence[Step], folder: Path, deadline: float, cancelled: Callable[[], bool]
) -> Iterator[Done]:
    """Each step gets its share of the time that is left until `deadline`, a time.monotonic()."""
    variables = {"PYTHONUNBUFFERED": "1"}
    for index, step in enumerate(steps):
        began = time.monotonic()
        left_s = deadline - began - KILLING_S
        limit_s = left_s * step.share / sum(later.share for later in steps[index:])
        if cancelled() or limit_s <= 0:
            yield Done(step, Outcome(Verdict.SKIPPED, "interrupted" if cancelled() else "no time"))
            continue
        log = folder / f"{step.name}.log"
        status = run_limited(step.command, log, limit_s, variables, cancelled)
        try:
            outcome = step.judge(status)
        except (LookupError, TypeError, ValueError) as error:
            outcome = Outcome(Verdict.FAILED, f"what it wrote cannot be read: {error!r}")
        if outcome.verdict is Verdict.FAILED and not outcome.faults:
            outcome.faults = last_lines(log, 3)
        yield Done(step, outcome, time.monotonic() - began, limit_s)
