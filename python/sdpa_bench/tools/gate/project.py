"""The user's own repository, as the subject of a gate.

Each side is built from nothing, in a copy that then stays where it is. So no product is stale, and
a run path leads to the libraries that it was linked with.
"""

from __future__ import annotations

import hashlib
import os
from pathlib import Path

from ..checkout import Checkout
from ..process import Refusal, run, say
from .build_command import BuildCommand
from .copies import copy_commit, copy_working_tree
from .files import remove
from .git import ask_git, commit_in, title_of
from .options import Options
from .own_kernels import OwnKernels
from .state import PROJECT, State
from .subject import NewSide, Program, Subject

OPTIONS = ["--repo", "--build"]
OPTIONS_HELP = """
  --repo DIR       your git repository (default: that of the current folder)
  --build COMMAND  builds your kernel, in a fresh copy of that folder; a Python kernel needs none
Name the kernel with --backend mine=./build/libmine.so or mine=./kernel.py:attention."""
KEPT_OLD_COPIES = 3


def _digest(facts: object) -> str:
    return hashlib.sha256(ascii(facts).encode()).hexdigest()[:16]


class Project:
    default_config = "nightly"

    def __init__(self, program: Program, options: Options) -> None:
        start = Path(options.last("--repo", ".")).expanduser().resolve()
        top = ask_git(start, "rev-parse", "--show-toplevel")
        if not top:
            raise Refusal(f"{start} is in no git repository; name yours with --repo DIR")
        self.root = Path(top).resolve()
        self._program = program
        self._build = BuildCommand(options.last("--build"), self.root, start.relative_to(self.root))

    @property
    def cache(self) -> Path:
        caches = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").resolve()
        return caches / "sdpa-bench/ab" / _digest(str(self.root))

    def _copy(self, commit: str | None, copy: Path) -> None:
        say(f"Building {title_of(self.root, commit) if commit else 'the working tree'} in {copy}")
        remove(copy)
        if commit:
            copy_commit(self.root, commit, copy)
        else:
            copy_working_tree(self.root, copy)

    def _working_revision(self) -> str:
        edits = ask_git(self.root, "status", "--porcelain", "--untracked-files=no")
        return f"{commit_in(self.root, 'HEAD')}{'-dirty' if edits else ''}"

    def _new_side(self, commit: str | None, copy: Path, log: Path | None = None) -> NewSide | None:
        revision = commit or self._working_revision()
        self._copy(commit, copy)
        if not self._build.succeeds(copy, log):
            return None
        flags = ["--project", str(self.root), "--project-copy", str(copy), "--revision", revision]
        return NewSide(self._program, flags)

    def _drop_unused_copies(self) -> None:
        marks = sorted(self.cache.glob("old-*.built"), key=os.path.getmtime, reverse=True)
        for mark in marks[KEPT_OLD_COPIES:]:
            mark.unlink()
        for copy in self.cache.glob("old-*/"):
            if not copy.with_suffix(".built").exists():
                remove(copy)

    def build_old(self, commit: str) -> Path | None:
        # A submodule that was empty in an earlier copy may have been checked out since.
        submodules = ask_git(self.root, "config", "--get-regexp", r"^submodule\..*\.url$")
        copy = self.cache / f"old-{_digest([commit, submodules, self._build.identity()])}"
        mark = copy.with_suffix(".built")
        if not (mark.exists() and copy.is_dir()):
            remove(mark)
            self._copy(commit, copy)
            if not self._build.succeeds(copy):
                return None
        mark.touch()
        self._drop_unused_copies()
        return copy

    def build_new(self, commit: str | None) -> NewSide | None:
        return self._new_side(commit, self.cache / "new")

    def build_night(self, state: State, name: str, work: Path) -> NewSide | None:
        return self._new_side(None, state.place_for_copy(name, work), work / "build.log")

    def accepted_build(self, state: State) -> Path:
        if not (state.accepted / PROJECT).is_dir():
            raise Refusal(
                f"the accepted night in {state.folder} has no copy of a project. Choose another "
                f"--state, or remove {state.accepted} to start from a new baseline"
            )
        return (state.accepted / PROJECT).resolve()


def usage_of(usage: str, name: str, harness: Checkout | Program) -> str:
    own = "\nWithout --repo and --build, it gates sdpa-bench's own kernels."
    return (
        f"{usage.format(name=name)}\n{OPTIONS_HELP}{own if isinstance(harness, Checkout) else ''}"
    )


def subject_of(harness: Checkout | Program, options: Options) -> Subject:
    """The scripts of a checkout gate that checkout, unless they are given a project."""
    if isinstance(harness, Program):
        return Project(harness, options)
    if not any(map(options.last, OPTIONS)):
        return OwnKernels(harness)
    project = Project(Program(harness.program), options)
    if run([harness.build_script]):
        raise Refusal("sdpa-bench itself does not build")
    return project
