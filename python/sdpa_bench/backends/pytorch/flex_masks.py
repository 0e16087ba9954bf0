"""What flex_attention is told of a case: a BlockMask with its mask_mod, and a score_mod."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn.attention.flex_attention import BlockMask
from torch.nn.functional import pad

from sdpa_bench.backends.catalog import TORCH
from sdpa_bench.backends.pytorch.mask_mods import strips
from sdpa_bench.backends.pytorch.operands import Operands
from sdpa_bench.bridge.abi import Causal, Role
from sdpa_bench.mask_mod import MaskMod

# PyTorch 2.5 asks about every row and key of a block, even those past the last.
WHOLE_BLOCKS = not TORCH.is_at_least("2.6")
_BLOCK = 128  # its default


def lookup(mask: Tensor) -> MaskMod:
    """Indexes a mask by (batch, head, row, key), whichever of those it varies with."""
    axes = [axis for axis, extent in enumerate(mask.shape) if extent > 1]
    if WHOLE_BLOCKS:
        rows, keys = (-extent % _BLOCK if extent > 1 else 0 for extent in mask.shape[2:])
        mask = pad(mask, (0, keys, 0, rows))
    values = mask.squeeze()
    return lambda *index: values[tuple(index[axis] for axis in axes)]


def _lengths(operands: Operands) -> Callable[[Tensor], tuple[Tensor | int, Tensor | int]]:
    """Of a batch entry."""
    problem = operands.problem
    if not problem.lengths:
        return lambda _: (problem.seq_q, problem.seq_kv)
    seq_q, seq_kv = (operands.integers(operands.lengths(role)) for role in (Role.Q, Role.K))
    return lambda batch: (seq_q[batch], seq_kv[batch])


def _chosen_blocks(operands: Operands) -> Tensor:
    """bool [batch, 1, seq_q, blocks of topk_block keys], and a last column that -1 marks."""
    problem, indices = operands.problem, operands.given(Role.INDICES)
    blocks = -(-(problem.seq_kv + WHOLE_BLOCKS * _BLOCK) // problem.topk_block)
    chosen = indices.new_zeros(problem.batch, problem.seq_q, blocks + 1, dtype=torch.bool)
    for rows in strips((problem.batch, 1, problem.seq_q, problem.topk)):
        keys = indices[:, rows].long()
        chosen[:, rows].scatter_(2, (keys // problem.topk_block).where(keys >= 0, blocks), True)
    return chosen[:, None]


def _in_order(blocks: Tensor) -> tuple[Tensor, Tensor]:
    """For each row of blocks, how many are set, and all its columns with those first."""
    blocks = blocks.int()
    return blocks.sum(3, dtype=torch.int32), blocks.argsort(
        dim=3, descending=True, stable=True
    ).int()


def _of_strips(
    shape: tuple[int, ...], values: Callable[[slice], Tensor], mask_mod: MaskMod
) -> BlockMask:
    """What create_block_mask gives, without holding all pairs at once as that does."""
    some, full = [], []
    for rows in strips(shape, _BLOCK):
        count = rows.stop - rows.start
        seen = values(rows).expand(*shape[:2], count, shape[3]).view(torch.uint8)
        seen = pad(seen, (0, -shape[3] % _BLOCK))
        if shape[2] > _BLOCK:
            seen = pad(seen, (0, 0, 0, -count % _BLOCK))
        blocks = seen.unflatten(3, (-1, _BLOCK)).unflatten(2, (-1, min(shape[2], _BLOCK)))
        some.append(blocks.amax(3).amax(4))
        full.append(blocks.amin(3).amin(4) * (shape[2] >= _BLOCK))
    is_full = torch.cat(full, 2)
    lengths = {} if WHOLE_BLOCKS else {"seq_lengths": shape[2:]}
    return BlockMask.from_kv_blocks(
        *_in_order(torch.cat(some, 2) - is_full), *_in_order(is_full), _BLOCK, mask_mod, **lengths
    )


def block_mask(operands: Operands, mask: Tensor | None, own: MaskMod | None) -> BlockMask | None:
    """`mask` is of bool, and `own` is the user's function for it."""
    problem, device = operands.problem, operands.device
    has_band = bool(
        problem.causal != Causal.NONE or problem.lengths or {*problem.rules} - {"alibi"}
    )
    if not has_band and mask is None:
        return None
    lengths = _lengths(operands)
    allowed = own or (None if mask is None else lookup(mask))
    chosen = _chosen_blocks(operands) if problem.topk else None
    is_chosen = None if chosen is None else lookup(chosen)

    def in_band(batch: Tensor, row: Tensor, key: Tensor) -> Tensor:
        seq_q, seq_kv = lengths(batch)
        seen = problem.sees(row, key, seq_q, seq_kv)
        return seen & (row < seq_q) if problem.lengths else seen

    def mask_mod(batch: Tensor, head: Tensor, row: Tensor, key: Tensor) -> Tensor:
        seen = in_band(batch, row, key)
        if is_chosen is not None:
            seen = seen & is_chosen(batch, head, row, key // problem.topk_block)
        return seen if allowed is None else seen & allowed(batch, head, row, key)

    batch, heads = (1, 1) if mask is None else mask.shape[:2]
    batch = problem.batch if problem.lengths or problem.topk else batch
    shape = (batch, heads, problem.seq_q, problem.seq_kv)
    entries, all_rows, keys = (
        torch.arange(extent, dtype=torch.int32, device=device) for extent in (batch, *shape[2:])
    )

    def values(rows: slice) -> Tensor:
        seen = in_band(entries[:, None, None, None], all_rows[rows, None], keys)
        if chosen is not None:
            by_key = chosen[:, :, rows].repeat_interleave(problem.topk_block, 3)
            seen = seen & by_key[..., : problem.seq_kv]
        return seen if mask is None else seen & mask.expand(-1, -1, *shape[2:])[:, :, rows]

    return _of_strips(shape, values, own if own and not has_band else mask_mod)


def score_mod(operands: Operands, bias: Tensor | None) -> Callable[..., Tensor] | None:
    problem, slopes = operands.problem, operands.optional(Role.ALIBI_SLOPES)
    softcap = problem.softcap
    if not softcap and bias is None and slopes is None:
        return None
    lengths, added = _lengths(operands), None if bias is None else lookup(bias)

    def modified(score: Tensor, batch: Tensor, head: Tensor, row: Tensor, key: Tensor) -> Tensor:
        if softcap:
            score = softcap * torch.tanh(score / softcap)
        if slopes is not None:
            score = score - slopes[head] * (problem.diagonal(row, *lengths(batch)) - key).abs()
        return score if added is None else score + added(batch, head, row, key)

    return modified
