"""What each meta tensor would hold: the operator that wrote its storage, and the operands."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.utils._pytree import tree_leaves


@dataclass(frozen=True)
class Layout:
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int

    @classmethod
    def of(cls, tensor: torch.Tensor) -> Layout:
        return cls(tuple(tensor.shape), tensor.stride(), tensor.storage_offset())


@dataclass(eq=False, repr=False)
class Node:
    """One write to a storage. It has no operator where that write was not seen."""

    layout: Layout  # of what was written
    dtype: torch.dtype
    size: int  # of the storage, in elements
    op: Any = None
    args: tuple[Any, ...] = ()  # with a View for each meta tensor
    kwargs: dict[str, Any] = field(default_factory=dict)
    output: int = 0  # which of the operator's results
    before: Node | None = None  # what a write to a part of the storage leaves around that part
    known: bool = False  # it depends on no weight and no input, so its values can be computed
    is_weight: bool = False  # or the model's input
    module: str = ""  # the path of the module that wrote it
    storage: torch.Tensor | None = None  # its values, once they are computed

    @property
    def name(self) -> str:
        """The operator's, the same for its in-place form."""
        return name_of(self.op) if self.op else "weight" if self.is_weight else "a literal"

    def operands(self) -> Iterator[View]:
        return (leaf for leaf in tree_leaves((self.args, self.kwargs)) if isinstance(leaf, View))


@dataclass(frozen=True)
class View:
    """A tensor, as it was at one moment."""

    node: Node
    layout: Layout

    @property
    def shape(self) -> tuple[int, ...]:
        return self.layout.shape


def name_of(op: Any) -> str:
    return str(op.overloadpacket.__name__).strip("_")


# These take only a shape or a type from their tensor.
FILLS = {
    **dict.fromkeys(["zeros", "zeros_like", "new_zeros", "zero"], 0),
    **dict.fromkeys(["empty", "empty_like", "new_empty", "empty_strided"], 0),
    **dict.fromkeys(["ones", "ones_like", "new_ones"], 1),
    **dict.fromkeys(["full", "full_like", "new_full"], None),  # their last argument
}
COPIES = {"clone", "to_copy", "lift_fresh_copy"}
_ALSO_POINTWISE = {"masked_fill", "where", "floor_divide", "rsub", "and", "or", "fill", *COPIES}


def is_pointwise(node: Node) -> bool:
    """Whether an element depends only on the operands' elements at the same place."""
    if node.op is None:
        return False
    plain = getattr(getattr(torch.ops.aten, node.name, None), node.op._overloadname, node.op)
    return node.name in _ALSO_POINTWISE or torch.Tag.pointwise in plain.tags


def ancestors(view: View, passes: Any) -> list[Node]:
    """The view's node and those behind it, as far back as `passes(node)` holds."""
    found, waiting = {}, [view.node]
    while waiting:
        node = waiting.pop()
        if id(node) in found:
            continue
        found[id(node)] = node
        if passes(node):
            waiting.extend(operand.node for operand in node.operands())
            waiting.extend([node.before] if node.before else [])
    return list(found.values())
