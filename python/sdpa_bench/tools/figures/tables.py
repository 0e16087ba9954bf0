"""Figures against their targets, as Markdown."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from enum import Enum

TIMES, SHARE = "{:.2f}×", "{:.1%}"  # forms of a figure


class Verdict(Enum):
    MET = "met"
    MISSED = "missed"
    NOT_MEASURED = "not measured"
    NO_TARGET = ""


def verdict_of(
    values: Sequence[float], least: float | None = None, most: float | None = None
) -> Verdict:
    """Each value must keep to the limits. NaN keeps to none."""
    if not values:
        return Verdict.NOT_MEASURED
    if least is None and most is None:
        return Verdict.NO_TARGET
    holds = all((least is None or x >= least) and (most is None or x <= most) for x in values)
    return Verdict.MET if holds else Verdict.MISSED


@dataclass
class Figure:
    """A row of a table. Without a limit it is only shown."""

    name: str
    form: str  # for str.format
    values: Callable[[], Sequence[float]]  # a LookupError says why there are none
    least: float | None = None
    most: float | None = None

    def target(self) -> str:
        limits = {"≥": self.least, "≤": self.most}
        bounds = [f"{sign} {self.form.format(x)}" for sign, x in limits.items() if x is not None]
        return " and ".join(bounds) or "none"

    def judge(self) -> tuple[str, Verdict]:
        try:
            values = self.values()
        except LookupError as gap:
            return str(gap), Verdict.NOT_MEASURED
        ends = dict.fromkeys(self.form.format(end(values)) for end in (min, max) if values)
        return " to ".join(ends), verdict_of(values, self.least, self.most)


def cell(text: str) -> str:
    """On one line, with nothing that Markdown or a terminal would act on."""
    printable = "".join(letter if letter.isprintable() else " " for letter in text)
    return re.sub(r"[][\\`*<|&~$]|\b_|_\b", r"\\\g<0>", " ".join(printable.split()))


def markdown(head: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [head, ["---"] * len(head), *rows]
    return "\n".join(f"| {' | '.join(map(cell, line))} |" for line in lines)


def figure_table(figures: Iterable[Figure]) -> tuple[str, bool]:
    """Gives the table, and whether every figure was measured and met its target."""
    rows, all_hold = [], True
    for figure in figures:
        measured, verdict = figure.judge()
        rows.append([figure.name, figure.target(), measured, verdict.value])
        all_hold &= verdict in (Verdict.MET, Verdict.NO_TARGET)
    return markdown(["figure", "target", "measured", ""], rows), all_hold
