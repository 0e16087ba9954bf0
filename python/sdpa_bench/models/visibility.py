"""Finds the axes that explain which keys each row sees."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import torch

from sdpa_bench.models.refusal import Refusal

Sees = Callable[[torch.Tensor, torch.Tensor], torch.Tensor]  # of rows and keys, pair by pair
Axes = dict[str, Any]

_CAUSAL = {"causal": "bottom_right"}
_DRAWN_ROWS = 128


def drawn(end: int, count: int, seed: int) -> torch.Tensor:
    return torch.randint(end, (count,), generator=torch.Generator().manual_seed(seed))


def lets_through(axes: Axes, row: torch.Tensor, key: torch.Tensor) -> torch.Tensor:
    seen = key <= row if "causal" in axes else torch.ones_like(key, dtype=torch.bool)
    if "window" in axes:
        seen &= row - key < axes["window"]
    if "window_left" in axes:
        seen &= row - key <= axes["window_left"]
    if "window_right" in axes:
        seen &= key - row <= axes["window_right"]
    if chunk := axes.get("attention_chunk"):
        seen &= row // chunk == key // chunk
    return seen | (key < axes.get("prefix", 0))


def _leading(seen: torch.Tensor) -> int:
    return int(seen.int().cumprod(0).sum())


def _candidates(sees: Sees, first: torch.Tensor, last: torch.Tensor) -> Iterator[Axes]:
    """From the first and the last row, and the column of the first key past the prefix."""
    length = len(first)
    yield {}
    yield _CAUSAL
    for prefix in sorted({0, _leading(first), _leading(last)} - {length}):
        rows = torch.arange(prefix, length)
        reach = _leading(sees(rows, torch.full_like(rows, prefix)))
        ends = 0 < reach < len(rows)
        common = {"prefix": prefix} if prefix else {}
        right = {"window_right": _leading(first) - 1} if 0 < _leading(first) < length else {}
        if not ends:
            yield from (common | _CAUSAL, common | right)
            continue
        yield common | _CAUSAL | {"window": reach}
        yield common | _CAUSAL | {"attention_chunk": prefix + reach}
        yield common | {"window_left": reach - 1} | right
        yield common | {"attention_chunk": prefix + reach}


def _edges(axes: Axes, length: int) -> tuple[torch.Tensor, torch.Tensor]:
    """The pairs on both sides of each edge that the axes make, in drawn rows."""
    row = drawn(length, _DRAWN_ROWS, 1)
    chunk = axes.get("attention_chunk", length)
    start = row // chunk * chunk
    left = row - axes.get("window", axes.get("window_left", 0))
    places = [row, left, row + axes.get("window_right", 0), start, start + chunk]
    places.append(torch.full_like(row, axes.get("prefix", 0)))
    key = torch.cat([place + step for place in places for step in (-1, 0, 1)])
    return row.repeat(len(key) // len(row)), key.clamp(0, length - 1)


def explain(sees: Sees, rows: int, keys: int) -> Axes:
    """The axes that agree with three whole rows, with drawn pairs, and at their own edges."""
    some = 16 * _DRAWN_ROWS
    whole_rows = torch.tensor([0, rows - 1, rows // 2]).repeat_interleave(keys)
    row = torch.cat([whole_rows, drawn(rows, some, 2)])
    key = torch.cat([torch.arange(keys).repeat(3), drawn(keys, some, 3)])
    seen = sees(row, key)
    if rows != keys:
        if seen.all():
            return {}
        raise Refusal(f"it has a mask over {rows} rows and {keys} keys, which no axis gives")
    for axes in _candidates(sees, seen[:keys], seen[keys : 2 * keys]):
        edges = _edges(axes, keys)
        if seen.equal(lets_through(axes, row, key)) and sees(*edges).equal(
            lets_through(axes, *edges)
        ):
            return dict(axes)
    raise Refusal("its mask is no causality, window, chunk or prefix")
