"""Benchmarks attention backends, verifies them, and puts the winner to use.

Each name is imported when it is first used, so importing the package loads no framework.
"""

from __future__ import annotations

import importlib
import sys
from types import ModuleType
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from sdpa_bench import testing as testing
    from sdpa_bench.api import check as check
    from sdpa_bench.api import flops as flops
    from sdpa_bench.api import load as load
    from sdpa_bench.api import run as run
    from sdpa_bench.calls.functional import attention as attention
    from sdpa_bench.capture import capture as capture
    from sdpa_bench.functions import convention as convention
    from sdpa_bench.program import InputError as InputError
    from sdpa_bench.runs import Run as Run
    from sdpa_bench.winners import Used as Used
    from sdpa_bench.winners import use as use

_HOMES = {
    "InputError": "program",
    "Run": "runs",
    "Used": "winners",
    "attention": "calls.functional",
    "capture": "capture",
    "check": "api",
    "convention": "functions",
    "flops": "api",
    "load": "api",
    "run": "api",
    "testing": "testing",
    "use": "winners",
}


class _Package(ModuleType):
    def __getattr__(self, name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'sdpa_bench' has no attribute '{name}'")
        module = importlib.import_module(f"sdpa_bench.{_HOMES[name]}")
        setattr(self, name, module if name == "testing" else getattr(module, name))
        return self.__dict__[name]

    def __setattr__(self, name: str, value: object) -> None:
        # Importing a module binds it here, and `capture` shares its name with its function.
        is_module = name == "capture" and isinstance(value, ModuleType)
        super().__setattr__(name, getattr(value, name) if is_module else value)

    def __dir__(self) -> list[str]:
        return sorted({*self.__dict__, *_HOMES})


class _TransformersFinder:
    """Has transformers learn of our attention when, and only if, the program imports its models."""

    MODULE = "transformers.modeling_utils"

    def find_spec(self, name: str, path: Any, target: ModuleType | None = None) -> Any:
        if name != self.MODULE:
            return None
        others = (finder for finder in sys.meta_path if not isinstance(finder, type(self)))
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in others)), None)
        return spec and _hugging_face().registering(spec)


def _hugging_face() -> Any:
    return importlib.import_module("sdpa_bench.calls.hugging_face")


sys.modules[__name__].__class__ = _Package
if _TransformersFinder.MODULE in sys.modules:
    _hugging_face().register(sys.modules[_TransformersFinder.MODULE])
else:
    sys.meta_path.insert(0, _TransformersFinder())
