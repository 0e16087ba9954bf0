"""sdpa-bench-ab and tools/ab: the paired gate between two git revisions."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from ..checkout import Checkout
from ..process import Refusal, say
from .files import take_lock
from .git import commit_in, forget_callers_repository, is_bisecting
from .options import names_cases, read_options
from .project import OPTIONS, subject_of, usage_of
from .status import BAD_USAGE, INCONCLUSIVE
from .subject import Program, Subject

USAGE = """\
Usage: {name} OLD [NEW] [--repo DIR] [--build COMMAND] [CONFIG] [FLAGS OF sdpa-bench...]

Builds both revisions, runs their backends interleaved, and fails if NEW's are slower. NEW is the
working tree unless given. Without a config or a case it runs the config `nightly`.
Exit status: 0 passed, 1 failed, 125 inconclusive or NEW does not build.
So: git bisect run {name} OLD"""

# What these exit statuses mean to git bisect. It would take a 2 for a bad commit.
SKIP_COMMIT = 125
STOP_BISECTING = 255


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
    return flags if names_cases(flags) else [default_config, *flags]


def exit_status(gate_status: int, refusal_status: int) -> int:
    return {BAD_USAGE: refusal_status, INCONCLUSIVE: SKIP_COMMIT}.get(gate_status, gate_status)


def compare(subject: Subject, words: list[str], refusal_status: int) -> int:
    old, new, flags = split_revisions(words, partial(commit_in, subject.root))
    subject.cache.mkdir(parents=True, exist_ok=True)
    take_lock(subject.cache / "lock")
    against = subject.build_old(old)
    if not against:
        raise Refusal("the old revision does not build")
    side = subject.build_new(new)
    if not side:
        say("The new revision does not build, so nothing was compared.")
        return SKIP_COMMIT
    flags = with_cases(flags, subject.default_config)
    return exit_status(side.program.run("--against", against, *side.flags, *flags), refusal_status)


def main(harness: Checkout | Program, arguments: list[str], name: str = "tools/ab") -> int:
    forget_callers_repository()
    # git bisect runs its command in the repository, whichever that command then looks at.
    folders = [Path.cwd(), *([harness.root] if isinstance(harness, Checkout) else [])]
    refusal_status = STOP_BISECTING if any(map(is_bisecting, folders)) else Refusal.USUAL_STATUS
    try:
        options = read_options(arguments, usage_of(USAGE, name, harness), OPTIONS)
        return compare(subject_of(harness, options), options.flags, refusal_status)
    except (Refusal, OSError) as error:
        raise Refusal(str(error), refusal_status) from error
