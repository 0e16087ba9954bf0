"""Stands in for FlashAttention 2 on the CPU, with the checks of its flash_api.cpp."""

from packed import batch, flash_scores, gather, split
from real import signed

real = signed("flash_attn2")


def _attend(q, offsets, ks, vs, slopes, *settings, dropout=0.0):
    assert q.size(-1) == ks[0].size(-1) == vs[0].size(-1)
    scores = flash_scores(*settings, dropout=dropout, slopes=slopes)
    if q.size(-1) > 256:
        raise RuntimeError("FlashAttention forward only supports head dimension at most 256")
    if scores.softcap and dropout:
        raise RuntimeError("Softcapping does not support dropout for now")
    return batch(q, offsets, ks, vs, scores)[0]


def _cached(caches, table, lengths):
    if table is not None and caches[0].size(1) % 256:
        raise RuntimeError("Paged KV cache block size must be divisible by 256")
    return [gather(cache, table, lengths) for cache in caches]


@real
def flash_attn_func(q, k, v, dropout_p, softmax_scale, causal, window_size, softcap, alibi_slopes):
    settings = alibi_slopes, softmax_scale, causal, window_size, softcap
    return _attend(q, None, k, v, *settings, dropout=dropout_p)


@real
def flash_attn_varlen_func(
    q, k, v, cu_seqlens_q, cu_seqlens_k, max_seqlen_q, max_seqlen_k, block_table,
    dropout_p, softmax_scale, causal, window_size, softcap, alibi_slopes,
):  # fmt: skip
    assert max_seqlen_q >= cu_seqlens_q.diff().max() and max_seqlen_k >= cu_seqlens_k.diff().max()
    if block_table is None:
        kv = split(k, cu_seqlens_k), split(v, cu_seqlens_k)
    else:
        kv = _cached((k, v), block_table, cu_seqlens_k.diff())
    settings = alibi_slopes, softmax_scale, causal, window_size, softcap
    return _attend(q, cu_seqlens_q, *kv, *settings, dropout=dropout_p)


@real
def flash_attn_with_kvcache(
    q, k_cache, v_cache, cache_seqlens, block_table,
    softmax_scale, causal, window_size, softcap, alibi_slopes,
):  # fmt: skip
    kv = _cached((k_cache, v_cache), block_table, cache_seqlens)
    return _attend(q, None, *kv, alibi_slopes, softmax_scale, causal, window_size, softcap).detach()
