"""What the scripts do to the folders that they keep."""

from __future__ import annotations

import fcntl
import os
import shutil
from pathlib import Path

from ..process import Refusal, say

BACKENDS = "lib/sdpa-bench/backends"


def foreign(path: str) -> Refusal:
    return Refusal(f"{path} was not written by this script; move it, or choose another folder")


def take_lock(path: Path) -> None:
    """Held until this process and all that it started have ended."""
    file = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o666)
    os.set_inheritable(file, True)
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        say(f"Waiting for another run that holds {path}")
        fcntl.flock(file, fcntl.LOCK_EX)


def copy_backends(build: Path, folder: Path) -> None:
    """Makes `folder` one that --against takes."""
    shutil.copytree(build / BACKENDS, folder / BACKENDS, symlinks=True)


def remove(path: Path) -> None:
    """Whatever it is, if it is there. A link is not followed."""
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def remove_if_empty(folder: Path) -> None:
    if not any(folder.iterdir()):
        folder.rmdir()
