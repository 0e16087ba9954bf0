"""Loads the FlexAttention mask_mod that `mask: FILE.py:NAME` names."""

import hashlib
import os
import random
import sys
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from pathlib import Path
from types import ModuleType

import torch
from torch import Tensor

MaskMod = Callable[[Tensor, Tensor, Tensor, Tensor], Tensor]


class BadMaskMod(Exception):
    """Its message is all that the user needs."""


@contextmanager
def _seeded() -> Iterator[None]:
    with ExitStack() as restore:
        restore.enter_context(torch.random.fork_rng(devices=[]))
        torch.manual_seed(0)
        restore.callback(random.setstate, random.getstate())
        random.seed(0)
        with suppress(ModuleNotFoundError):
            import numpy as np

            restore.callback(np.random.set_state, np.random.get_state())
            np.random.seed(0)
        yield


@cache
def _module_of(path: str) -> ModuleType:
    """From the source itself, since cached bytecode can outlive a quick edit."""
    module = ModuleType("mask_mod_" + hashlib.sha256(os.fsencode(path)).hexdigest()[:12])
    module.__file__ = path
    sys.modules[module.__name__] = module
    sys.path.insert(0, os.path.dirname(path))
    with _seeded():
        exec(compile(Path(path).read_bytes(), path, "exec"), module.__dict__)
    return module


def load(spec: str) -> MaskMod:
    """What the file draws at random as it is imported is the same in every process."""
    path, _, name = spec.rpartition(":")
    function: MaskMod | None = getattr(_module_of(path), name, None)
    if not callable(function):
        raise BadMaskMod(f"the file has no function '{name}'")
    return function


def describe_failure(spec: str, sizes: Sequence[int], error: BaseException) -> str:
    if isinstance(error, BadMaskMod):
        return f"mask {spec}: {error}"
    path = spec.rpartition(":")[0]
    frames = traceback.extract_tb(error.__traceback__)
    own = [frame for frame in frames if frame.filename == path]
    place = f" in line {own[-1].lineno}" if own else ""
    batch, heads, rows, keys = sizes
    message = " ".join(str(error).split())[:400]
    advice = (
        "; a mask_mod takes (b, h, q_idx, kv_idx) as tensors, and combines tests with & and |, "
        "not with `if`, `and` or `or`"
        if "vmap" in message or (isinstance(error, TypeError) and not own)
        else ""
    )
    return (
        f"mask {spec} fails{place}, at batch {batch}, heads {heads}, seq_q {rows} and seq_kv "
        f"{keys}: {type(error).__name__}: {message}{advice}"
    )
