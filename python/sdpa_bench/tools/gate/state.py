"""The folder of the nightly job. A night appears whole or not at all; a link moves at once."""

from __future__ import annotations

import json
import os
import re
from pathlib import Path

from ..process import Refusal
from .files import foreign, remove, remove_if_empty, take_lock

NIGHT_NAME = re.compile("[0-9]+")
NEW_LINK = ".link"
PROJECT = "project"  # a night's link to its copy of the user's project
# Marks the folder of those copies as ours, and hides it from a repository around it.
IGNORE_COPIES = "# The builds of sdpa-bench's nightly job.\n*\n"


def claim(folder: str) -> None:
    """These names are replaced or removed, so they must not be the user's."""
    for name in ("accepted", "latest", "summary.md", NEW_LINK):
        if Path(folder, name).exists() and not Path(folder, name).is_symlink():
            raise foreign(f"{folder}/{name}")
    if Path(folder, "unfinished").exists() and not Path(folder, "nights").is_dir():
        raise foreign(f"{folder}/unfinished")


def _first_fault(results: Path) -> str:
    """Of the new side."""
    for result in json.loads(results.read_bytes()).get("results", ()):
        is_fault = result["status"] in ("wrong", "crashed", "timeout") and not result["expected"]
        if is_fault and not result["backend"].endswith("@base"):
            return f"{result['backend']} is {result['status']} on {result['id']}"
    return ""


class State:
    def __init__(self, folder: str) -> None:
        """Makes the folder if need be, and waits for its lock."""
        claim(folder)
        os.makedirs(folder, exist_ok=True)
        self.folder = Path(folder).resolve()
        self.nights = self.folder / "nights"
        self.accepted = self.folder / "accepted"
        self.latest = self.folder / "latest"
        self._copies = self.folder / "copies"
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
        has_build = any((self.latest / name).is_dir() for name in ("lib", PROJECT))
        if not (self.latest / "results.json").is_file() or not has_build:
            raise Refusal(f"the latest night in {self.folder} has no results to accept")
        if fault := _first_fault(self.latest / "results.json"):
            raise Refusal(
                f"in the latest night {fault}, so it has no time for later nights to be held to. "
                "Mend that, or list it under expect, and run another night"
            )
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

    def _owns_copies(self) -> bool:
        mark = self._copies / ".gitignore"
        return mark.is_file() and mark.read_bytes() == IGNORE_COPIES.encode()

    def place_for_copy(self, name: str, work: Path) -> Path:
        """Outside the night's own folder, which moves: a build may know its absolute path."""
        if not self._owns_copies():
            self._copies.mkdir(exist_ok=True)
            if any(self._copies.iterdir()):
                raise foreign(str(self._copies))
            (self._copies / ".gitignore").write_text(IGNORE_COPIES)
        (work / PROJECT).symlink_to(f"../../copies/{name}")  # from nights/NAME
        return self._copies / name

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
        for copy in list(self._copies.iterdir()) if self._owns_copies() else []:
            night = self.nights / copy.name
            if NIGHT_NAME.fullmatch(copy.name) and night.resolve() not in kept:
                remove(copy)
                (night / PROJECT).unlink(missing_ok=True)

    def _link(self, link: Path, target: str) -> None:
        new = self.folder / NEW_LINK
        new.unlink(missing_ok=True)
        new.symlink_to(target)
        new.replace(link)
