"""The user's own modules, which are as much a function's kernel as its script is."""

import os
import sys
import sysconfig
from pathlib import PurePath

_NOT_THE_USERS = ("sdpa_bench", "torch")


class UserModules:
    def __init__(self) -> None:
        self._seen: set[str] = set()
        self._standard = sysconfig.get_path("stdlib")

    def _is_own(self, name: str, file: PurePath) -> bool:
        """Installed packages are not, nor is generated code, whose file lacks its module's name."""
        package = name.partition(".")[0]
        return (
            package not in _NOT_THE_USERS
            and package in (*file.parts, file.name.partition(".")[0])
            and not {"site-packages", "dist-packages"} & set(file.parts)
            and not file.is_relative_to(self._standard)
        )

    def new_files(self) -> list[str]:
        """Of those that have been imported since the last call."""
        names = sys.modules.keys() - self._seen
        self._seen |= names
        files = {n: getattr(sys.modules.get(n), "__dict__", {}).get("__file__") for n in names}
        return [
            os.path.abspath(file)
            for name, file in files.items()
            if isinstance(file, str) and self._is_own(name, PurePath(file))
        ]
