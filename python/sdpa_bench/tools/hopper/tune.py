"""Verifies and times the Hopper variants and schedules against the dispatcher's own choice."""

import re
from collections import defaultdict
from pathlib import Path

from ..figures.bench import Bench
from ..figures.runs import Json, faults, times_by_case
from ..figures.tables import markdown
from ..process import Refusal

# Options that are tried on every case, with the variant that the dispatcher picks.
SETTINGS = (
    "forward=mma",
    "forward=wgmma",
    "schedule=strided",
    "schedule=drawn",
    "schedule=paired",
    "l2_percent=12",
    "l2_percent=50",
    "shares=1",
    "shares=4",
)


def family(variant: str) -> tuple[str, bool]:
    """Variants of one family take the same cases: d64v64m128n128s3 is of ("d64v64", False)."""
    return re.split("[ms]", variant)[0], "-general" in variant


def race(bench: Bench, name: str, arguments: list[str], plugin: Path, settings: list[str]) -> Json:
    """One run of the dispatcher's choice, called "auto", and of a backend for each setting."""
    flags = ["--backend", f"auto={plugin}"]
    for setting in settings:
        backend = setting.replace("=", "-")
        flags += ["--backend", f"{backend}={plugin}", "--option", f"{backend}.{setting}"]
    return bench.run(name, *arguments, *flags)


def cases_by_family(run: Json) -> dict[tuple[str, tuple[str, bool]], list[str]]:
    cases = defaultdict(list)
    for result in run["results"]:
        if result["backend"] == "forward-wgmma" and result["status"] == "ok":
            which = "forward" if result["case"]["pass"] == "forward" else "backward"
            cases[which, family(result["notes"][which])].append(result["id"])
    return cases


def rankings(run: Json) -> list[list[str]]:
    autos = {result["id"]: result for result in run["results"] if result["backend"] == "auto"}
    rows = []
    for case, times in times_by_case(run["results"]).items():
        if "auto" not in times:
            continue
        notes = autos[case]["notes"]
        choice = " ".join(
            notes[key] for key in ("forward", "schedule", "backward", "shares") if key in notes
        )
        auto = times.pop("auto")
        ranked = sorted(times, key=times.__getitem__)
        others = ", ".join(f"{name} {auto / times[name]:.3f}" for name in ranked)
        rows.append([case, choice, f"{auto:.1f}", others])
    return rows


def tune(bench: Bench, config: str, plugin: Path) -> tuple[str, bool]:
    """Gives a summary, and whether every variant that ran was right."""
    plugin = plugin.resolve()
    runs = [race(bench, "schedules", [config], plugin, list(SETTINGS))]
    auto = runs[0]["backends"][0]
    if auto.get("unavailable"):
        raise Refusal(auto["unavailable"])
    variants = {
        which: auto["notes"][f"{which}_variants"].split() for which in ("forward", "backward")
    }
    # Each backend is a process with its own context, so one family runs at a time.
    for (which, kin), cases in cases_by_family(runs[0]).items():
        settings = [f"{which}={name}" for name in variants[which] if family(name) == kin]
        if settings:
            name = f"{which}-{kin[0]}{'-general' * kin[1]}"
            only = f"^({'|'.join(map(re.escape, cases))})$"
            runs.append(race(bench, name, [config, "--filter", only], plugin, settings))

    results = [result for run in runs for result in run["results"]]
    tried = {result["backend"] for result in results if result["status"] == "ok"}
    untried = [
        name for which in variants for name in variants[which] if f"{which}-{name}" not in tried
    ]
    rows = sorted(row for run in runs for row in rankings(run))
    parts = [markdown(["case", "chosen", "µs", "speed of others ÷ chosen"], rows)]
    if untried:
        parts.append(f"Not timed on any case: {', '.join(untried)}.")
    if wrong := faults(results):
        columns = ["backend", "id", "status", "reason"]
        parts.append(markdown(columns, ([fault[key] for key in columns] for fault in wrong)))
    return "\n\n".join(parts), bool(rows) and not wrong
