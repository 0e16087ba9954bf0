"""The user's build command, which must build the copy that it runs in and nothing else."""

from __future__ import annotations

import os
import re
import shutil
import sys
from pathlib import Path

from ..process import Refusal, run
from .git import list_git
from .subject import builds_with_log

_EDITABLE = re.compile(r"\bpip\S*\s+install\b[^;&|]*\s(-e|--editable)|setup\.py\s+develop\b")
_WORD = re.compile(r"""[^\s"';&|()<>=]+""")
# They differ between two commands of one user, and steer no build.
_PASSING = re.compile(r"_|OLDPWD|PWD|SHLVL|COLUMNS|LINES|(TERM|SSH_|TMUX|GIT_|XDG_SESSION_).*")
_TOOLS = ("cc", "c++", "gcc", "g++", "clang", "clang++", "nvcc", "python", "python3")


class BuildCommand:
    def __init__(self, text: str, root: Path, folder: Path) -> None:
        """The shell runs `text` in a copy's `folder`, which is relative to `root`."""
        self._text = text
        self._root = root
        self._folder = folder
        if _EDITABLE.search(text):
            raise Refusal(
                "--build would leave your Python environment pointing at a temporary copy. "
                "Build in place, as by 'python setup.py build_ext --inplace'"
            )
        for rest in re.findall(rf"""{re.escape(str(root))}(?![\w.-])([^\s"';&|()<>:,]*)""", text):
            self._refuse_sources(f"{root}{rest}")
        for word in _WORD.findall(text):
            self._refuse_sources(os.path.expanduser(re.sub(r"^-[A-Za-z]", "", word)))

    def _source_name(self, path: str) -> Path | None:
        """Its name in the project, if it is an absolute path to tracked files."""
        real = Path(os.path.realpath(path))
        if not os.path.isabs(path) or self._root not in (real, *real.parents):
            return None
        name = real.relative_to(self._root)
        return name if list_git(self._root, "ls-files", "-z", "--", str(name)) else None

    def _refuse_sources(self, path: str) -> None:
        if self._source_name(path):
            raise Refusal(
                f"--build names {path}, so both sides would be built from your checkout. "
                "Write a relative path, or '$PWD' in single quotes"
            )

    def identity(self) -> list[object]:
        """All that a build depends on besides its sources, as far as that can be known."""
        variables = sorted(item for item in os.environ.items() if not _PASSING.fullmatch(item[0]))
        compilers = [os.environ.get(name, "") for name in ("CC", "CXX", "CUDACXX")]
        words = [os.path.expanduser(word) for word in _WORD.findall(self._text)]
        files = [shutil.which(word) or word for word in (*_TOOLS, *compilers, *words)]
        facts = [os.stat(file) for file in files if os.path.isabs(file) and os.path.isfile(file)]
        stamps = [(fact.st_size, fact.st_mtime_ns) for fact in facts if fact.st_size]
        return [self._text, str(self._folder), variables, stamps]

    def _environment(self, copy: Path) -> dict[str, str]:
        """A path to the project's sources, as in CPATH or PYTHONPATH, leads to the copy's."""

        def moved(entry: str) -> str:
            name = self._source_name(entry)
            return str(copy / name) if name else entry

        variables = {key: ":".join(map(moved, text.split(":"))) for key, text in os.environ.items()}
        return {**variables, "PWD": str(copy / self._folder)}

    def succeeds(self, copy: Path, log: Path | None = None) -> bool:
        if not self._text:
            return True
        folder = copy / self._folder
        folder.mkdir(parents=True, exist_ok=True)
        command, environment = ["sh", "-ec", self._text], self._environment(copy)
        if log:
            return builds_with_log(command, log, cwd=folder, env=environment)
        return run(command, cwd=folder, env=environment, stdout=sys.stderr) == 0
