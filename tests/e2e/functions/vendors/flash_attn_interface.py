"""Stands in for FlashAttention 3 on the CPU, with the checks of its flash_api.cpp."""

import torch
from packed import E4M3, batch, flash_scores, gather, split, with_latent
from real import signed, version_of

real = signed("flash_attn3")
_RETURNS_LSE = version_of("flash_attn3").startswith("2.8.0")


def _check(q, v, num_splits, chunk):
    assert not (chunk and q.requires_grad), "FA3 backward does not support attention_chunk"
    dim, dim_v = q.size(-1), v.size(-1)
    assert num_splits == 0
    if dim > 256:
        raise RuntimeError("FlashAttention forward only supports head dimension at most 256")
    if dim_v != dim and not (128 < dim <= 192 and 96 < dim_v <= 128 or dim <= 64 and dim_v <= 512):
        raise RuntimeError("If V headdim is different from Q/K dim, we only support some")
    assert q.dtype == v.dtype and (dim_v <= 256 or q.dtype != E4M3)
    alignment = 16 // q.element_size()
    if dim % alignment or dim_v % alignment:
        raise RuntimeError(f"head_size should be a multiple of {alignment}")


def _batch(q, offsets, ks, vs, scores, descales):
    """In fp8, a row's weights are rounded with the largest at 256."""
    if q.dtype != E4M3:
        return batch(q, offsets, ks, vs, scores)
    shape = len(ks), ks[0].size(1)
    assert all(x.shape == shape and x.dtype == torch.float32 for x in descales)
    of_q = descales[0].repeat_interleave(q.size(-2) // shape[1], 1)
    scales = list(zip(*(x[..., None] for x in (of_q, *descales[1:])), strict=True))
    return batch(q, offsets, ks, vs, scores._replace(fp8_top=256), scales=scales)


@real
def flash_attn_func(
    q, k, v, q_descale, k_descale, v_descale,
    softmax_scale, causal, window_size, attention_chunk, softcap, num_splits,
):  # fmt: skip
    _check(q, v, num_splits, attention_chunk)
    scores = flash_scores(softmax_scale, causal, window_size, softcap, chunk=attention_chunk)
    result = _batch(q, None, k, v, scores, (q_descale, k_descale, v_descale))
    return result if _RETURNS_LSE else result[0]


@real
def flash_attn_varlen_func(
    q, k, v, cu_seqlens_q, cu_seqlens_k, max_seqlen_q, max_seqlen_k,
    q_descale, k_descale, v_descale,
    softmax_scale, causal, window_size, attention_chunk, softcap, num_splits,
):  # fmt: skip
    _check(q, v, num_splits, attention_chunk)
    assert max_seqlen_q >= cu_seqlens_q.diff().max()
    kv = (split(tokens, cu_seqlens_k, max_seqlen_k) for tokens in (k, v))
    scores = flash_scores(softmax_scale, causal, window_size, softcap, chunk=attention_chunk)
    result = _batch(q, cu_seqlens_q, *kv, scores, (q_descale, k_descale, v_descale))
    return result if _RETURNS_LSE else result[0]


@real
def get_scheduler_metadata(
    batch_size, max_seqlen_q, max_seqlen_k, num_heads_q, num_heads_kv, headdim, headdim_v,
    qkv_dtype, cache_seqlens, cu_seqlens_q, page_size,
    causal, window_size, attention_chunk, has_softcap, num_splits,
):  # fmt: skip
    """The real schedule is right only for a call that agrees in all of these."""
    return (
        (batch_size, max_seqlen_q, max_seqlen_k, num_heads_q, num_heads_kv, headdim, headdim_v),
        (qkv_dtype, id(cache_seqlens), id(cu_seqlens_q), page_size),
        (causal, window_size, attention_chunk, has_softcap, num_splits),
    )


@real
def flash_attn_with_kvcache(
    q, k_cache, v_cache, qv, cache_seqlens, page_table, cu_seqlens_q, max_seqlen_q,
    q_descale, k_descale, v_descale,
    softmax_scale, causal, window_size, attention_chunk, softcap, scheduler_metadata, num_splits,
):  # fmt: skip
    _check(q, v_cache, num_splits, attention_chunk)
    rows = q.size(1) if cu_seqlens_q is None else max_seqlen_q
    pages, page_size = (1, None) if page_table is None else (page_table.size(1), k_cache.size(1))
    sizes = q.size(-2), k_cache.size(2), q.size(-1), v_cache.size(-1)
    assert scheduler_metadata == (
        (len(cache_seqlens), rows, pages * k_cache.size(1), *sizes),
        (q.dtype, id(cache_seqlens), id(cu_seqlens_q), page_size),
        (causal, window_size, attention_chunk, softcap > 0, num_splits),
    )
    q, k_cache = with_latent(q, k_cache, v_cache, qv)
    kv = (gather(cache, page_table, cache_seqlens) for cache in (k_cache, v_cache))
    scores = flash_scores(softmax_scale, causal, window_size, softcap, chunk=attention_chunk)
    return _batch(q, cu_seqlens_q, *kv, scores, (q_descale, k_descale, v_descale))[0].detach()
