"""Questions to git, which change nothing in the repository that is asked."""

from __future__ import annotations

import os
from pathlib import Path

from ..process import DISCARD, Refusal, capture, run

# A hook gets these. They would make a command that is meant for a clone act on the user's checkout.
_REDIRECTING = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_PREFIX")


def forget_callers_repository() -> None:
    for name in _REDIRECTING:
        os.environ.pop(name, None)


def ask_git(root: Path, *arguments: str) -> str | None:
    status, answer = capture(["git", "--no-optional-locks", "-C", root, *arguments])
    return None if status else answer


def list_git(root: Path, *arguments: str) -> list[str]:
    """The entries that a command with -z prints."""
    answer = ask_git(root, *arguments)
    if answer is None:
        raise Refusal(f"git {arguments[0]} failed in {root}")
    return answer.split("\0")[:-1]


def tell_git(clone: Path, *arguments: str | Path) -> None:
    """For a clone of our own."""
    if run(["git", "-C", clone, *arguments]):
        raise Refusal(f"git {arguments[0]} failed in {clone}")


def commit_in(root: Path, revision: str) -> str | None:
    name = f"{revision}^{{commit}}"
    return ask_git(root, "rev-parse", "--quiet", "--verify", "--end-of-options", name)


def title_of(root: Path, commit: str) -> str | None:
    return ask_git(root, "log", "-1", "--format=%h (%s)", commit)


def is_bisecting(root: Path) -> bool:
    """Says nothing where `root` is no repository."""
    question = ["rev-parse", "--path-format=absolute", "--git-path", "BISECT_LOG"]
    status, log = capture(["git", "-C", root, *question], stderr=DISCARD)
    return status == 0 and os.path.exists(log)
