"""What the stand-ins for GPU libraries compute: bottom-right attention on [seq, heads, dim]."""

from itertools import pairwise
from typing import NamedTuple

import torch

E4M3, E5M2 = torch.float8_e4m3fn, torch.float8_e5m2


class Scores(NamedTuple):
    scale: float
    causal: bool
    keys_to_the_left: int
    softcap: float
    dropout: float = 0.0
    sinks: torch.Tensor | None = None
    keys_to_the_right: int = -1
    chunk: int = 0
    slopes: torch.Tensor | None = None
    fp8_top: float = 0.0  # with Q in fp8: what a row's largest weight is as they are rounded


def _check_types(q, k, v, settings):
    wide = (torch.float16, torch.bfloat16)
    assert k.dtype == v.dtype and (q.dtype == E4M3) == bool(settings.fp8_top)
    assert q.dtype == k.dtype in (*wide, E4M3) or (q.dtype in wide and k.dtype in (E4M3, E5M2))


def attend(q, k, v, settings, mask=None, scales=(1, 1, 1)):
    """The output, and the log-sum-exp as [heads, seq]. Each scale broadcasts over its tensor."""
    _check_types(q, k, v, settings)
    dtype = torch.bfloat16 if settings.fp8_top else q.dtype
    assert q.stride(-1) == k.stride(-1) == v.stride(-1) == 1
    assert k.shape[:2] == v.shape[:2] and q.size(1) % k.size(1) == 0
    q, k, v = (x.float() * scale for x, scale in zip((q, k, v), scales, strict=True))
    k, v = (x.repeat_interleave(q.size(1) // k.size(1), dim=1) for x in (k, v))
    scores = torch.einsum("qhd,khd->hqk", q, k) * settings.scale
    if settings.softcap:
        scores = settings.softcap * torch.tanh(scores / settings.softcap)
    behind = torch.arange(len(q))[:, None] + len(k) - len(q) - torch.arange(len(k))
    if settings.causal:
        scores = scores.masked_fill(behind < 0, -torch.inf)
    if settings.keys_to_the_left >= 0:
        scores = scores.masked_fill(behind > settings.keys_to_the_left, -torch.inf)
    if settings.keys_to_the_right >= 0:
        scores = scores.masked_fill(-behind > settings.keys_to_the_right, -torch.inf)
    if settings.chunk:
        into_chunk = (torch.arange(len(q))[:, None] + len(k) - len(q)) % settings.chunk
        is_outside = (behind > into_chunk) | (behind <= into_chunk - settings.chunk)
        scores = scores.masked_fill(is_outside, -torch.inf)
    if settings.slopes is not None:
        assert settings.slopes.shape == (q.size(1),) and settings.slopes.dtype == torch.float32
        scores = scores - settings.slopes[:, None, None] * behind.abs()
    if mask is not None:
        scores = scores.where(mask.view(len(q), len(k)), -torch.inf)
    is_empty = scores.isneginf().all(-1, keepdim=True)  # such a row gives zeros
    lse = scores.masked_fill(is_empty, 0).logsumexp(-1).masked_fill(is_empty[..., 0], -torch.inf)
    if settings.sinks is not None:
        assert settings.sinks.shape == (q.size(1),) and settings.sinks.dtype == torch.float32
        lse = lse.logaddexp(settings.sinks[:, None])
    weights = (scores - lse[..., None].masked_fill(is_empty, 0)).exp()
    weights = torch.dropout(weights, settings.dropout, train=True)
    if settings.fp8_top and len(k):
        unit = weights.amax(-1, keepdim=True).masked_fill(is_empty, 1) / settings.fp8_top
        weights = (weights / unit).to(E4M3).float() * unit
    return torch.einsum("hqk,khd->qhd", weights, v).to(dtype), lse


def batch(q, offsets, ks, vs, settings, masks=None, scales=None):
    """`q` is [batch, seq, heads, dim], or with offsets [tokens, heads, dim]."""
    assert q.dim() == (4 if offsets is None else 3)
    qs = q if offsets is None else split(q, offsets)
    masks, scales = masks or [None] * len(qs), scales or [(1, 1, 1)] * len(qs)
    entries = zip(qs, ks, vs, [settings] * len(qs), masks, scales, strict=True)
    outs, lses = zip(*(attend(*entry) for entry in entries), strict=True)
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
    assert not causal or window[1] == (0 if window[0] >= 0 else -1)
    return Scores(scale, causal, window[0], softcap, keys_to_the_right=window[1], **more)
