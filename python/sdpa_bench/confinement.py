"""Keeps a worker's imports to one copy of the user's project.

bench/run/coordinator/confinement.cpp names the copy, and checks every file that was loaded.
"""

import importlib.metadata
import importlib.util
import json
import os
import sys
from collections.abc import Iterator, Sequence
from importlib.machinery import ExtensionFileLoader, ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType
from urllib.parse import unquote, urlparse

_PACKAGE_FOLDERS = (".", "src", "python", "lib")


class WrongVersion(BaseException):
    """No Exception, or a kernel's `except` could choose its fallback on both sides."""


def _is_environment(folder: Path) -> bool:
    return (folder / "pyvenv.cfg").exists() or (folder / "conda-meta").exists()


def _names_installed_from(project: Path) -> Iterator[str]:
    """The top-level modules that `pip install` has copied out of the project."""
    for distribution in importlib.metadata.distributions():
        source = json.loads(distribution.read_text("direct_url.json") or "{}")
        folder = Path(unquote(urlparse(source.get("url", "")).path))
        if "dir_info" in source and folder.resolve().is_relative_to(project):
            for file in distribution.files or ():
                yield file.parts[0].partition(".")[0]


class CopyFinder:
    """Asks the other finders, an editable install's among them, and corrects their answer."""

    def __init__(self, project: Path, copy: Path, is_new: bool) -> None:
        self._project = project
        self._copy = copy
        self._is_new = is_new
        self._installed = set(_names_installed_from(project)) - {""}
        self._homes = [top / name for top in {copy, Path.cwd()} for name in _PACKAGE_FOLDERS]

    def _holder(self, path: Path) -> Path | None:
        """The project or the copy, which may lie within it. Neither holds what is installed."""
        for folder in (path, *path.parents):
            if folder in (self._copy, self._project):
                return folder
            if _is_environment(folder):
                break
        return None

    def moved(self, path: str, start: Path, to: Path) -> str:
        for spelling in (Path(os.path.abspath(path)), Path(os.path.realpath(path))):
            if holder := self._holder(spelling):
                return str(to / spelling.relative_to(start)) if holder == start else path
        return path

    def _is_the_projects(self, package: str) -> bool:
        return package in self._installed or any(
            (home / package / "__init__.py").exists() or (home / f"{package}.py").exists()
            for home in self._homes
            if not (home / "__init__.py").exists()
        )

    def _require_built(self, name: str, path: Sequence[str]) -> None:
        """An extension that only the checkout has was built there, of who knows which source."""
        folders = [self.moved(folder, self._copy, self._project) for folder in path]
        spec = PathFinder.find_spec(name, folders) if self._is_new else None
        if spec and isinstance(spec.loader, ExtensionFileLoader):
            raise WrongVersion(f"{spec.origin} was not built in {self._copy}; see --build")

    def _corrected(self, spec: ModuleSpec, origin: str) -> ModuleSpec | None:
        file = self.moved(origin, self._project, self._copy)
        if file == origin:
            is_foreign = self._holder(Path(origin)) is None and "-packages/" in origin
            if is_foreign and self._is_the_projects(spec.name.partition(".")[0]):
                raise WrongVersion(
                    f"the project's module {spec.name} would come from {origin} on both sides. "
                    "Put its source folder on PYTHONPATH, and build any extension in place"
                )
            return spec
        if os.path.exists(file):
            return importlib.util.spec_from_file_location(spec.name, file)
        self._require_built(spec.name, [os.path.dirname(file)])
        raise ModuleNotFoundError(f"there is no {file}", name=spec.name)

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name.partition(".")[0] == __package__:
            return None
        for finder in sys.meta_path:
            find = None if finder is self else getattr(finder, "find_spec", None)
            if find and (spec := find(name, path, target)):
                return self._corrected(spec, spec.origin) if spec.has_location else spec
        self._require_built(name, sys.path if path is None else path)
        return None


def confine_imports() -> None:
    """Does nothing unless the run has a --project."""
    if "SDPA_PROJECT_COPY" not in os.environ:
        return
    project, copy = Path(os.environ["SDPA_PROJECT"]), Path(os.environ["SDPA_PROJECT_COPY"])
    finder = CopyFinder(project, copy, is_new=os.environ["SDPA_PROJECT_SIDE"] == "new")
    # The first is the worker's own folder.
    sys.path[1:] = [finder.moved(folder, project, copy) for folder in sys.path[1:]]
    sys.meta_path.insert(0, finder)
