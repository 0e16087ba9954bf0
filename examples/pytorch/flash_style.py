"""Attention in FlashAttention's two conventions, in plain PyTorch.

build/bin/sdpa-bench check --backend mine=examples/pytorch/flash_style.py:varlen_attention
build/bin/sdpa-bench --shape 1,8,1024,64 --causal --layout bshd \
    --backend mine=examples/pytorch/flash_style.py:attention --option mine.tile=32,128,512
"""

from itertools import pairwise

import torch
from torch import Tensor


def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    softmax_scale: float | None = None,
    causal: bool = False,
    tile: int = 128,
) -> Tensor:
    """Tensors are [batch, seq, heads, dim]. The option `tile` is the rows that are done at once."""
    seq_q, seq_kv, group = q.size(1), k.size(1), q.size(2) // k.size(2)
    scale = q.size(3) ** -0.5 if softmax_scale is None else softmax_scale
    keys, values = (x.float().repeat_interleave(group, dim=2).transpose(1, 2) for x in (k, v))
    # The diagonal ends at the bottom right.
    diagonals = torch.arange(seq_q, device=q.device) + seq_kv - seq_q
    tiles = zip(q.float().transpose(1, 2).split(tile, dim=2), diagonals.split(tile), strict=True)
    outputs = []
    for rows, diagonal in tiles:
        scores = rows @ keys.mT * scale
        if causal:
            visible = torch.arange(seq_kv, device=q.device) <= diagonal[:, None]
            scores = scores.where(visible, -torch.inf)
        # A row that sees no key gives zeros, where softmax would give NaN.
        empty = scores.isneginf().all(dim=-1, keepdim=True)
        outputs.append(scores.masked_fill(empty, 0).softmax(dim=-1).masked_fill(empty, 0) @ values)
    return torch.cat(outputs, dim=2).transpose(1, 2).to(q.dtype)


def varlen_attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    cu_seqlens_q: Tensor,
    cu_seqlens_k: Tensor,
    softmax_scale: float | None = None,
    causal: bool = False,
) -> Tensor:
    """Tensors are [tokens, heads, dim], and entry b starts at token cu_seqlens[b]."""
    entries = zip(pairwise(cu_seqlens_q.tolist()), pairwise(cu_seqlens_k.tolist()), strict=True)
    outputs = [
        attention(q[None, a:b], k[None, c:d], v[None, c:d], softmax_scale, causal)[0]
        for (a, b), (c, d) in entries
    ]
    return torch.cat(outputs)


# In place of --option mine.convention=bshd, or packed.
attention.sdpa_convention = "bshd"  # type: ignore[attr-defined]
varlen_attention.sdpa_convention = "packed"  # type: ignore[attr-defined]
