"""What `use` gains in a real model, and whether the run foretold it. in_model.py measures."""

import json
import os
import sys
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from statistics import median

from ..process import Refusal, run
from .runs import Json
from .tables import Figure, figure_table

STEPS = ("fp32", "bf16", "overhead")
_SIDES = {"today": "PyTorch", "best": "use"}


def measure(root: Path, out: Path, steps: Sequence[str]) -> None:
    python = Path(os.environ.get("SDPA_PYTHON") or "python3")
    python = python / "bin/python" if python.is_dir() else python
    start = ["env", f"PYTHONPATH={root}/python", str(python), "-m"]
    for step in steps:
        command = [*start, "sdpa_bench.tools.figures.in_model", step, str(out)]
        if run(command, stdout=sys.stderr) != 0:
            raise Refusal(f"the step '{step}' could not run; the reason is above")


def _generation_figures(dtype: str, found: Json) -> Iterator[Figure]:
    pairs = found["pairs"]

    def figure(name: str, form: str, *values: float, **limits: float | None) -> Figure:
        return Figure(f"{dtype}: {name}", form, partial(list, values), **limits)

    def ratios(part: str) -> list[float]:
        return [pair["best"][part] / pair["today"][part] for pair in pairs]

    def time_us(side: str, part: str) -> float:
        return median(pair[side][part] for pair in pairs)

    same = sum(pair["best"]["tokens"] == pair["today"]["tokens"] for pair in pairs) / len(pairs)
    yield figure("pairs with the same tokens", "{:.0%}", same, least=1 if dtype == "fp32" else None)
    for phase in ("prefill", "decode"):
        yield figure(f"{phase} attention with PyTorch", "{:.0f} ms", time_us("today", phase) / 1e3)
        yield figure(
            f"{phase} attention under use, of that", "{:.2f}", median(ratios(phase)), most=0.6
        )
        for side, name in _SIDES.items():
            ratio = found["predicted"][phase][f"{side}_us"] / time_us(side, phase)
            yield figure(
                f"{phase} with {name}, predicted over measured",
                "{:.2f}",
                ratio,
                least=0.75,
                most=1.25,
            )
    yield figure("generate with PyTorch", "{:.2f} s", time_us("today", "generate") / 1e6)
    yield figure("generate under use, of that", "{:.2f}", median(ratios("generate")), most=1)
    yield figure("the same, in each pair", "{:.2f}", *ratios("generate"))
    yield figure("capture and run", "{:.0f} s", found["seconds"], most=30)


def _overhead_figures(found: Json) -> Iterator[Figure]:
    for dtype, times in found.items():
        name = f"{dtype}: attention on a new shape, beyond the kernel's {times['kernel']:.0f} µs"
        yield Figure(name, "{:.1f} µs", partial(list, [times["call"] - times["kernel"]]), most=15)


def report(out: Path, steps: Sequence[str]) -> tuple[str, bool]:
    figures: list[Figure] = []
    for step in steps:
        found = json.loads((out / f"{step}.json").read_bytes())
        figures += (
            _overhead_figures(found) if step == "overhead" else _generation_figures(step, found)
        )
    return figure_table(figures)
