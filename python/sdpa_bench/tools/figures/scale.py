"""How the harness itself scales, for docs/architecture.md. Take it on an idle machine."""

import json
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

from ..process import DISCARD, Refusal, run
from .bench import Bench
from .tables import Figure, figure_table

Measured = tuple[str, str, float]  # a figure's name, form and value
MS, SECONDS = "{:.1f} ms", "{:.2f} s"
FLASH = ("--device", "cpu", "--backend", "flash", "--force")


def seconds(bench: Bench, command: Sequence[str | Path], times: int = 1) -> float:
    log = bench.out / "stderr.txt"
    spent = []
    for _ in range(times):
        with log.open("wb") as errors:
            began = time.perf_counter()
            status = run(command, stdout=DISCARD, stderr=errors)
            spent.append(time.perf_counter() - began)
        if status != 0:
            raise Refusal(f"sdpa-bench exited with {status}; see {log}")
    return statistics.median(spent)


def config_of(bench: Bench, cases: int) -> Path:
    """Tiny cases, of the same mean size however many there are."""
    sweep = {
        "shape": [1, 1, 1, 8],
        "seq": list(range(1, 11)),
        "scale": [n / cases for n in range(1, cases // 10 + 1)],
    }
    return bench.write_config(str(cases), {"sweeps": [sweep]})


def start(bench: Bench) -> Iterator[Measured]:
    for words in (["--help"], ["flops", "flop-counter"]):
        yield " ".join(words), MS, 1e3 * seconds(bench, [bench.program, *words], times=9)


def flops(bench: Bench) -> Iterator[Measured]:
    command: list[str | Path] = [bench.program, "flops", config_of(bench, 100_000)]
    yield "flops of 100,000 cases", SECONDS, seconds(bench, command, times=3)
    yield "the same as JSON", SECONDS, seconds(bench, [*command, "--json"], times=3)


def support(bench: Bench) -> Iterator[Measured]:
    small, large = (
        seconds(bench, bench.command("support", "support", config_of(bench, cases), *FLASH))
        for cases in (1000, 10_000)
    )
    yield "support of 1,000 cases", SECONDS, small
    yield "support of 10,000 cases", SECONDS, large
    yield "the second against the first", "{:.1f}×", large / small


def timed(bench: Bench) -> Iterator[Measured]:
    cases = 1000
    flags = [*FLASH, "--set", "max_rounds=3", "--trace"]
    whole = seconds(bench, bench.command("timed", config_of(bench, cases), *flags))
    events = json.loads((bench.out / "timed/trace.json").read_bytes())["traceEvents"]
    rounds = sum(event["dur"] for event in events if event["name"] == "measure") / 1e6
    yield "a timed result, outside its rounds", MS, 1e3 * (whole - rounds) / cases


def quick(bench: Bench) -> Iterator[Measured]:
    command = bench.command("quick", "--shape", "1,8,512,64", "--quick", *FLASH)
    yield "--quick on one case", SECONDS, seconds(bench, command)


STEPS: dict[str, Callable[[Bench], Iterator[Measured]]] = {
    step.__name__: step for step in (start, flops, support, timed, quick)
}


def measure(bench: Bench, names: Sequence[str]) -> None:
    for name in names:
        path = bench.out / f"{name}.json"
        path.unlink(missing_ok=True)
        path.write_text(json.dumps(list(STEPS[name](bench))) + "\n")


def report(out: Path, names: Sequence[str]) -> tuple[str, bool]:
    rows = [row for name in names for row in json.loads((out / f"{name}.json").read_bytes())]
    return figure_table(Figure(name, form, partial(list, [value])) for name, form, value in rows)
