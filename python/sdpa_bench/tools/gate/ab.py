"""tools/ab: the paired gate between two git revisions."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from ..checkout import Checkout
from ..process import Refusal, capture, run, say
from .files import copy_backends, remove, take_lock
from .options import read_options
from .status import BAD_USAGE, INCONCLUSIVE

USAGE = """\
Usage: tools/ab OLD [NEW] [CONFIG] [FLAGS OF sdpa-bench...]

Builds both revisions, runs their backends interleaved, and fails if NEW's are slower. NEW is the
working tree unless given. Without a config or a case it runs configs/nightly.yaml.
Exit status: 0 passed, 1 failed, 125 inconclusive or NEW does not build.
So: git bisect run tools/ab OLD"""

# What these exit statuses mean to git bisect. It would take a 2 for a bad commit.
SKIP_COMMIT = 125
STOP_BISECTING = 255
NAMES_CASES = re.compile(r"^[^-]|\.ya?ml( |$)|--(shape|model|heads|inputs)")


def split_revisions(
    words: Sequence[str], commit_of: Callable[[str], str | None]
) -> tuple[str, str | None, list[str]]:
    """The old commit, the new one or None for the working tree, and the remaining words."""
    if not words:
        raise Refusal("name the old revision; see --help")
    old = commit_of(words[0])
    if not old:
        raise Refusal(f"'{words[0]}' is not a revision")
    new = commit_of(words[1]) if words[1:] else None
    return old, new, list(words[2 if new else 1 :])


def with_cases(flags: list[str], default_config: str) -> list[str]:
    return flags if NAMES_CASES.search(" ".join(flags)) else [default_config, *flags]


def exit_status(gate_status: int, refusal_status: int) -> int:
    return {BAD_USAGE: refusal_status, INCONCLUSIVE: SKIP_COMMIT}.get(gate_status, gate_status)


def ask_git(root: Path, *arguments: str) -> str | None:
    status, answer = capture(["git", "-C", root, *arguments])
    return None if status else answer


def commit_in(root: Path, revision: str) -> str | None:
    name = f"{revision}^{{commit}}"
    return ask_git(root, "rev-parse", "--quiet", "--verify", "--end-of-options", name)


def builds(root: Path, clone: Checkout, commit: str, target: str) -> bool:
    say(f"Building {ask_git(root, 'log', '-1', '--format=%h (%s)', commit)}")
    commands: list[list[str | Path]] = [
        ["git", "-C", clone.root, "checkout", "--quiet", "--force", "--detach", commit],
        [clone.build_script, target],
    ]
    if not (clone.root / ".git").is_dir():
        commands.insert(
            0, ["git", "clone", "--quiet", "--shared", "--no-checkout", root, clone.root]
        )
    return all(run(command) == 0 for command in commands)


def compare(checkout: Checkout, arguments: list[str], refusal_status: int) -> int:
    root = checkout.root
    words = read_options(arguments, USAGE).flags
    old, new, flags = split_revisions(words, partial(commit_in, root))
    flags = with_cases(flags, f"{root}/configs/nightly.yaml")

    # One clone serves every revision, so that a build compiles only what differs from the last.
    cache = checkout.build / "ab"
    clone = Checkout(cache / "checkout", cache / "checkout/build")
    cache.mkdir(parents=True, exist_ok=True)
    take_lock(cache / "lock")
    if not (cache / old).is_dir():
        if not builds(root, clone, old, "backends"):
            raise Refusal("the old revision does not build")
        remove(cache / "unfinished")
        copy_backends(clone.build, cache / "unfinished")
        (cache / "unfinished").rename(cache / old)

    is_built = builds(root, clone, new, "all") if new else run([checkout.build_script]) == 0
    if not is_built:
        return SKIP_COMMIT
    program = (clone if new else checkout).program
    return exit_status(run([program, "--against", cache / old, *flags]), refusal_status)


def main(checkout: Checkout, arguments: list[str]) -> int:
    log = ask_git(checkout.root, "rev-parse", "--path-format=absolute", "--git-path", "BISECT_LOG")
    refusal_status = STOP_BISECTING if log and os.path.exists(log) else Refusal.USUAL_STATUS
    try:
        return compare(checkout, arguments, refusal_status)
    except (Refusal, OSError) as error:
        raise Refusal(str(error), refusal_status) from error
