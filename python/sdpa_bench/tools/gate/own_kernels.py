"""sdpa-bench's own backends, as the subject of a gate."""

from __future__ import annotations

from pathlib import Path

from ..checkout import Checkout
from ..process import run, say
from .files import copy_backends, remove
from .git import title_of
from .state import State
from .subject import NewSide, Program, builds_with_log


class OwnKernels:
    def __init__(self, checkout: Checkout) -> None:
        self._checkout = checkout
        self.root = checkout.root
        self.default_config = f"{checkout.root}/configs/nightly.yaml"
        self.cache = checkout.build / "ab"
        # One clone serves every revision, so that a build compiles only what differs from the last.
        self._clone = Checkout(self.cache / "checkout", self.cache / "checkout/build")

    def _builds(self, commit: str, target: str) -> bool:
        say(f"Building {title_of(self.root, commit)}")
        clone = self._clone.root
        commands: list[list[str | Path]] = [
            ["git", "-C", clone, "checkout", "--quiet", "--force", "--detach", commit],
            [self._clone.build_script, target],
        ]
        if not (clone / ".git").is_dir():
            commands.insert(
                0, ["git", "clone", "--quiet", "--shared", "--no-checkout", self.root, clone]
            )
        return all(run(command) == 0 for command in commands)

    def build_old(self, commit: str) -> Path | None:
        if not (self.cache / commit).is_dir():
            if not self._builds(commit, "backends"):
                return None
            remove(self.cache / "unfinished")
            copy_backends(self._clone.build, self.cache / "unfinished")
            (self.cache / "unfinished").rename(self.cache / commit)
        return self.cache / commit

    def build_new(self, commit: str | None) -> NewSide | None:
        built = self._clone if commit else self._checkout
        is_built = self._builds(commit, "all") if commit else run([built.build_script]) == 0
        return NewSide(Program(built.program)) if is_built else None

    def build_night(self, state: State, name: str, work: Path) -> NewSide | None:
        if not builds_with_log([self._checkout.build_script], work / "build.log"):
            return None
        copy_backends(self._checkout.build, work)
        return NewSide(Program(self._checkout.program))

    def accepted_build(self, state: State) -> Path:
        return state.accepted.resolve()
