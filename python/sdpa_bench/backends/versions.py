"""Holds a library to its least version."""

import importlib
import importlib.metadata
import math
import re
from typing import NamedTuple

from sdpa_bench.backends.requirements import install_command
from sdpa_bench.bridge.exceptions import Unsupported


def is_at_least(version: str, least: str) -> bool:
    """Compares the numbers that `least` has. NVIDIA's 2.5.0a0+e000cf0 thus counts as 2.5."""
    parts = re.match(r"(\d+)\.(\d+)(?:\.(\d+))?(?:b(\d+))?", version)
    if not parts:
        return False
    major, minor, patch, beta = parts.groups()
    found = [int(major), int(minor), int(patch or 0), int(beta) if beta else math.inf]
    return found >= [int(number) for number in re.findall(r"\d+", least)]


class Library(NamedTuple):
    name: str
    package: str  # as pip knows it
    least: str
    module: str = ""  # whose __version__ to read; else the package's metadata tells

    def version(self) -> str:
        if self.module:
            return str(importlib.import_module(self.module).__version__)
        return importlib.metadata.version(self.package)

    def is_at_least(self, least: str) -> bool:
        return is_at_least(self.version(), least)

    def require(self, least: str = "", user: str = "this backend") -> None:
        least = least or self.least
        if not self.is_at_least(least):
            command = install_command(f"'{self.package}>={least}'")
            raise Unsupported(
                f"{self.name} {self.version()} is too old: {user} needs {least} or later. "
                f"Upgrade it with: {command}"
            )
