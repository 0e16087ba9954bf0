"""Stands in for FlashAttention 4 on the CPU, with the checks of its interface.py on sm_100."""

import torch
from packed import batch, flash_scores, gather, split, with_latent
from real import signed

real = signed("flash_attn4")


def _attend(q, offsets, ks, vs, scores):
    dims = q.size(-1), vs[0].size(-1)
    assert max(dims) <= 128 or dims in ((192, 128), (256, 256), (576, 512)), (
        f"(head_dim, head_dim_v)={dims} is not supported on SM100/SM110."
    )
    out, lse = batch(q, offsets, ks, vs, scores)
    return out, lse if q.requires_grad else None


@real
def flash_attn_func(
    q, k, v, qv, gather_kv_indices,
    softmax_scale, causal, window_size, softcap, learnable_sink, num_splits,
):  # fmt: skip
    assert q.size(-1) <= 512 and num_splits == 0
    scores = flash_scores(softmax_scale, causal, window_size, softcap, sinks=learnable_sink)
    if (indices := gather_kv_indices) is None:
        assert qv is None
        return _attend(q, None, k, v, scores)
    assert indices.shape[:-1] == qv.shape[:-2] and indices.size(-1) % 128 == 0
    assert indices.dtype == torch.int32 and not causal
    q, k = with_latent(q, k, v, qv)
    ks, vs = (
        [cache[row[row >= 0]] for cache, rows in zip(x, indices, strict=True) for row in rows]
        for x in (k, v)
    )
    out, lse = _attend(q.flatten(0, 1)[:, None], None, ks, vs, scores)
    return out.view(*q.shape[:3], -1), lse


@real
def flash_attn_varlen_func(
    q, k, v, qv, cu_seqlens_q, cu_seqlens_k, max_seqlen_q, max_seqlen_k, seqused_k, page_table,
    softmax_scale, causal, window_size, softcap, learnable_sink, num_splits,
):  # fmt: skip
    assert q.size(-1) <= 512 and num_splits == 0
    assert cu_seqlens_q is None or max_seqlen_q >= cu_seqlens_q.diff().max()
    q, k = with_latent(q, k, v, qv)
    if cu_seqlens_k is None:
        assert max_seqlen_k >= seqused_k.max()
        kv = (gather(cache, page_table, seqused_k) for cache in (k, v))
    else:
        assert page_table is None
        kv = (split(tokens, cu_seqlens_k, max_seqlen_k) for tokens in (k, v))
    scores = flash_scores(softmax_scale, causal, window_size, softcap, sinks=learnable_sink)
    return _attend(q, cu_seqlens_q, *kv, scores)
