"""Starts a tool for tools/lib/python.sh. Usage: __main__.py ROOT BUILD TOOL [ARGUMENT...]"""

from __future__ import annotations

import importlib
import sys
from pathlib import Path

# Each has `main(checkout, arguments) -> int`.
MODULES = {
    "ab": "gate.ab",
    "figures/take": "figures.take",
    "gpu-check": "gpu_check.command",
    "gpus": "gate.gpus",
    "hopper": "hopper.command",
    "nightly": "gate.nightly",
    "slurm": "gate.slurm",
    "slurm merge": "gate.shards",
}


def main(root: str, build: str, tool: str, *arguments: str) -> None:
    sys.path.append(f"{root}/python")
    from sdpa_bench.tools.checkout import Checkout
    from sdpa_bench.tools.entry import run_and_exit

    def start() -> int:
        module = importlib.import_module(f"sdpa_bench.tools.{MODULES[tool]}")
        return module.main(Checkout(Path(root), Path(build)), list(arguments))

    run_and_exit(f"tools/{tool}", start)


if __name__ == "__main__":
    main(*sys.argv[1:])
