"""Holds a user's kernel to PyTorch on each new shape, since a run has verified only its own."""

import warnings
from typing import Any

import torch
from torch import Tensor

from sdpa_bench.calls.interception import Attend, pytorch, unintercepted

# Of the error's norm over the result's. Several times what rounding gives.
_LIMITS = {torch.float32: 1e-3, torch.float16: 4e-3, torch.bfloat16: 2e-2}
_GRADIENT_SLACK = 4
_MOST_REMEMBERED = 4096


def _results(attend: Attend, qkv: list[Tensor], rest: tuple[Any, ...], train: bool) -> list[Tensor]:
    # A checkpoint around the call must not count what is saved here.
    own_hooks = torch.autograd.graph.saved_tensors_hooks(Tensor.detach, lambda tensor: tensor)
    with torch.set_grad_enabled(train), own_hooks:
        leaves = [tensor.detach().requires_grad_(train) for tensor in qkv]
        out = attend(*leaves, *rest)
        if not train:
            return [out]
        generator = torch.Generator().manual_seed(0)
        grad = torch.randn(out.shape, generator=generator, device="cpu").to(out)
        return [out.detach(), *torch.autograd.grad(out, leaves, grad, materialize_grads=True)]


def _agree(got: Tensor, wanted: Tensor, limit: float) -> bool:
    if got.shape != wanted.shape:
        return False
    error = (got.float() - wanted).where(wanted.isfinite(), 0)
    return bool(error.norm() <= limit * wanted.nan_to_num(0, 0, 0).norm() + 1e-6)


def _copy_of(tensor: Tensor) -> Tensor:
    """With the same strides, since those may be what a kernel gets wrong."""
    extent = 1 + sum((n - 1) * step for n, step in zip(tensor.shape, tensor.stride(), strict=True))
    memory = tensor.detach().as_strided((extent,), (1,)).clone()
    return memory.as_strided(tensor.shape, tensor.stride())


def _agrees_with_pytorch(attend: Attend, call: tuple[Any, ...]) -> bool:
    *qkv, mask, _, causal, scale, enable_gqa = call
    train = torch.is_grad_enabled() and any(tensor.requires_grad for tensor in qkv)
    copies = [_copy_of(tensor) for tensor in (*qkv, *(() if mask is None else (mask,)))]
    rest = (None if mask is None else copies[3], 0.0, causal, scale, enable_gqa)
    got = _results(attend, copies[:3], rest, train)
    for copy, given in zip(copies, call, strict=False):
        if not copy.nan_to_num().equal(given.detach().nan_to_num()):
            return False  # it has changed an input
    if mask is not None and mask.dtype != torch.bool:
        mask = mask.float()
    exact = [tensor.float() for tensor in qkv]
    wanted = _results(pytorch, exact, (mask, 0.0, causal, scale, enable_gqa), train)
    limits = [_LIMITS[qkv[0].dtype] * slack for slack in (1, *[_GRADIENT_SLACK] * 3)]
    return got[0].dtype == qkv[0].dtype and all(map(_agree, got, wanted, limits))


def _is_telling(query: Tensor, key: Tensor, value: Tensor) -> bool:
    """A warm-up on zeros or on one repeated token would hide most faults."""
    vary = key.size(2) == 1 or not any(t[:, :, 0].equal(t[:, :, -1]) for t in (key, value))
    return vary and bool(query.any() and value.any())


class SpotChecked:
    """Refuses the shapes and strides on whose first call, without dropout, it disagreed."""

    def __init__(self, name: str, attend: Attend) -> None:
        self._name = name
        self._attend = attend
        self._agrees: dict[tuple[object, ...], bool] = {}

    def __call__(self, *call: Any) -> Tensor:
        tensors = (t for t in call[:4] if t is not None)
        forms = ((t.shape, t.stride(), t.dtype, t.requires_grad) for t in tensors)
        signature = (*forms, *call[4:], torch.is_grad_enabled())
        agrees = self._agrees.get(signature)
        if agrees is None:
            if len(self._agrees) >= _MOST_REMEMBERED:
                self._agrees = {}
            agrees = self._passes(call)
            if not agrees or _is_telling(*call[:3]):
                self._agrees[signature] = agrees
        if not agrees:
            raise NotImplementedError(f"{self._name} is wrong on this shape")
        out = unintercepted(self._attend, *call)
        if call[3] is not None and out.isnan().any():  # as for a row that this mask hides
            raise NotImplementedError(f"{self._name} gives NaN under this mask")
        return out

    def _passes(self, call: tuple[Any, ...]) -> bool:
        try:
            if unintercepted(_agrees_with_pytorch, self._attend, call):  # type: ignore[arg-type]
                return True
            fault = "disagrees with PyTorch"
        except NotImplementedError:
            return False
        except Exception as error:
            fault = f"raises {error!r}"
        query, key = (list(tensor.shape) for tensor in call[:2])
        warnings.warn(
            f"{self._name} {fault} on query {query} and key {key}, and gets no such call",
            stacklevel=1,
        )
        return False
