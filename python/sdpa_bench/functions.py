"""Makes a function of this process into a script that a worker can load."""

import base64
import hashlib
import os
import pickle
import re
import sys
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any, Literal, TypeVar

import cloudpickle

from sdpa_bench.module_state import state_of, users_modules
from sdpa_bench.program import InputError

Function = TypeVar("Function", bound=Callable[..., Any])

_SCRIPT = '''"""A function that was given to sdpa_bench, as cloudpickle stores it."""

import base64
import pickle
import sys

from sdpa_bench import module_state

_pickled = {pickled!r}
_before = sys.path[:]
sys.path[:0] = {path!r}
try:
    {name}, _states = pickle.loads(base64.b64decode(_pickled))
    module_state.restore(_states)
finally:
    sys.path[:] = _before + [entry for entry in sys.path if entry not in _before]
'''


def convention(name: Literal["bshd", "packed"]) -> Callable[[Function], Function]:
    """Marks a function that takes its arguments as flash_attn_func, or flash_attn_varlen_func."""
    if name not in ("bshd", "packed"):
        raise ValueError(f"the convention is 'bshd' or 'packed', not {name!r}")

    def mark(function: Any) -> Any:
        function.sdpa_convention = name
        return function

    return mark


def _inner(function: Any) -> Any:
    return _inner(function.func) if isinstance(function, partial) else function


def name_of(function: Callable[..., Any]) -> str:
    inner = _inner(function)
    return re.sub(r"\W", "", getattr(inner, "__name__", type(inner).__name__)) or "function"


def _can_be_imported(module: ModuleType) -> bool:
    """By a worker, and with the same effect. pytest finds and rewrites its tests in its own way."""
    loader = getattr(module.__spec__, "loader", None)
    if loader is None or type(loader).__module__.startswith("_pytest"):
        return False
    top = module.__name__.partition(".")[0]
    return any(finder.find_spec(top, None) for finder in sys.meta_path)


def _dumps(function: Callable[..., Any], by_value: list[ModuleType]) -> bytes:
    imported = (module for module in users_modules() if _can_be_imported(module))
    states = {module.__name__: state_of(module) for module in imported}
    with ExitStack() as registered:
        for module in by_value:
            cloudpickle.register_pickle_by_value(module)
            registered.callback(cloudpickle.unregister_pickle_by_value, module)
        pickled: bytes = cloudpickle.dumps((function, states))
    pickle.loads(pickled)  # some things can be written but not read, as a ctypes library
    return pickled


def _pickled(function: Callable[..., Any]) -> bytes:
    try:
        return _dumps(function, [each for each in users_modules() if not _can_be_imported(each)])
    except Exception:  # as for a Triton kernel beside it
        return _dumps(function, [])


def ship(function: Callable[..., Any], folder: Path) -> str:
    """Writes its script into `folder`, and returns the backend's `use`."""
    name = name_of(function)
    try:
        pickled = base64.b64encode(_pickled(function)).decode()
    except Exception as error:
        raise InputError(
            f"{name} cannot be sent to a worker ({error}); define it, and what it uses, in a "
            "module that can be imported"
        ) from error
    variable = (
        name
        if name.isidentifier() and name not in ("lambda", "sys", "module_state")
        else "function"
    )
    path = [os.path.abspath(entry) for entry in sys.path]
    text = _SCRIPT.format(name=variable, path=path, pickled=pickled).encode()
    script = folder.absolute() / f"{name}-{hashlib.sha256(text).hexdigest()[:12]}.py"
    folder.mkdir(parents=True, exist_ok=True)
    if not script.exists():  # another run may be watching it
        draft = script.with_suffix(f".{os.getpid()}.part")
        draft.write_bytes(text)
        draft.replace(script)
    return f"{script}:{variable}"
