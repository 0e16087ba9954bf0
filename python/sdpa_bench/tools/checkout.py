"""Where a tool finds the project."""

from __future__ import annotations

import sys
from dataclasses import dataclass
from pathlib import Path

from .process import run


@dataclass(frozen=True)
class Checkout:
    """A clone, or the unpacked archive of tools/pack."""

    root: Path
    build: Path

    @property
    def program(self) -> Path:
        return self.build / "bin/sdpa-bench"

    @property
    def build_script(self) -> Path:
        return self.root / "tools/build"

    def build_or_exit(self) -> None:
        if status := run([self.build_script]):
            sys.exit(status)
