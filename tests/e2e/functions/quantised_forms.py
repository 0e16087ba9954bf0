"""Functions that take codes and scales in each convention. They compute in float64."""

from itertools import pairwise

import torch
from torch.nn.functional import scaled_dot_product_attention

CODES = (torch.int8, torch.uint8, torch.float8_e4m3fn, torch.float8_e5m2)


def values_of(x, scale):
    """Fails unless codes and a scale come together, and the scale broadcasts over them."""
    assert (x.dtype in CODES) == (scale is not None)
    if scale is None:
        return x.double()
    assert scale.dtype == torch.float32 and scale.dim() == x.dim()
    if x.dtype == torch.uint8:
        halves = torch.stack((x % 16, x // 16), -1).flatten(-2).double()
        x = halves.where(halves < 8, halves - 16)
    if scale.size(-1) > 1:
        scale = scale.repeat_interleave(32, -1)
    return x.double() * scale.expand(x.shape)


def output_dtype(q):
    return torch.bfloat16 if q.dtype in CODES else q.dtype


def plain(q, k, v, attn_mask=None, is_causal=False, scale=None, enable_gqa=False, **others):
    assert q.dtype == k.dtype == v.dtype and q.dtype not in CODES and not others
    if attn_mask is not None and attn_mask.dtype != torch.bool:
        attn_mask = attn_mask.double()
    wide = (x.double() for x in (q, k, v))
    out = scaled_dot_product_attention(
        *wide, attn_mask, 0, is_causal, scale=scale, enable_gqa=enable_gqa
    )
    return out.to(q.dtype)


def scaled(q, k, v, q_scale=None, k_scale=None, v_scale=None, **keywords):
    wide = map(values_of, (q, k, v), (q_scale, k_scale, v_scale))
    return plain(*wide, **keywords).to(output_dtype(q))


def only_k(q, k, v, k_scale=1.0, **keywords):
    return scaled(q, k, v, None, k_scale, None, **keywords)


def paged(q, k, v, q_scale, k_scale, v_scale, page_table=None, lengths=None, enable_gqa=False):
    if page_table is None:
        raise NotImplementedError("it reads pages")
    out = q.new_zeros(*q.shape[:3], values_of(v, v_scale).size(3), dtype=output_dtype(q))
    q, k, v = map(values_of, (q, k, v), (q_scale, k_scale, v_scale))
    for b, (rows, keys) in enumerate(lengths.tolist()):
        cache = (x[page_table[b]].transpose(0, 1).flatten(1, 2)[:, :keys] for x in (k, v))
        out[b, :, :rows] = plain(q[b, :, :rows], *cache, enable_gqa=enable_gqa)
    return out


def bshd(q, k, v, q_scale=None, k_scale=None, v_scale=None):
    wide = (x.transpose(-3, -2) for x in map(values_of, (q, k, v), (q_scale, k_scale, v_scale)))
    return plain(*wide, enable_gqa=True).transpose(-3, -2).to(output_dtype(q))


def packed(q, k, v, cu_seqlens_q, cu_seqlens_k, q_scale=None, k_scale=None, v_scale=None):
    dtype = output_dtype(q)
    q, k, v = map(values_of, (q, k, v), (q_scale, k_scale, v_scale))
    entries = zip(pairwise(cu_seqlens_q), pairwise(cu_seqlens_k), strict=True)
    return torch.cat([bshd(q[a:b], k[c:d], v[c:d]) for (a, b), (c, d) in entries]).to(dtype)


def descaled(q, k, v, q_descale=None, k_descale=None, v_descale=None):
    if q_descale is None:
        return bshd(q, k, v)
    assert q_descale.shape == k_descale.shape == v_descale.shape == (q.size(0), k.size(2))
    by_head = q_descale.repeat_interleave(q.size(2) // k.size(2), 1)
    return bshd(q, k, v, *(x[:, None, :, None] for x in (by_head, k_descale, v_descale)))


bshd.sdpa_convention = descaled.sdpa_convention = "bshd"
packed.sdpa_convention = "packed"
