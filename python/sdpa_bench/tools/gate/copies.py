"""Copies of the user's repository, with its submodules and none of its build products."""

from __future__ import annotations

import os
import shutil
from pathlib import Path

from ..process import Refusal
from .git import ask_git, commit_in, is_bisecting, list_git, tell_git

_SUBMODULE = "160000"
# In a folder that a build, an installer or a run has filled.
_MARKS = ("CMakeCache.txt", "build.ninja", "pyvenv.cfg", "conda-meta", "sdpa-bench.sha256")
_PRODUCTS = (".so", ".o", ".a", ".ptx", ".cubin", ".fatbin")
_LONG_AGO = (946684800, 946684800)  # 2000, since a wheel cannot hold a file from before 1980


def _clone(source: Path, commit: str, folder: Path) -> None:
    """With the history and tags, which a build may ask for, and no files yet."""
    folder.mkdir(parents=True, exist_ok=True)
    tell_git(folder, "clone", "--quiet", "--shared", "--no-checkout", source, ".")
    if not commit_in(folder, commit):  # a shallow source gives only its branches
        tell_git(folder, "fetch", "--quiet", "--update-shallow", source, commit)
    tell_git(folder, "update-ref", "--no-deref", "HEAD", commit)
    tell_git(folder, "read-tree", commit)


def _index(root: Path) -> tuple[list[str], dict[str, str]]:
    """The files, and the commit of each submodule."""
    files, submodules = {}, {}
    for entry in list_git(root, "ls-files", "--stage", "-z"):
        facts, name = entry.split("\t", 1)
        mode, commit, _ = facts.split()
        if mode == _SUBMODULE:
            submodules[name] = commit
        else:
            files[name] = commit
    return list(files), submodules


def _backdate(path: Path) -> None:
    """So that a build makes it again, if it has a rule for it."""
    os.utime(path, _LONG_AGO, follow_symlinks=False)


def _is_checked_out(submodule: Path) -> bool:
    return (submodule / ".git").exists()


def _copy_recorded(root: Path, name: str, commit: str, folder: Path) -> None:
    """A submodule, from what the user has fetched of it. One that they left empty stays so."""
    source = root / name
    (folder / name).mkdir(parents=True, exist_ok=True)
    if not _is_checked_out(source):
        if source.is_dir() and not any(source.iterdir()):
            return
        # Git keeps the repository of one that has since been removed.
        place = ("rev-parse", "--path-format=absolute", "--git-path", f"modules/{name}")
        source = Path(ask_git(root, *place) or source)
    if not source.is_dir() or not _has_commit(source, commit):
        raise Refusal(f"the submodule {root / name} lacks the commit {commit}; fetch it there")
    copy_commit(source, commit, folder / name)


def _has_commit(source: Path, commit: str) -> bool:
    """Without --work-tree, git refuses a repository whose checkout is gone."""
    return ask_git(source, "--work-tree=.", "cat-file", "-t", commit) == "commit"


def copy_commit(root: Path, commit: str, folder: Path) -> None:
    _clone(root, commit, folder)
    tell_git(folder, "checkout-index", "--all", "--force")
    files, submodules = _index(folder)
    for name in files:
        if name.endswith(_PRODUCTS):
            _backdate(folder / name)
    for name, recorded in submodules.items():
        _copy_recorded(root, name, recorded, folder)


def _is_new_source(root: Path, name: str) -> bool:
    """Of an untracked file that git does not ignore."""
    folders = list(Path(name).parents)[:-1]
    if any((root / folder / mark).exists() for folder in folders for mark in _MARKS):
        return False
    if name.endswith(_PRODUCTS) or Path(name).name in _MARKS or not (root / name).is_file():
        return False
    with (root / name).open("rb") as file:
        return b"\0" not in file.read(8192)


def copy_working_tree(root: Path, folder: Path) -> None:
    """The tracked files as they are on disk, and the untracked ones that can be sources."""
    head = commit_in(root, "HEAD")
    if not head:
        raise Refusal(f"{root} has no commit yet")
    tracked, submodules = _index(root)
    others = list_git(root, "ls-files", "--others", "--exclude-standard", "-z")
    untracked = {name for name in others if _is_new_source(root, name)}
    _clone(root, head, folder)
    for name in (*tracked, *untracked):
        if (root / name).is_symlink() or (root / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(root / name, folder / name, follow_symlinks=False)
            if name in untracked or name.endswith(_PRODUCTS):
                _backdate(folder / name)
    for name, recorded in submodules.items():
        if _is_checked_out(root / name) and commit_in(root / name, "HEAD") == recorded:
            copy_working_tree(root / name, folder / name)
        elif not _is_checked_out(root / name) or is_bisecting(root):  # which moves no submodule
            _copy_recorded(root, name, recorded, folder)
        else:
            raise Refusal(
                f"the submodule {root / name} is not at the commit that the project records. "
                "Run git submodule update, or git add it to measure it as it is"
            )
