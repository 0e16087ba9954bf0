"""The folder of tools/nightly. A night appears whole or not at all; a link moves in one step."""

from __future__ import annotations

import os
import re
from pathlib import Path

from ..process import Refusal
from .files import foreign, remove, remove_if_empty, take_lock

NIGHT_NAME = re.compile("[0-9]+")
NEW_LINK = ".link"


def claim(folder: str) -> None:
    """These names are replaced or removed, so they must not be the user's."""
    for name in ("accepted", "latest", "summary.md", NEW_LINK):
        if Path(folder, name).exists() and not Path(folder, name).is_symlink():
            raise foreign(f"{folder}/{name}")
    if Path(folder, "unfinished").exists() and not Path(folder, "nights").is_dir():
        raise foreign(f"{folder}/unfinished")


class State:
    def __init__(self, folder: str) -> None:
        """Makes the folder if need be, and waits for its lock."""
        claim(folder)
        os.makedirs(folder, exist_ok=True)
        self.folder = Path(folder).resolve()
        self.nights = self.folder / "nights"
        self.accepted = self.folder / "accepted"
        self.latest = self.folder / "latest"
        take_lock(self.folder / "lock")
        self.nights.mkdir(exist_ok=True)

    def baseline(self) -> str | None:
        """The name of the accepted night, if there has been one."""
        if not self.accepted.is_symlink():
            return None
        target = os.readlink(self.accepted)
        if not self.accepted.exists():
            raise Refusal(f"the accepted night, {target}, is gone; choose a baseline with --accept")
        return Path(target).name

    def accept_latest(self) -> str:
        """Returns the name of that night."""
        if not (self.latest / "results.json").is_file() or not (self.latest / "lib").is_dir():
            raise Refusal(f"the latest night in {self.folder} has no results to accept")
        target = os.readlink(self.latest)
        self._link(self.accepted, target)
        return Path(target).name

    def next_name(self) -> str:
        numbers = [int(name) for name in os.listdir(self.nights) if NIGHT_NAME.fullmatch(name)]
        return f"{max(numbers, default=0) + 1:04d}"

    def begin_night(self) -> Path:
        """An empty folder to work in."""
        work = self.folder / "unfinished"
        remove(work)
        work.mkdir()
        return work

    def add_night(self, work: Path, name: str, is_baseline: bool) -> Path:
        work.rename(self.nights / name)
        self._link(self.latest, f"nights/{name}")
        self._link(self.folder / "summary.md", "latest/summary.md")
        if is_baseline:
            self._link(self.accepted, f"nights/{name}")
        return self.nights / name

    def drop_old_builds(self) -> None:
        kept = {link.resolve() for link in (self.accepted, self.latest)}
        for build in list(self.nights.glob("*/lib/sdpa-bench")):
            night = build.parents[1]
            if NIGHT_NAME.fullmatch(night.name) and night.resolve() not in kept:
                remove(build)
                remove_if_empty(build.parent)

    def _link(self, link: Path, target: str) -> None:
        new = self.folder / NEW_LINK
        new.unlink(missing_ok=True)
        new.symlink_to(target)
        new.replace(link)
