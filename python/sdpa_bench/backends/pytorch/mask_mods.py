"""The user's own mask_mod, for a backend that takes the function and not only its values."""

from collections.abc import Iterator
from contextlib import suppress
from functools import cache, partial
from types import FunctionType
from typing import Any

import torch
from torch import Tensor

from sdpa_bench.backends.pytorch.operands import Operands
from sdpa_bench.bridge.abi import Role
from sdpa_bench.mask_mod import MaskMod, load

_PAIRS_AT_ONCE = 1 << 23


def strips(shape: tuple[int, ...], multiple: int = 1) -> Iterator[slice]:
    """The rows of a mask, so many at a time that the work on them needs little memory."""
    batch, heads, rows, keys = shape
    step = multiple * max(1, _PAIRS_AT_ONCE // (batch * heads * keys * multiple))
    return (slice(first, min(first + step, rows)) for first in range(0, rows, step))


def _moved(value: Any, device: torch.device, seen: set[int]) -> Any:
    """A function is changed in place: the tensors that it names or closes over are replaced."""
    if isinstance(value, Tensor):
        return value.to(device)
    if type(value) in (tuple, list):
        return type(value)(_moved(item, device, seen) for item in value)
    if isinstance(value, partial):
        keywords = {name: _moved(item, device, seen) for name, item in value.keywords.items()}
        function, *arguments = (_moved(x, device, seen) for x in (value.func, *value.args))
        return partial(function, *arguments, **keywords)
    if isinstance(value, FunctionType) and id(value) not in seen:
        seen.add(id(value))
        for cell in value.__closure__ or ():
            with suppress(ValueError):  # it is empty
                cell.cell_contents = _moved(cell.cell_contents, device, seen)
        if not (value.__module__ or "").startswith("torch."):
            for name in value.__globals__.keys() & value.__code__.co_names:
                value.__globals__[name] = _moved(value.__globals__[name], device, seen)
    return value


@cache
def _loaded(spec: str, device: torch.device) -> MaskMod:
    function: MaskMod = _moved(load(spec), device, set())
    return function


def _values(function: MaskMod, shape: tuple[int, ...], rows: slice, device: torch.device) -> Tensor:
    from torch.nn.attention.flex_attention import create_mask  # can take a second

    def from_first_row(batch: Tensor, head: Tensor, row: Tensor, key: Tensor) -> Tensor:
        return function(batch, head, row + rows.start, key)

    return create_mask(from_first_row, *shape[:2], rows.stop - rows.start, shape[3], device)


def users_mask_mod(operands: Operands) -> MaskMod | None:
    """None unless, in this process and on this device, it gives the case's mask."""
    problem, mask = operands.problem, torch.from_dlpack(operands.problem.tensors[Role.MASK])
    shape = (*mask.shape[:2], problem.seq_q, problem.seq_kv)
    try:
        function = _loaded(problem.mask_mod, operands.device)
        for rows in strips(shape):
            wanted = mask.expand(shape)[:, :, rows].to(operands.device)
            if not _values(function, shape, rows, operands.device).equal(wanted):
                return None
    except Exception:
        return None
    return function
