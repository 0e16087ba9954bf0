"""Functions with the very signatures of FlashAttention's, as vendors/signatures.json has them."""

import sys
from pathlib import Path

sys.path.append(str(Path(__file__).with_name("vendors")))

import torch
from packed import batch, flash_scores, split


def flash_attn_func(
    q, k, v, dropout_p=0.0, softmax_scale=None, causal=False, window_size=(-1, -1), softcap=0.0,
    alibi_slopes=None, deterministic=False, return_attn_probs=False,
):  # fmt: skip
    scores = flash_scores(
        softmax_scale or q.size(-1) ** -0.5,
        causal,
        window_size,
        softcap,
        dropout=dropout_p,
        slopes=alibi_slopes,
    )
    out, lse = batch(q, None, k, v, scores)
    return (out, lse, torch.empty(0)) if return_attn_probs else out


def flash_attn_varlen_func(
    q, k, v, cu_seqlens_q, cu_seqlens_k, max_seqlen_q, max_seqlen_k, dropout_p=0.0,
    softmax_scale=None, causal=False, window_size=(-1, -1), softcap=0.0, alibi_slopes=None,
    deterministic=False, return_attn_probs=False, block_table=None,
):  # fmt: skip
    assert max_seqlen_q >= cu_seqlens_q.diff().max()
    scores = flash_scores(
        softmax_scale, causal, window_size, softcap, dropout=dropout_p, slopes=alibi_slopes
    )
    kv = (split(tokens, cu_seqlens_k, max_seqlen_k) for tokens in (k, v))
    out, lse = batch(q, cu_seqlens_q, *kv, scores)
    return (out, lse, torch.empty(0)) if return_attn_probs else out


def remembers_lengths(q, k, v, cu_seqlens_q, cu_seqlens_k, seen={}):  # noqa: B006
    """Takes the lengths of its first call with so many queries, as a stale plan would."""
    lengths = seen.setdefault(len(q), cu_seqlens_k.clone()).clamp(max=len(k))
    lengths[-1] = len(k)
    return flash_attn_varlen_func(
        q, k, v, cu_seqlens_q, lengths, len(q), len(k), softmax_scale=q.size(-1) ** -0.5
    )
