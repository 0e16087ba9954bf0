"""What a backend asks of the GPU, and how a user gets what is missing."""

import shlex
import sys

from sdpa_bench.bridge.exceptions import WrongDevice


def require_capability(found: int | None, least: int, what: str) -> None:
    """`found` is 75 on sm_75, and None on any device but NVIDIA's."""
    if found is not None and found < least:
        raise WrongDevice(f"{what} needs sm_{least} or later, and this GPU is sm_{found}")


def require_dtype(found: int | None, dtype: str, what: str = "bf16") -> None:
    """Before sm_80, a GPU has no bf16 arithmetic."""
    if dtype == "bf16":
        require_capability(found, 80, what)


def install_command(packages: str) -> str:
    return f"{shlex.quote(sys.executable)} -m pip install {packages}"
