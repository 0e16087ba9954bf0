"""Starts a tool for tools/lib/python.sh. Usage: __main__.py ROOT BUILD TOOL [ARGUMENT...]"""

from __future__ import annotations

import importlib
import os
import signal
import sys
import traceback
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
# Python's own status would be 1, which is that of a failed gate. This one stops git bisect.
CRASHED = 255


def restore_locale() -> None:
    """In the C locale Python sets LC_CTYPE, and every command that it starts would inherit that."""
    given = Path("/proc/self/environ").read_bytes().split(b"\0")
    os.environ.pop("LC_CTYPE", None)
    for name, _, value in (entry.partition(b"=") for entry in given):
        if name == b"LC_CTYPE":
            os.environb[name] = value


def main(root: str, build: str, tool: str, *arguments: str) -> int:
    restore_locale()
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    sys.path.append(f"{root}/python")
    from sdpa_bench.tools.checkout import Checkout
    from sdpa_bench.tools.process import Refusal, describe, say

    module = importlib.import_module(f"sdpa_bench.tools.{MODULES[tool]}")
    try:
        return module.main(Checkout(Path(root), Path(build)), list(arguments))
    except Refusal as error:
        say(f"tools/{tool}: {error}")
        return error.status
    except OSError as error:
        say(f"tools/{tool}: {describe(error)}")
        return Refusal.USUAL_STATUS


if __name__ == "__main__":
    try:
        sys.exit(main(*sys.argv[1:]))
    except Exception:
        try:
            traceback.print_exc()
        finally:
            os._exit(CRASHED)  # also where stderr is what failed
