"""The user's own modules, which are as much a function's kernel as its script is."""

import os
import sys
import sysconfig
from importlib.machinery import SourceFileLoader
from pathlib import PurePath
from types import CodeType

_NOT_THE_USERS = ("sdpa_bench", "torch")


class UserModules:
    """Made before the script in `folder` is imported."""

    def __init__(self, folder: PurePath) -> None:
        self._seen: set[str] = set()
        self._standard = sysconfig.get_path("stdlib")
        self._beside: list[str] = []
        get_code = SourceFileLoader.get_code

        # A module that is loaded by its path need never be in sys.modules.
        def noting(loader: SourceFileLoader, fullname: str) -> CodeType | None:
            file = PurePath(os.path.abspath(loader.path))
            if file.is_relative_to(folder) and not self._is_installed(fullname, file):
                self._beside.append(str(file))
            return get_code(loader, fullname)

        setattr(SourceFileLoader, "get_code", noting)  # noqa: B010

    def _is_installed(self, name: str, file: PurePath) -> bool:
        return (
            name.partition(".")[0] in _NOT_THE_USERS
            or bool({"site-packages", "dist-packages"} & set(file.parts))
            or file.is_relative_to(self._standard)
        )

    def _is_own(self, name: str, file: PurePath) -> bool:
        """The file of generated code lacks its module's name."""
        is_named = name.partition(".")[0] in (*file.parts, file.name.partition(".")[0])
        return is_named and not self._is_installed(name, file)

    def new_files(self) -> list[str]:
        """Of those that have been imported since the last call."""
        names = sys.modules.keys() - self._seen
        self._seen |= names
        files = {n: getattr(sys.modules.get(n), "__dict__", {}).get("__file__") for n in names}
        beside, self._beside = self._beside, []
        return beside + [
            os.path.abspath(file)
            for name, file in files.items()
            if isinstance(file, str) and self._is_own(name, PurePath(file))
        ]
