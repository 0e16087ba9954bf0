"""Decode under `topk` as users write it: the call copies out each row's keys, and attends to them.

Each row is then an entry of the batch, whose own rows are a key head's query heads.
"""

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from sdpa_bench.backends.forms import why_not_gatherable
from sdpa_bench.backends.pytorch.dequantising import dequantise, stand_in
from sdpa_bench.backends.pytorch.operands import DTYPES, Operands, additive, combined
from sdpa_bench.backends.pytorch.plan import Call
from sdpa_bench.bridge.abi import Role
from sdpa_bench.bridge.problem import Problem


def obstacle(problem: Problem) -> str:
    """Why a case cannot be gathered, or else ""."""
    views = (problem.tensors[role] for role in (Role.K, Role.V))
    if any(stride % view.shape[3] for view in views for stride in view.strides[:3]):
        return "needs K and V without gaps between their rows"
    return why_not_gatherable(problem)


def _as_table(operands: Operands, cache: Tensor, keys: Tensor) -> tuple[Tensor, Tensor]:
    """A cache as [vectors, dim], and where `keys` are in it, as [rows, kv_heads, topk].

    index_select on such a table is several times as fast as `gather`, or as indexing.
    """
    problem, dim = operands.problem, cache.size(3)
    steps = [stride // dim for stride in cache.stride()[:3]]
    count = 1 + sum((size - 1) * step for size, step in zip(cache.shape, steps, strict=False))
    pages = torch.arange(problem.batch, device=keys.device)[:, None, None]
    if problem.page_size:
        pages = operands.given(Role.PAGE_TABLE)[pages, keys // problem.page_size].long()
        keys = keys % problem.page_size
    heads = torch.arange(problem.kv_heads, device=keys.device)[:, None]
    places = (pages * steps[0] + keys * steps[2]).flatten(0, 1)[:, None] + heads * steps[1]
    return cache.as_strided((count, dim), (dim, 1)), places


def _mask(operands: Operands, indices: Tensor, keys: Tensor, dtype: torch.dtype) -> Tensor | None:
    """None only if no other draw of the indices would need one, which a kernel might refuse."""
    problem = operands.problem
    mask, slopes = operands.optional(Role.MASK), operands.optional(Role.ALIBI_SLOPES)
    are_whole = problem.rules == ["topk"] and problem.seq_kv % problem.topk_block == 0
    may_pad = problem.lengths or not (are_whole or problem.topk_block == 1) or indices.min() < 0
    if mask is None and slopes is None and not may_pad:
        return None
    if mask is not None:
        mask = mask.expand(problem.batch, -1, problem.seq_q, problem.seq_kv)
        mask = mask.take_along_dim(keys[:, None], 3)
    with torch.device(operands.device):
        bias = None if slopes is None else problem.alibi_bias(torch, slopes, keys[:, None])
    by_row = additive(combined(indices[:, None] >= 0, mask, bias), dtype).transpose(1, 2)
    return by_row.flatten(0, 1).unflatten(1, (min(by_row.size(2), problem.kv_heads), -1))


def _chosen(table: Tensor, places: Tensor) -> Tensor:
    return table.index_select(0, places.flatten()).view(*places.shape, -1)


def _gather(q: Tensor, k: Tensor, v: Tensor, of_k: Tensor, of_v: Tensor) -> list[Tensor]:
    rows = q.transpose(1, 2).reshape(*of_k.shape[:2], -1, q.size(3))
    return [rows, _chosen(k, of_k), _chosen(v, of_v)]


def _by_entry(out: Tensor, q: Tensor) -> Tensor:
    return out.reshape(q.size(0), q.size(2), q.size(1), -1).transpose(1, 2)


def _attend(
    q: Tensor, k: Tensor, v: Tensor, of_k: Tensor, of_v: Tensor, **keywords: object
) -> Tensor:
    return _by_entry(scaled_dot_product_attention(*_gather(q, k, v, of_k, of_v), **keywords), q)


def _attend_quantised(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    of_k: Tensor,
    of_v: Tensor,
    k_scale: Tensor,
    of_k_scale: Tensor,
    v_scale: Tensor,
    of_v_scale: Tensor,
    q_scale: Tensor | None = None,
    *,
    dtype: torch.dtype,
    **keywords: object,
) -> Tensor:
    """Only the chosen keys are dequantised."""
    if q_scale is not None:
        q = dequantise(q, q_scale, dtype)
    rows, k, v = _gather(q, k, v, of_k, of_v)
    k = dequantise(k, _chosen(k_scale, of_k_scale), dtype)
    v = dequantise(v, _chosen(v_scale, of_v_scale), dtype)
    return _by_entry(scaled_dot_product_attention(rows, k, v, **keywords), q)


def _scale_tables(operands: Operands, keys: Tensor) -> list[Tensor]:
    """The scales' arguments of `_attend_quantised`. One that keys share is looked up once a row."""
    problem, arguments = operands.problem, list[Tensor]()
    for role in (Role.K, Role.V):
        own = operands.given_scale(role)
        scale = own.expand(*problem.tensors[role].shape[:3], -1)
        arguments += _as_table(operands, scale, keys if problem.has_key_scales else keys[..., :1])
    return [*arguments, operands.given_scale(Role.Q)] if problem.is_fp8 else arguments


def gathered(operands: Operands) -> tuple[Call, Call]:
    """The whole call, and one like the call of attention inside it."""
    problem, dtype = operands.problem, DTYPES[operands.problem.dtype]
    q, *caches = operands.as_given()
    indices = operands.given(Role.INDICES)
    keys = indices.long().clamp(min=0)
    (k, of_k), (v, of_v) = (_as_table(operands, cache, keys) for cache in caches)
    tensors = (q, k, v, of_k, of_v)
    keywords = {"attn_mask": _mask(operands, indices, keys, dtype), "scale": problem.scale}
    inner = (stand_in(tensor, problem) for tensor in _gather(*tensors))
    if problem.quantised:
        scales = _scale_tables(operands, keys)
        call = Call(_attend_quantised, *tensors, *scales, dtype=dtype, **keywords)
    else:
        call = Call(_attend, *tensors, **keywords)
    return call, Call(scaled_dot_product_attention, *inner, **keywords)
