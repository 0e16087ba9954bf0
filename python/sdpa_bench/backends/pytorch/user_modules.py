"""The user's own modules, which are as much a function's kernel as its script is."""

import builtins
import io
import os
import sys
import sysconfig
from collections.abc import Callable
from functools import partial, update_wrapper
from importlib.machinery import SourceFileLoader
from pathlib import PurePath
from types import CodeType
from typing import Any

_NOT_THE_USERS = ("sdpa_bench", "torch")
_CODE = (".py", ".c", ".cc", ".cpp", ".h", ".hpp", ".cu", ".cuh", ".ptx", ".cubin")
_CACHES = (".", "torchinductor_")


class UserModules:
    """Made before the script in `folder` is imported."""

    def __init__(self, folder: PurePath) -> None:
        self._seen: set[str] = set()
        self._standard = sysconfig.get_path("stdlib")
        self._folder = folder
        self._read: set[str] = set()
        self._written: set[str] = set()
        get_code = SourceFileLoader.get_code

        # A module that is loaded by its path need never be in sys.modules.
        def noting(loader: SourceFileLoader, fullname: str) -> CodeType | None:
            file = PurePath(os.path.abspath(loader.path))
            if not self._is_installed(fullname, file) and (
                file.is_relative_to(folder) or not self._is_generated(str(file))
            ):
                self._read.add(str(file))
            return get_code(loader, fullname)

        setattr(SourceFileLoader, "get_code", noting)  # noqa: B010
        # Code can also be read and then executed or compiled. An audit hook would slow timed calls.
        for module, name in ((builtins, "open"), (io, "open"), (io, "open_code")):
            opener = getattr(module, name)
            setattr(module, name, update_wrapper(partial(self._open, opener), opener))

    def _is_generated(self, path: str) -> bool:
        """Such code may differ from case to case."""
        parts = set(PurePath(os.path.relpath(path, self._folder)).parts) - {".."}
        return path in self._written or any(part.startswith(_CACHES) for part in parts)

    def _open(self, opener: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Any:
        file = opener(*arguments, **keywords)
        name = getattr(file, "name", None)
        path = os.path.abspath(name) if isinstance(name, str | PurePath) else ""
        if not path.endswith(_CODE) or self._is_installed("", PurePath(path)):
            return file
        if file.writable():
            self._written.add(path)
        elif not self._is_generated(path):
            self._read.add(path)
        return file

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
        read, self._read = self._read, set()
        return sorted(read) + [
            os.path.abspath(file)
            for name, file in files.items()
            if isinstance(file, str) and self._is_own(name, PurePath(file))
        ]
