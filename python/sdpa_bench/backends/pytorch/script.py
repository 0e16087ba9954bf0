"""Imports a user's file: into a worker, which is its own, or into a program, which is not."""

import importlib.util
import sys
import sysconfig
from itertools import count
from pathlib import Path
from threading import RLock
from types import ModuleType

from sdpa_bench.backends.pytorch.signature import UserFunction

_NEVER_HIDDEN = ("__main__", "sdpa_bench", "torch")
_numbers = count()
_turn = RLock()


def import_function(path: Path, name: str, module_name: str) -> UserFunction:
    spec = importlib.util.spec_from_file_location(module_name, path)
    if spec is None or spec.loader is None:
        raise ImportError(f"{path} is not a Python file")
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    function = getattr(module, name, None)
    if not callable(function):
        raise ImportError(f"{path} has no function '{name}'")
    return function


def _file_of(module: object) -> Path | None:
    """A package without `__init__.py` has only folders."""
    names = getattr(module, "__dict__", {})
    file = names.get("__file__") or next(iter(names.get("__path__") or ()), None)
    return Path(file) if isinstance(file, str) else None


def _is_installed(file: Path) -> bool:
    in_packages = bool({"site-packages", "dist-packages"} & set(file.parts))
    return in_packages or file.is_relative_to(sysconfig.get_path("stdlib"))


class Guest:
    """A file whose folder is on `sys.path`, and whose neighbours are modules, only in `with`.

    So two files can each import a `kernels.py` of their own, and the program a third.
    """

    def __init__(self, path: Path) -> None:
        self._path = path
        self._folder = str(path.parent)
        self.neighbours = {
            entry.name.partition(".")[0]
            for entry in path.parent.iterdir()
            if entry.suffix in (".py", ".so") or entry.is_dir()
        }.difference(_NEVER_HIDDEN)
        self._modules: dict[str, ModuleType] = {}  # those that it has imported from its folder
        self._hidden: dict[str, ModuleType] = {}  # the program's, of the same names
        self._namesakes: list[str] = []
        self._shared: set[str] = set()  # what the program has itself imported from the folder
        self._count_outside = 0  # of modules; they are searched only when it changes
        self._count_inside = 0

    def load(self, name: str) -> UserFunction:
        with self:
            return import_function(self._path, name, f"sdpa_bench_user_{next(_numbers)}")

    @property
    def differs_inside(self) -> bool:
        """Whether some module is another one inside `with`."""
        return bool(self._modules or self._namesakes)

    def _loaded_neighbours(self) -> dict[str, bool]:
        """The modules that are named as one, and whether each is one."""
        found = {}
        for name, module in list(sys.modules.items()):
            package = name.partition(".")[0]
            file = _file_of(module) if package in self.neighbours else None
            if file and not _is_installed(file):
                is_beside = file.parent == self._path.parent
                found[name] = is_beside or file.is_relative_to(self._path.parent / package)
        return found

    def __enter__(self) -> None:
        _turn.acquire()
        if len(sys.modules) != self._count_outside:
            self._count_outside = len(sys.modules)
            loaded = self._loaded_neighbours()
            self._shared = {name for name, is_own in loaded.items() if is_own}
            self._namesakes = [name for name, is_own in loaded.items() if not is_own]
        names = (*self._namesakes, *self._modules)
        self._hidden = {name: sys.modules.pop(name) for name in names if name in sys.modules}
        sys.modules.update(self._modules)
        sys.path.insert(0, self._folder)
        self._count_inside = len(sys.modules)

    def __exit__(self, *_: object) -> None:
        try:
            if len(sys.modules) != self._count_inside:
                for name, is_own in self._loaded_neighbours().items():
                    if is_own and name.partition(".")[0] not in self._shared:
                        self._modules[name] = sys.modules[name]
            for name in self._modules:
                sys.modules.pop(name, None)
            sys.modules.update(self._hidden)
            if self._folder in sys.path:
                sys.path.remove(self._folder)
        finally:
            _turn.release()
