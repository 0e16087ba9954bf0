"""The GPU figures of the README and the docs. Each step prints its own report."""

import sys
from collections.abc import Sequence
from pathlib import Path

from ..process import DISCARD, Refusal, run
from .bench import Bench

OURS = "flash,efficient,cudnn"
STEPS = {
    "llm": "llm",
    "grid": f"paper --backend {OURS} --baseline cudnn --quick",
    "paper": f"paper --backend {OURS},torch.cudnn,torch.flash,torch.efficient --baseline cudnn",
    "training": f"training --backend {OURS},torch.flash --baseline cudnn",
    "serving": f"serving --backend {OURS} --baseline cudnn",
    "vision": f"vision --backend math,{OURS},torch.auto",
    "counters": f"flop-counter --backend math,{OURS},torch.flash --counters",
    "efficient-tuning": "efficient-tuning",
}


def require_gpu(program: Path) -> None:
    listing: list[str | Path] = [program, "backends", "--device", "cuda", "--backend"]
    if run([*listing, "math"], stdout=sys.stderr) == 0:
        return
    # It may be `math` alone that is missing.
    for backend in ("efficient", "torch.auto"):
        if run([*listing, backend], stdout=DISCARD, stderr=DISCARD) == 0:
            return
    raise Refusal("this build cannot use a GPU here, so nothing was run", status=1)


def measure(bench: Bench, names: Sequence[str]) -> bool:
    """Whether every step passed. One that fails does not stop the rest."""
    statuses = [
        bench.attempt(name, *STEPS[name].split(), "--device", "cuda", "--resume", screen=sys.stdout)
        for name in names
    ]
    return not any(statuses)
