"""What the stand-ins for GPU libraries compute: bottom-right attention on [seq, heads, dim]."""

from itertools import pairwise
from typing import NamedTuple

import torch


class Scores(NamedTuple):
    scale: float
    causal: bool
    keys_to_the_left: int
    softcap: float
    dropout: float = 0.0
    sinks: torch.Tensor | None = None


def attend(q, k, v, settings):
    """The output, and the log-sum-exp as [heads, seq]."""
    assert q.dtype == k.dtype == v.dtype and q.dtype in (torch.float16, torch.bfloat16)
    assert q.stride(-1) == k.stride(-1) == v.stride(-1) == 1
    assert k.shape[:2] == v.shape[:2] and q.size(1) % k.size(1) == 0
    k, v = (x.float().repeat_interleave(q.size(1) // k.size(1), dim=1) for x in (k, v))
    scores = torch.einsum("qhd,khd->hqk", q.float(), k) * settings.scale
    if settings.softcap:
        scores = settings.softcap * torch.tanh(scores / settings.softcap)
    behind = torch.arange(len(q))[:, None] + len(k) - len(q) - torch.arange(len(k))
    if settings.causal:
        scores = scores.masked_fill(behind < 0, -torch.inf)
    if settings.keys_to_the_left >= 0:
        scores = scores.masked_fill(behind > settings.keys_to_the_left, -torch.inf)
    lse = scores.logsumexp(-1)
    if settings.sinks is not None:
        assert settings.sinks.shape == (q.size(1),) and settings.sinks.dtype == torch.float32
        lse = lse.logaddexp(settings.sinks[:, None])
    weights = torch.dropout((scores - lse[..., None]).exp(), settings.dropout, train=True)
    return torch.einsum("hqk,khd->qhd", weights, v).to(q.dtype), lse


def batch(q, offsets, ks, vs, settings):
    """`q` is [batch, seq, heads, dim], or with offsets [tokens, heads, dim]."""
    assert q.dim() == (4 if offsets is None else 3)
    qs = q if offsets is None else split(q, offsets)
    outs, lses = zip(*(attend(*x, settings) for x in zip(qs, ks, vs, strict=True)), strict=True)
    if offsets is None:
        return torch.stack(outs), torch.stack(lses)
    return torch.cat(outs), torch.cat(lses, dim=1)


def split(tokens, offsets, longest=None):
    assert offsets.dtype == torch.int32 and offsets[0] == 0 and offsets[-1] == len(tokens)
    assert longest is None or longest >= offsets.diff().max()
    return [tokens[begin:end] for begin, end in pairwise(offsets)]


def gather(cache, table, lengths):
    """`cache` is [pages, page_size, heads, dim]; without a table, each entry has one page."""
    assert cache.dim() == 4 and lengths.dtype == torch.int32 and not cache.requires_grad
    if table is None:
        table = torch.arange(len(cache), dtype=torch.int32)[:, None]
    entries = list(zip(table, lengths, strict=True))
    assert all(p.dtype == torch.int32 and n <= len(p) * cache.size(1) for p, n in entries)
    return [cache[pages].flatten(0, 1)[:n] for pages, n in entries]


def with_latent(q, k, v, qv):
    """FlashAttention's `qv` adds qv·v to each score."""
    if qv is None:
        return q, k
    assert (q.size(-1), v.size(-1), qv.size(-1)) == (64, 512, 512)
    return torch.cat([qv, q], -1), torch.cat([v, k], -1)


def flash_scores(scale, causal, window, softcap, **more):
    assert window[1] == (0 if window[0] >= 0 else -1)
    return Scores(scale, causal, window[0], softcap, **more)
