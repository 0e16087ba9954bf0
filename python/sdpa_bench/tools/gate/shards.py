"""The folder of a sweep in shards, which tools/gpus and tools/slurm fill, and its merge."""

from __future__ import annotations

import glob
import json
import os
from collections.abc import Sequence
from pathlib import Path

from ..checkout import Checkout
from ..process import Refusal, run, say
from .files import foreign
from .status import FAILED

# Those of a run's flags that bear on its reports.
REPORT_FLAGS = ("--allow-inconclusive", "--with-names")


def claim(out: str, count: int, *names: str) -> None:
    """Makes `out`/shards, unless the merge or these files would replace what is the user's."""
    _require_count(out, count)
    if not os.path.isdir(f"{out}/shards"):
        for name in ("results.json", "journal.jsonl", *names):
            if os.path.exists(f"{out}/{name}"):
                raise foreign(f"{out}/{name}")
    os.makedirs(f"{out}/shards", exist_ok=True)


def _require_count(out: str, count: int) -> None:
    """A further shard of another count would start, and then spoil every merge."""
    for journal in Path(out).glob("shards/*/journal.jsonl"):
        try:
            with journal.open("rb") as lines:
                earlier = json.loads(lines.readline())["shard"]["count"]
        except (ValueError, LookupError, TypeError):
            continue  # the shard itself judges a journal that is empty or damaged
        if earlier != count:
            raise Refusal(
                f"{out} has a run in {earlier} shards; resume it with as many, "
                "or choose another --out"
            )


def merge_arguments(out: str, flags: Sequence[str]) -> list[str] | None:
    """For sdpa-bench, whose report names the shards that are missing. None if all of them are."""
    found = [
        file
        for file in sorted(glob.glob(f"{glob.escape(out)}/shards/*/results.json"))
        # Those of a shard that was refused or never ran may be of other code.
        if os.path.isfile(file) and not os.path.exists(f"{os.path.dirname(file)}.pending")
    ]
    kept = [flag for flag in flags if flag in REPORT_FLAGS]
    return ["report", *found, "--out", out, "--force", *kept] if found else None


def merge(program: Path, out: str, flags: Sequence[str]) -> int:
    if arguments := merge_arguments(out, flags):
        return run([program, *arguments])
    say(f"No shard has run. Their logs are in {out}/shards.")
    return FAILED


def main(checkout: Checkout, arguments: list[str]) -> int:
    """The merge job of tools/slurm. Its arguments are the folder, then the run's flags."""
    return merge(checkout.program, arguments[0], arguments[1:])
