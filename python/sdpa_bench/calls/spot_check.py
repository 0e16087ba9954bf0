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
    with torch.set_grad_enabled(train):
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


def _agrees_with_pytorch(attend: Attend, call: tuple[Any, ...]) -> bool:
    *qkv, mask, _, causal, scale, enable_gqa = call
    train = torch.is_grad_enabled() and any(tensor.requires_grad for tensor in qkv)
    got = _results(attend, qkv, (mask, 0.0, causal, scale, enable_gqa), train)
    if mask is not None and mask.dtype != torch.bool:
        mask = mask.float()
    exact = [tensor.float() for tensor in qkv]
    wanted = _results(pytorch, exact, (mask, 0.0, causal, scale, enable_gqa), train)
    limits = [_LIMITS[qkv[0].dtype] * slack for slack in (1, *[_GRADIENT_SLACK] * 3)]
    return got[0].dtype == qkv[0].dtype and all(map(_agree, got, wanted, limits))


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
        if signature not in self._agrees:
            if len(self._agrees) >= _MOST_REMEMBERED:
                self._agrees = {}
            self._agrees[signature] = self._passes(call)
        if not self._agrees[signature]:
            raise NotImplementedError(f"{self._name} is wrong on this shape")
        return unintercepted(self._attend, *call)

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
