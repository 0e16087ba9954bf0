"""Runs sdpa-bench in steps, each into a folder of its own."""

import json
import sys
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from ..process import Refusal, capture, run, say, tee
from .runs import Json, read_run


def cases_of(program: Path, config: str) -> list[Json]:
    status, text = capture([program, "flops", config, "--json"])
    if status != 0:
        raise Refusal(f"the cases of {config} could not be listed; the reason is above")
    cases: list[Json] = json.loads(text)
    return cases


@dataclass
class Bench:
    program: Path
    out: Path
    flags: list[str]  # for every step

    def command(self, name: str, *arguments: str | Path) -> list[str | Path]:
        return [self.program, *arguments, *self.flags, "--out", self.out / name]

    def run(self, name: str, *arguments: str | Path, under: Sequence[str] = ()) -> Json:
        """A step that the later ones need. Its output goes to stderr. It may have faults."""
        status = run([*under, *self.command(name, *arguments)], stdout=sys.stderr)
        if status not in (0, 1) or not (self.out / name / "results.json").exists():
            raise Refusal(f"the step '{name}' could not run; the reason is above")
        return read_run(self.out / name)

    def attempt(self, name: str, *arguments: str | Path, screen: IO[Any]) -> int:
        """A step that may fail. Its output also goes to NAME.txt, and its status to steps.tsv."""
        began = time.monotonic()
        status = tee(self.command(name, *arguments), self.out / f"{name}.txt", screen)
        line = f"{name}\texit {status}\t{time.monotonic() - began:.0f} s"
        with (self.out / "steps.tsv").open("a") as file:
            print(line, file=file)
        say(line)
        return status

    def write_config(self, name: str, config: Json) -> Path:
        path = self.out / f"{name}.yaml"
        path.write_text(json.dumps(config) + "\n")
        return path
