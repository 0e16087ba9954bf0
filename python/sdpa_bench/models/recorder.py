"""Records a program that runs on the meta device, and answers what it asks of known values."""

from __future__ import annotations

import math
from contextlib import suppress
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from sdpa_bench.models.graph import FILLS, Layout, Node, View, name_of
from sdpa_bench.models.refusal import Refusal
from sdpa_bench.models.values import MOST_ELEMENTS, Unknowable, whole

_MOST_NODES = 300_000
# Their results, or the shapes of those, are made of their operands' values.
_NEED_VALUES = {"local_scalar_dense", "equal", "nonzero", "unique2", "unique_consecutive"}


class KeepLiterals(TorchFunctionMode):
    """A literal's data is dropped on the meta device. Made on the CPU, that data is recorded."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func is torch.Tensor.__getitem__ and isinstance(args[1], tuple):
            index = (_kept(i) if isinstance(i, list) and _is_literal(i) else i for i in args[1])
            return func(args[0], tuple(index))
        if func is torch.Tensor.new_tensor and _is_literal(args[1]):
            return _kept(args[1], **{"dtype": args[0].dtype, "device": args[0].device} | kwargs)
        if func in (torch.tensor, torch.as_tensor) and len(args) == 1 and _is_literal(args[0]):
            return _kept(args[0], **kwargs)
        return func(*args, **kwargs)


def _is_literal(data: Any) -> bool:
    return not any(isinstance(leaf, torch.Tensor) for leaf in tree_leaves(data))


def _kept(data: Any, device: Any = None, **options: Any) -> torch.Tensor:
    return torch.tensor(data, device="cpu", **options).to(device or "meta")


def _key_of(value: Any) -> Any:
    """What decides the shapes of an operator's results."""
    if isinstance(value, torch.Tensor):
        return value.shape, value.stride(), value.dtype
    if isinstance(value, list | tuple):
        return tuple(map(_key_of, value))
    return type(value), value


class Recorder(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.nodes: list[Node] = []
        self.module = ""
        # Each holds its tensor, so that no other gets the storage's address.
        self._latest: dict[int, tuple[Node, torch.Tensor]] = {}
        self._results: dict[Any, tuple[Layout, torch.dtype]] = {}

    def view_of(self, tensor: torch.Tensor) -> Any:
        if not tensor.is_meta:
            return tensor
        if tensor.untyped_storage()._cdata not in self._latest:
            self._write(tensor)
        return View(self._latest[tensor.untyped_storage()._cdata][0], Layout.of(tensor))

    def forget(self, tensor: torch.Tensor) -> None:
        """Makes it a weight or an input, whatever it was set to."""
        self._write(tensor, is_weight=True)

    def _write(self, tensor: torch.Tensor, **how: Any) -> Node:
        storage = tensor.untyped_storage()
        size = storage.nbytes() // tensor.element_size()
        node = Node(Layout.of(tensor), tensor.dtype, size, module=self.module, **how)
        if node.op and storage._cdata in self._latest and tensor.numel() < size:
            node.before = self._latest[storage._cdata][0]
            node.known = node.known and node.before.known
        self._latest[storage._cdata] = node, tensor
        return node

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if op.is_view:
            return op(*args, **kwargs)
        name = name_of(op)
        views, named = tree_map_only(torch.Tensor, self.view_of, (args, kwargs))
        operands = [leaf for leaf in tree_leaves((views, named)) if isinstance(leaf, View)]
        known = name in FILLS or all(operand.node.known for operand in operands)
        to_cpu = name == "to_copy" and str(kwargs.get("device")) == "cpu"
        if operands and (to_cpu or name in _NEED_VALUES or _selects(name, args)):
            return self._with_values(op, views, named, known)
        if name == "embedding":
            _require_rows(*views[:2])
        elif name == "index" and isinstance(views[0], View) and views[0].node.op is None:
            _require_rows(views[0], views[1][0])
        if not operands:
            _require_small(op, args, kwargs)
        results = self._run(op, args, kwargs)
        known = known and torch.Tag.nondeterministic_seeded not in op.tags
        for output, tensor in enumerate(tree_leaves(results)):
            if not isinstance(tensor, torch.Tensor) or not tensor.is_meta:
                continue
            changes_values = op._schema.is_mutable and torch.Tag.inplace_view not in op.tags
            if changes_values or tensor.untyped_storage()._cdata not in self._latest:
                how = {"op": op, "args": views, "kwargs": named, "output": output, "known": known}
                self.nodes.append(self._write(tensor, **how))
        if len(self.nodes) > _MOST_NODES:
            raise Refusal(f"its code takes over {_MOST_NODES:,} steps, the last in {self.module}")
        return results

    def _run(self, op: Any, args: Any, kwargs: Any) -> Any:
        """Meta kernels are slow, and each layer repeats the first one's calls."""
        if op._schema.is_mutable or name_of(op) == "unsafe_view":
            return op(*args, **kwargs)
        key = op, _key_of(args), _key_of(tuple(kwargs.items()))
        is_meta = any(isinstance(arg, torch.Tensor) and arg.is_meta for arg in args)
        if is_meta and key in self._results:
            layout, dtype = self._results[key]
            return torch.empty_strided(layout.shape, layout.strides, dtype=dtype, device="meta")
        result = op(*args, **kwargs)
        is_new = isinstance(result, torch.Tensor) and result.is_meta
        if is_new and result.untyped_storage()._cdata not in self._latest:
            self._results[key] = Layout.of(result), result.dtype
        return result

    def _with_values(self, op: Any, views: Any, named: Any, known: bool) -> Any:
        if name_of(op) == "nonzero" and not known:  # no token goes to any expert
            return torch.empty(0, len(views[0].shape), dtype=torch.int64, device="meta")
        args, kwargs = tree_map_only(View, whole, (views, named))
        results = op(*args, **kwargs)
        if name_of(op) == "to_copy":
            return results
        return tree_map_only(torch.Tensor, self._to_meta, results)

    def _to_meta(self, values: torch.Tensor) -> torch.Tensor:
        tensor = torch.empty(values.shape, dtype=values.dtype, device="meta")
        self._write(tensor, op=torch.ops.aten.clone.default, args=(values,), known=True)
        return tensor


def _selects(name: str, args: Any) -> bool:
    """Whether it indexes by a mask, or repeats by a tensor of counts."""
    if name == "index":
        return any(index is not None and index.dtype == torch.bool for index in args[1])
    return name == "repeat_interleave"


def _require_small(op: Any, args: Any, kwargs: Any) -> None:
    """Code that insists on the CPU would fill the memory at the length of a trace."""
    if str(kwargs.get("device")) == "meta":
        return
    try:
        args = tree_map_only(torch.Tensor, lambda tensor: tensor.to("meta"), args)
        results = op(*args, **kwargs | ({"device": "meta"} if "device" in kwargs else {}))
    except (RuntimeError, NotImplementedError):  # it needs values, so its result is no larger
        return
    if any(isinstance(t, torch.Tensor) and t.numel() > MOST_ELEMENTS for t in tree_leaves(results)):
        raise MemoryError(f"`{name_of(op)}` makes a large tensor outside the meta device")


def _require_rows(table: View, rows: Any) -> None:
    """Fails where the real model would: at a position past its table."""
    with suppress(Unknowable):
        is_small = isinstance(rows, View) and 0 < math.prod(rows.shape) == max(rows.shape or [1])
        if is_small and int(whole(rows).max()) >= table.shape[0]:
            raise IndexError(f"an index is past a table of {table.shape[0]} rows")
