"""Tiled attention in Triton: a program takes one tile of rows through all their keys.

build/bin/sdpa-bench check --device cuda --backend mine=examples/triton/tiled.py:attention

Without a GPU, TRITON_INTERPRET=1 and --device cpu run it in Triton's interpreter.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

TILE = 64


@triton.jit
def attend(
    q: tl.tensor,
    k: tl.tensor,
    v: tl.tensor,
    out: tl.tensor,
    seq_q: tl.tensor,
    seq_kv: tl.tensor,
    group: tl.tensor,
    scale: tl.tensor,
    CAUSAL: tl.constexpr,
    DIM: tl.constexpr,
    TILE: tl.constexpr,
) -> None:
    """Tensors are [batch * heads, seq, DIM]."""
    tiles = tl.cdiv(seq_q, TILE)
    head = (tl.program_id(0) // tiles).to(tl.int64)
    first_row = tl.program_id(0) % tiles * TILE
    rows, columns = first_row + tl.arange(0, TILE)[:, None], tl.arange(0, DIM)[None, :]
    at_rows = (head * seq_q + rows) * DIM + columns
    queries = tl.load(q + at_rows, mask=rows < seq_q, other=0)

    largest = tl.full((TILE, 1), float("-inf"), tl.float32)
    total = tl.zeros((TILE, 1), tl.float32)
    result = tl.zeros((TILE, DIM), tl.float32)
    end = tl.minimum(seq_kv, first_row + TILE) if CAUSAL else seq_kv
    for first_key in range(0, end, TILE):
        keys = first_key + tl.arange(0, TILE)
        at_keys = (head // group * seq_kv + keys[:, None]) * DIM + columns
        exists = keys[:, None] < seq_kv
        scores = tl.dot(queries, tl.trans(tl.load(k + at_keys, mask=exists, other=0))) * scale
        last_key = tl.minimum(rows, seq_kv - 1) if CAUSAL else seq_kv - 1
        scores = tl.where(keys[None, :] <= last_key, scores, float("-inf"))

        top = tl.maximum(largest, tl.max(scores, 1, keep_dims=True))
        shrink, weights = tl.exp(largest - top), tl.exp(scores - top)
        values = tl.load(v + at_keys, mask=exists, other=0)
        result = result * shrink + tl.dot(weights.to(values.dtype), values)
        total = total * shrink + tl.sum(weights, 1, keep_dims=True)
        largest = top
    tl.store(out + at_rows, (result / total).to(queries.dtype), mask=rows < seq_q)


def attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    batch, heads, seq_q, dim = query.shape
    if query.dtype != torch.float16 or dim not in (16, 32, 64, 128) or value.size(-1) != dim:
        raise NotImplementedError("it takes fp16, with one head_dim of 16, 32, 64 or 128")
    if query.is_cuda and torch.cuda.get_device_capability(query.device) < (8, 0):
        raise NotImplementedError("Triton needs sm_80 or later")
    q, k, v = query.contiguous(), key.contiguous(), value.contiguous()
    out = torch.empty_like(q)
    scale = dim**-0.5 if scale is None else scale
    grid = (batch * heads * triton.cdiv(seq_q, TILE),)
    attend[grid](
        q, k, v, out, seq_q, k.size(2), heads // k.size(1), scale, is_causal, DIM=dim, TILE=TILE
    )
    return out
