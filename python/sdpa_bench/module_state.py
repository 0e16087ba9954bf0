"""Holds a worker's imports to the modules as the program that sent a function had them.

A function of a module that can be imported is sent by its name. The worker would then verify the
file, though the program may have changed a constant, or hold an older version of the code.
"""

import hashlib
import os
import sys
import sysconfig
from collections.abc import Iterator
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

_SCALARS = (bool, int, float, str, type(None))
_LIBRARIES = ("__main__", "__mp_main__", "sdpa_bench", "torch", "triton", "numpy")


def users_modules() -> Iterator[ModuleType]:
    """Those in Python that are not installed."""
    standard = sysconfig.get_path("stdlib")
    for name, module in list(sys.modules.items()):
        file = getattr(module, "__dict__", {}).get("__file__")
        if not isinstance(file, str) or not file.endswith(".py") or file.startswith(standard):
            continue
        is_installed = {"site-packages", "dist-packages"} & set(Path(file).parts)
        if not is_installed and name == module.__name__ and name.split(".")[0] not in _LIBRARIES:
            yield module


def _is_constant(value: object) -> bool:
    return all(map(_is_constant, value)) if type(value) is tuple else type(value) in _SCALARS


def _parts(code: CodeType) -> list[object]:
    constants = [_parts(each) if isinstance(each, CodeType) else each for each in code.co_consts]
    return [code.co_code, code.co_names, [c for c in constants if type(c) is not frozenset]]


def _digests(names: dict[str, Any], home: str, prefix: str = "") -> Iterator[tuple[str, str]]:
    for name, value in list(names.items()):
        value = value.__func__ if type(value) in (staticmethod, classmethod) else value
        if type(value) is FunctionType:
            while type(inner := value.__dict__.get("__wrapped__")) is FunctionType:
                value = inner
            defaults = [*(value.__defaults__ or ()), *(value.__kwdefaults__ or {}).values()]
            text = ascii([_parts(value.__code__), list(filter(_is_constant, defaults))])
            yield prefix + name, hashlib.sha256(text.encode()).hexdigest()[:16]
        elif issubclass(type(value), type) and not prefix and value.__module__ == home:
            yield from _digests(dict(vars(value)), home, f"{name}.")


def state_of(module: ModuleType) -> dict[str, Any]:
    names = {name: value for name, value in vars(module).items() if not name.startswith("__")}
    # A private flag tells of state that the worker lacks, such as a library that has been loaded.
    flags = {name for name, value in names.items() if name[0] == "_" and type(value) is bool}
    return {
        "constants": {
            n: value for n, value in names.items() if _is_constant(value) and n not in flags
        },
        "code": dict(_digests(names, module.__name__)),
    }


def restore(states: dict[str, dict[str, Any]]) -> None:
    """Only a worker's constants are set. In a program that uses the run, they are the program's."""
    for name in states.keys() & sys.modules.keys():
        module = sys.modules[name]
        code = state_of(module)["code"]
        for function in code.keys() & states[name]["code"].keys():
            if code[function] != states[name]["code"][function]:
                raise ImportError(
                    f"{name}.{function} is not what the program that made the run had in memory. "
                    "Reload the module after editing it, and leave its functions unpatched"
                )
        if "SDPA_OPTIONS" in os.environ:
            vars(module).update(states[name]["constants"])
