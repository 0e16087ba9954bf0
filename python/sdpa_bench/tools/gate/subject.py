"""What the gate's scripts build and measure: sdpa-bench's own kernels, or the user's project."""

from __future__ import annotations

import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from ..process import describe, run, say, tee
from .state import State


@dataclass(frozen=True)
class Program:
    """sdpa-bench, and how to start it."""

    path: Path
    environment: dict[str, str] | None = None

    def run(self, *arguments: str | Path, **streams: Any) -> int:
        return run([self.path, *arguments], env=self.environment, **streams)


@dataclass(frozen=True)
class NewSide:
    """A version that has been built: the program, and the flags that make it run that version."""

    program: Program
    flags: Sequence[str | Path] = ()


class Subject(Protocol):
    @property
    def root(self) -> Path:
        """Of its git repository."""

    @property
    def default_config(self) -> str: ...

    @property
    def cache(self) -> Path:
        """The folder in which `build_old` and `build_new` work. The caller holds its lock."""

    def build_old(self, commit: str) -> Path | None:
        """What --against takes, or None if it does not build."""

    def build_new(self, commit: str | None) -> NewSide | None:
        """Of the working tree, unless a commit is named."""

    def build_night(self, state: State, name: str, work: Path) -> NewSide | None:
        """Of the working tree, such that the night `name`, made in `work`, can be a baseline."""

    def accepted_build(self, state: State) -> Path:
        """What --against takes."""


def builds_with_log(command: Sequence[str | Path], log: Path, **options: Any) -> bool:
    try:
        return tee(command, log, sys.stderr, stderr=subprocess.STDOUT, **options) == 0
    except OSError as error:
        say(describe(error))
        log.write_text(describe(error))
        return False
