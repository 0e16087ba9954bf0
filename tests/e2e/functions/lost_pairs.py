"""Attention that rounds as a tensor-core kernel does, and whose backward pass may leave some
query-key pairs out of one gradient, as a loop with a wrong bound does.

The n-th word of SDPA_FAULTS, such as dk:tail_rows, goes with the scale 0.2 + n / 10,000.
"""

import os

import torch

FAULTS = os.environ["SDPA_FAULTS"].split()
TILE = 128


def _without(terms, part):
    """`terms` is [batch, head, row, key]. Heads 2 and 3 are a group that is not sampled."""
    rows, keys = (size // TILE * TILE for size in terms.shape[2:])
    every = slice(None)
    lost = {
        "tail_rows": (every, slice(rows, None), every),
        "tail_keys": (every, every, slice(keys, None)),
        "last_key": (every, every, -1),
        "late_keys": (every, every, slice(keys - 2 * TILE, keys - TILE)),
        "one_middle_key": (every, every, keys // 3),
        "late_rows_of_one_head": (3, slice(rows - 2 * TILE, rows - TILE), every),
        "one_head": (3, every, every),
    }
    if part in lost:
        terms = terms.clone()
        terms[(0, *lost[part])] = 0
    return terms


def _spoiled(gradient, part):
    if part == "scaled":
        gradient *= 1.1
    if part == "stray":
        gradient[0, gradient.size(1) // 2, 517, 3] += 1e-4
    if part == "nan":
        gradient[0, gradient.size(1) // 2, 517, 3] = torch.nan
    return gradient


class _Attention(torch.autograd.Function):
    @staticmethod
    def forward(context, q, k, v, dropout_p, is_causal, scale):
        dtype, group = q.dtype, q.size(1) // k.size(1)
        q, k, v = q.float(), *(x.float().repeat_interleave(group, 1) for x in (k, v))
        weights = q @ k.mT * scale
        if is_causal:
            weights += torch.full(weights.shape[2:], -torch.inf).triu(1)
        weights = weights.softmax(-1)
        kept = (torch.rand(weights.shape) >= dropout_p) / (1 - dropout_p) if dropout_p else 1
        used = (weights * kept).to(dtype).float()
        out = (used @ v).to(dtype)
        context.saved = q, k, v, out.float(), weights, kept, used, scale, group
        return out

    @staticmethod
    def backward(context, dout):
        q, k, v, out, weights, kept, used, scale, group = context.saved
        target, _, part = FAULTS[round((scale - 0.2) * 10_000)].partition(":")
        dtype, dout = dout.dtype, dout.float()
        slopes = dout @ v.mT * kept - (dout * out).sum(-1, keepdim=True)
        scores = (weights * slopes).to(dtype).float()
        on_q, on_k, on_v = (part if target == name else "" for name in ("dq", "dk", "dv"))
        dq = _without(scores, on_q) @ k * scale
        dk = _without(scores, on_k).mT @ q * scale
        dv = _without(used, on_v).mT @ dout
        dk, dv = (x.to(dtype).unflatten(1, (-1, group)).sum(2) for x in (dk, dv))
        spoiled = _spoiled(dq.to(dtype), on_q), _spoiled(dk, on_k), _spoiled(dv, on_v)
        return *spoiled, None, None, None


def attention(query, key, value, dropout_p=0.0, is_causal=False, scale=None, enable_gqa=False):
    seen = query.size(2) if is_causal else None
    return _Attention.apply(
        query, key[:, :, :seen], value[:, :, :seen], dropout_p, is_causal, scale
    )
