"""Takes over scaled_dot_product_attention in PyTorch's dispatcher.

So it sees a call under any name and from any thread, and no other operator is slowed.
"""

import threading
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor
from torch.backends import mha
from torch.nn.attention.bias import CausalBias, CausalVariant

from sdpa_bench.calls.functional import BOTTOM_RIGHT

# Of query, key, value, mask, dropout, causal, scale and enable_gqa; `causal` is as in the ABI.
Attend = Callable[..., Tensor]

_OPERATOR = torch.ops.aten.scaled_dot_product_attention.default
_COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd
_BIASED = CausalBias._dispatch

_takers: list[Attend] = []  # the latest serves
_installed = ExitStack()
_lock = threading.Lock()


_serving: list[int] = []  # the threads that are in a backend, whose own calls go to PyTorch


def unintercepted(function: Attend, *arguments: Any, **keywords: Any) -> Tensor:
    _serving.append(threading.get_ident())
    try:
        return function(*arguments, **keywords)
    finally:
        _serving.remove(threading.get_ident())


def pytorch(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None,
    dropout: float,
    causal: int,
    scale: float | None,
    enable_gqa: bool,
) -> Tensor:
    """PyTorch's own."""
    if causal == BOTTOM_RIGHT:
        bias = CausalBias(CausalVariant.LOWER_RIGHT, query.size(-2), key.size(-2))
        return unintercepted(_BIASED, query, key, value, bias, dropout, False, scale, enable_gqa)
    return _OPERATOR._op_dk(
        _COMPOSITE,
        query,
        key,
        value,
        mask,
        dropout,
        bool(causal),
        scale=scale,
        enable_gqa=enable_gqa,
    )


def _kernel(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    attend = pytorch if _serving and threading.get_ident() in _serving else _takers[-1]
    return attend(query, key, value, attn_mask, dropout_p, is_causal, scale, enable_gqa)


def _with_bias(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Any,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    """PyTorch would make a mask of a CausalBias before the dispatcher saw it."""
    lengths = (attn_mask.seq_len_q, attn_mask.seq_len_kv)
    if (
        attn_mask.variant != CausalVariant.LOWER_RIGHT
        or lengths != (query.size(-2), key.size(-2))
        or is_causal
        or threading.get_ident() in _serving
        or torch.compiler.is_compiling()
        or torch.is_autocast_enabled(query.device.type)
    ):
        return _BIASED(query, key, value, attn_mask, dropout_p, is_causal, scale, enable_gqa)
    return _takers[-1](query, key, value, None, dropout_p, BOTTOM_RIGHT, scale, enable_gqa)


def _install() -> None:
    library = torch.library.Library("aten", "IMPL")
    _installed.callback(library._destroy)
    for key in ("AutogradCPU", "CPU", "AutogradCUDA", "CUDA"):
        library.impl("scaled_dot_product_attention", _kernel, key)
    # In inference, nn.MultiheadAttention would otherwise bypass the operator.
    _installed.callback(mha.set_fastpath_enabled, mha.get_fastpath_enabled())
    mha.set_fastpath_enabled(False)
    _installed.enter_context(patch.object(CausalBias, "_dispatch", staticmethod(_with_bias)))


def intercept(attend: Attend) -> None:
    with _lock:
        _takers.append(attend)
        if len(_takers) == 1:
            _install()


def release(attend: Attend) -> None:
    with _lock:
        if len(_takers) == 1:
            _installed.close()
        _takers.remove(attend)
