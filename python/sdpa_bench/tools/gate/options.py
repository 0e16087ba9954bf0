"""Takes a script's own options out of its arguments. The rest go to sdpa-bench as they are.

argparse would refuse a value that starts with a dash, as in `--sbatch --gpus=1`.
"""

from __future__ import annotations

import re
import sys
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from ..process import Refusal


@dataclass
class Options:
    values: dict[str, list[str]] = field(default_factory=dict)
    flags: list[str] = field(default_factory=list)  # of sdpa-bench

    def every(self, name: str) -> list[str]:
        return self.values.get(name, [])

    def last(self, name: str, default: str = "") -> str:
        return [default, *self.every(name)][-1]

    def required_folder(self, name: str) -> str:
        if not self.last(name):
            raise Refusal(f"{name} DIR is required")
        if self.last(name).startswith("-"):  # as after an unset variable
            raise Refusal(f"{name} needs a folder, not '{self.last(name)}'")
        return self.last(name)

    def is_on(self, name: str) -> bool:
        return self.last(name) == "true"


def names_cases(flags: Sequence[str]) -> bool:
    """Whether these flags of sdpa-bench have a config or a case."""
    return bool(re.search(r"^[^-]|\.ya?ml( |$)|--(shape|model|heads|inputs)", " ".join(flags)))


def read_options(
    arguments: Sequence[str],
    usage: str,
    names: Collection[str] = (),
    switches: Collection[str] = (),
) -> Options:
    """Each of `names` takes a value, as the next argument or after `=`. `--help` exits."""
    options = Options()
    words = iter(arguments)
    for word in words:
        if word in ("-h", "--help"):
            print(usage)
            sys.exit(0)
        key, equals, value = word.partition("=")
        name = key.replace("_", "-")
        if name not in names and name not in switches:
            options.flags.append(word)
            continue
        if not equals:
            value = "true" if name in switches else next(words, "")
        if not value:
            raise Refusal(f"{key} needs a value")
        if name in switches and value not in ("true", "false"):
            raise Refusal(f"{key} takes no value")
        options.values.setdefault(name, []).append(value)
    return options
