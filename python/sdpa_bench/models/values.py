"""Computes values of a recorded tensor: all of a small one, or chosen elements of any.

A mask of seq x seq is never built, so a model can be traced at a length past its widest window.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch.utils._pytree import tree_map_only

from sdpa_bench.models.graph import COPIES, FILLS, Layout, Node, View, is_pointwise
from sdpa_bench.models.refusal import Refusal

Index = Sequence[torch.Tensor]  # for each axis, a vector with an entry for each element

MOST_ELEMENTS = 1 << 26
# Of weights or activations these make ordinary numbers, which hide no key.
_ARITHMETIC = {"weight", "mm", "addmm", "bmm", "sum", "mean", "convolution"}
_LOOKUPS = {"embedding", "gather", "index", "index_select", "upsample_bilinear2d"}


class Unknowable(Refusal):
    pass


def whole(view: View) -> torch.Tensor:
    layout = view.layout
    return _storage(view.node).as_strided(layout.shape, layout.strides, layout.offset)


def _storage(node: Node) -> torch.Tensor:
    if node.storage is not None:
        return node.storage
    if not node.known:
        raise Unknowable(f"it needs the values of `{node.name}`, which depend on the weights")
    shapes = (view.shape for view in node.operands() if node.name not in FILLS)
    if (size := max([node.size, *map(math.prod, shapes)])) > MOST_ELEMENTS:
        raise Unknowable(f"it needs all {size:,} values in `{node.name}`")
    if node.name in FILLS:
        result = torch.full((), _fill_of(node), dtype=node.dtype, device="cpu")
    else:
        args, kwargs = tree_map_only(View, lambda v: whole(v).clone(), (node.args, node.kwargs))
        result = node.op(*args, **(kwargs | ({"device": "cpu"} if "device" in kwargs else {})))
        result = result if isinstance(result, torch.Tensor) else result[node.output]
    node.storage = (
        _storage(node.before).clone()
        if node.before
        else torch.zeros(node.size, dtype=node.dtype, device="cpu")
    )
    whole(View(node, node.layout)).copy_(result)
    return node.storage


def _fill_of(node: Node) -> Any:
    return node.args[-1] if FILLS[node.name] is None else FILLS[node.name]


def _offsets(layout: Layout, index: Index) -> torch.Tensor:
    terms = (
        i * stride
        for i, stride, size in zip(index, layout.strides, layout.shape, strict=True)
        if size > 1
    )
    return sum(terms, torch.full_like(index[0], layout.offset))


def _locate(layout: Layout, offsets: torch.Tensor) -> tuple[Index, torch.Tensor]:
    """The index of each offset, and whether the layout has that offset at all."""
    rest = offsets - layout.offset
    inside = rest >= 0
    index = [torch.zeros_like(rest)] * len(layout.shape)
    for axis in sorted(range(len(index)), key=lambda axis: -layout.strides[axis]):
        if layout.shape[axis] > 1 and layout.strides[axis] > 0:
            index[axis] = rest // layout.strides[axis]
            rest = rest - index[axis] * layout.strides[axis]
            inside &= index[axis] < layout.shape[axis]
    return index, inside & (rest == 0)


def _broadcast(index: Index, shape: Sequence[int]) -> Index:
    own = index[len(index) - len(shape) :]
    return [i if size > 1 else torch.zeros_like(i) for i, size in zip(own, shape, strict=True)]


class Sampler:
    """Computes elements in float64. `given` stands in for nodes, and noise for weights."""

    def __init__(
        self, given: Mapping[Node, Callable[[Index], torch.Tensor]] | None = None, seed: int = 0
    ) -> None:
        self._given = given or {}
        self._seed = seed
        self.used_weights = False

    def at(self, view: Any, index: Index) -> Any:
        """`view` is broadcast to the index. What is no View is its own value."""
        if not isinstance(view, View):
            return view
        if not view.shape:
            return self._stored(view.node, torch.tensor([view.layout.offset])).expand(len(index[0]))
        index = _broadcast(index, view.shape)
        if view.layout == view.node.layout:
            return self._written(view.node, index)
        return self._stored(view.node, _offsets(view.layout, index))

    def _stored(self, node: Node, offsets: torch.Tensor) -> torch.Tensor:
        index, inside = _locate(node.layout, offsets)
        index = index or [torch.zeros_like(offsets)]
        if node.before is None:
            return self._written(node, index)
        values = self._stored(node.before, offsets).clone()
        if inside.any():
            values[inside] = self._written(node, [i[inside] for i in index])
        return values

    def _written(self, node: Node, index: Index) -> torch.Tensor:
        if node in self._given:
            return self._given[node](index)
        values = self._computed(node, index).expand(len(index[0]))
        return values.double() if node.dtype.is_floating_point else values.to(node.dtype)

    def _computed(self, node: Node, index: Index) -> torch.Tensor:
        name, args = node.name, node.args
        if name in FILLS:
            return torch.tensor(_fill_of(node), dtype=torch.float64)
        if name in COPIES | {"copy"} and isinstance(source := args[name == "copy"], View):
            return self.at(source, index)
        if name == "repeat":
            own = index[len(index) - len(args[0].shape) :]
            return self.at(args[0], [i % n for i, n in zip(own, args[0].shape, strict=True)])
        if name in ("tril", "triu"):
            past = index[-1] - index[-2] - (args[1] if len(args) > 1 else 0)
            values = self.at(args[0], index)
            return values.masked_fill(past > 0 if name == "tril" else past < 0, 0)
        if name == "cat":
            return self._joined(args[0], args[1] if len(args) > 1 else 0, index)
        is_real = name in COPIES or any(isinstance(a, torch.Tensor) and a.dim() for a in args)
        if is_pointwise(node) and not is_real:
            operands = [self.at(arg, index) for arg in args]
            if node.op._schema.is_mutable:
                operands[0] = operands[0].clone()
            return node.op(*operands, **node.kwargs)
        if node.known:
            values = whole(View(node, node.layout))
            return values[tuple(index)] if values.dim() else values
        if node.dtype.is_floating_point and name in _ARITHMETIC | _LOOKUPS:
            self.used_weights = True
            phases = (i.double() * math.sqrt(2 + axis) for axis, i in enumerate(index))
            return torch.sin(sum(phases, torch.tensor(1.0 + self._seed)))
        raise Unknowable(f"its scores pass through `{name}`, whose result depends on the input")

    def _joined(self, parts: Sequence[View], axis: int, index: Index) -> torch.Tensor:
        values, start = torch.zeros(len(index[0]), dtype=torch.float64), 0
        for part in (part for part in parts if math.prod(part.shape) > 0):
            inside = (index[axis] >= start) & (index[axis] < start + part.shape[axis])
            if inside.any():
                own = [i[inside] for i in index]
                own[axis] = own[axis] - start
                values[inside] = self.at(part, own).double()
            start += part.shape[axis]
        return values


def source_of(view: View, index: Index) -> tuple[Node, torch.Tensor, float]:
    """Follows elements back through copies and constant factors.

    Returns the node that made them, their offsets in its storage, and the product of the factors.
    """
    factor = 1.0
    while True:
        node, offsets = view.node, _offsets(view.layout, _broadcast(index, view.shape))
        if node.before or node.name not in COPIES | {"mul", "div", "repeat"}:
            return node, offsets, factor
        index = _locate(node.layout, offsets)[0]
        if node.name in ("mul", "div"):
            number = _number_of(node.args[1])
            if number is None:
                return node, offsets, factor
            factor *= number if node.name == "mul" else 1 / number
        view = node.args[0]
        own = index[len(index) - len(view.shape) :]
        index = [i % size for i, size in zip(own, view.shape, strict=True)]


def _number_of(operand: Any) -> float | None:
    if not isinstance(operand, View):
        return float(operand)
    return float(whole(operand)) if operand.node.known and math.prod(operand.shape) == 1 else None
