"""Takes the steps of cpu.py, and writes their report. It names no host, path or commit."""

import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from .bench import Bench
from .cpu import STEPS
from .runs import Json, Run, has_read_loop, of_read_loop, read_run, time_us
from .tables import cell, figure_table, markdown

MACHINE = ("device", "processor", "cores", "cache", "arithmetic")  # of a run's environment
LIBRARIES = {
    "torch": "PyTorch",
    "onednn": "oneDNN",
    "onnxruntime": "ONNX Runtime",
    "openvino": "OpenVINO",
    "python": "Python",
}


def measure(bench: Bench, names: Sequence[str], configs: Path) -> None:
    for name in names:
        step = STEPS[name]
        if isinstance(step.config, str):
            config = configs / step.config
        else:
            config = bench.write_config(name, {"name": f"cpu-{name}", **step.config})
        # A step that cannot start must not leave an earlier run to pass for its own.
        (bench.out / name / "results.json").unlink(missing_ok=True)
        # A peer's fault gives status 1, and shows in the figures.
        bench.attempt(name, config, "--device", "cpu", "--force", "--allow-code", screen=sys.stderr)


def facts(runs: Iterable[Run]) -> Iterator[tuple[str, str]]:
    for run in runs:
        environment = run.data["environment"]
        yield from ((key, environment[key]) for key in MACHINE if key in environment)
        for result in run.data["results"]:
            if "isa" in result["notes"]:
                yield "paths of flash", result["notes"]["isa"]
        yield "sdpa-bench", environment["version"]
        for notes in (backend["notes"] for backend in run.data["backends"]):
            yield from ((name, notes[key]) for key, name in LIBRARIES.items() if key in notes)


def fact_list(runs: Iterable[Run]) -> str:
    """Where the runs differ, it has every value."""
    values: dict[str, set[str]] = {}
    for name, value in facts(runs):
        values.setdefault(name, set()).add(value)
    return "\n".join(f"- {name}: {cell('; '.join(sorted(each)))}" for name, each in values.items())


def step_row(name: str, run: Run) -> list[str]:
    measure = run.data["measure"]
    rounds = f"{measure['min_rounds']} to {measure['max_rounds']}"
    conditions = [str(measure["threads"]), measure["cache"], rounds, f"{measure['budget_s']:g} s"]
    return [name, run.data["started"].partition("T")[0], *conditions]


def loop_share(result: Json) -> str:
    return f"{of_read_loop(result):.0%}" if has_read_loop(result) else ""


def case_table(run: Run) -> str:
    try:
        rows = [
            [
                ours["id"],
                f"{time_us(ours):.0f}",
                f"{run.of_peak(ours):.0%}",
                loop_share(ours),
                peer["backend"],
                peer["notes"].get("form", ""),
                f"{time_us(peer):.0f}",
                loop_share(peer),
                f"{time_us(peer) / time_us(ours):.2f}",
            ]
            for ours, peer in run.races()
        ]
    except LookupError as gap:
        return f"There is no table: {cell(str(gap))}."
    head = ["case", "flash, µs", "of peak", "of the read loop", "best peer", "its form", "its µs"]
    return markdown([*head, "of the read loop", "ratio"], rows)


def report(out: Path, names: Sequence[str]) -> tuple[str, bool]:
    """Gives Markdown, and whether every target holds."""
    runs = {name: Run(read_run(out / name)) for name in names}
    figures = [figure for name, run in runs.items() for figure in STEPS[name].figures(run)]
    table, all_hold = figure_table(figures)
    head = ["step", "date", "threads", "cache", "rounds", "budget"]
    parts = [fact_list(runs.values()), markdown(head, map(step_row, runs, runs.values()))]
    parts += ["## Targets", table]
    for name, run in runs.items():
        if title := STEPS[name].cases_title:
            parts += [f"## {title}", case_table(run)]
    return "\n\n".join(parts), all_hold


def publish(text: str, name: str, root: Path) -> Path:
    path = root / f"reports/published/{name}.md"
    path.parent.mkdir(parents=True, exist_ok=True)
    origin = (
        f"Made by `tools/figures/take cpu --publish {name}`.\n"
        "Times are medians. A ratio is the peer's time over that of `flash`, within one run."
    )
    path.write_text(f"# CPU `flash` on {name}\n\n{origin}\n\n{text}\n", encoding="utf-8")
    return path
