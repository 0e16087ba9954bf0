"""PyTorch's calls have any number of axes, which broadcast. A kernel's have four."""

import math
from typing import NamedTuple

import torch
from torch import Tensor


class FourAxes(NamedTuple):
    query: Tensor
    key: Tensor
    value: Tensor
    mask: Tensor | None
    out_shape: tuple[int, ...]  # that the caller expects


def _check(query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None) -> None:
    for tensor in (query, key, value, *(() if mask is None else (mask,))):
        if tensor.is_nested or tensor.layout != torch.strided:
            raise NotImplementedError("our kernels take no nested or sparse tensors")
        if tensor.device != query.device:
            raise RuntimeError(f"the tensors are on both {query.device} and {tensor.device}")
    if key.dtype != query.dtype or value.dtype != query.dtype:
        raise RuntimeError(
            f"query, key and value must share a dtype, but are {query.dtype}, {key.dtype} and "
            f"{value.dtype}"
        )
    if mask is not None and mask.dtype not in (torch.bool, torch.float32, query.dtype):
        raise RuntimeError(f"attn_mask is {mask.dtype}, but must be bool, float32 or {query.dtype}")
    if (
        min(query.dim(), key.dim(), value.dim()) < 2
        or query.size(-1) != key.size(-1)
        or key.size(-2) != value.size(-2)
    ):
        raise RuntimeError(
            f"query {list(query.shape)}, key {list(key.shape)} and value {list(value.shape)} do "
            "not fit [..., L, E], [..., S, E] and [..., S, Ev]"
        )


def _heads(tensor: Tensor) -> int:
    return tensor.size(-3) if tensor.dim() > 2 else 1


def _joined(tensor: Tensor, batch: tuple[int, ...]) -> Tensor:
    inner = (1, 1, 1, *tensor.shape)[-3:]
    return tensor.expand(*batch, *inner).reshape(math.prod(batch), *inner)


def _with_heads(tensor: Tensor, heads: int) -> Tensor:
    if tensor.size(1) in (1, heads):
        return tensor.expand(-1, heads, -1, -1)
    return tensor.repeat_interleave(heads // tensor.size(1), 1)


def four_axes(
    query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, enable_gqa: bool
) -> FourAxes:
    """Views where that is possible. Raises RuntimeError for what PyTorch would refuse."""
    _check(query, key, value, mask)
    qkv = (query, key, value)
    heads = _heads(query) if enable_gqa or _heads(query) != 1 else max(_heads(key), _heads(value))
    for count in (_heads(key), _heads(value)):
        if count != 1 and count != heads and not (enable_gqa and count and heads % count == 0):
            cure = "they must divide them" if enable_gqa else "pass enable_gqa=True to group them"
            raise RuntimeError(
                f"there are {count} heads of key or value for {heads} of query; {cure}"
            )
    batch = tuple(torch.broadcast_shapes(*(tensor.shape[:-3] for tensor in qkv)))
    rank = max(tensor.dim() for tensor in qkv)
    scores = (*batch, heads, query.size(-2), key.size(-2))[-rank:]
    if mask is not None:
        pairs = zip(reversed(mask.shape), reversed(scores), strict=False)
        if mask.dim() > rank or any(size != 1 and size != full for size, full in pairs):
            raise RuntimeError(f"attn_mask {list(mask.shape)} does not broadcast to {list(scores)}")
        is_shared = all(size == 1 for size in mask.shape[:-3])
        mask = _joined(mask, (1,) * len(batch) if is_shared else batch)
    query, key, value = (_joined(tensor, batch) for tensor in qkv)
    fewer, more = min(key.size(1), value.size(1)), max(key.size(1), value.size(1))
    kv_heads = more if fewer == more or more % fewer == 0 else heads
    key, value = _with_heads(key, kv_heads), _with_heads(value, kv_heads)
    return FourAxes(_with_heads(query, heads), key, value, mask, (*scores[:-1], value.size(3)))
