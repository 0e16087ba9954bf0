"""Decode with a key head's query heads as the rows of one head, so that K and V are read once."""

import torch

from sdpa_bench.backends.forms import why_not_foldable
from sdpa_bench.backends.pytorch.operands import DTYPES, Operands, additive
from sdpa_bench.backends.pytorch.plan import Call
from sdpa_bench.bridge.abi import Causal, Role, SdpaCall
from sdpa_bench.bridge.backend import Plan
from sdpa_bench.bridge.problem import Problem


def obstacle(problem: Problem) -> str:
    """Why a case cannot be folded, or else ""."""
    if why := why_not_foldable(problem):
        return why
    _, head_stride, row_stride, _ = problem.tensors[Role.Q].strides
    if problem.seq_q > 1 and head_stride != problem.seq_q * row_stride:
        return "would have to copy Q, whose heads do not follow each other"
    return ""


def _fold(tensor: torch.Tensor, problem: Problem) -> torch.Tensor:
    """[batch, heads or 1, seq_q, n] as [batch, kv_heads or 1, group * seq_q, n]."""
    group = problem.heads // problem.kv_heads
    if tensor.size(1) == 1:
        tensor = tensor.expand(-1, group, -1, -1)
    return tensor.unflatten(1, (-1, group)).flatten(2, 3)


def _mask(operands: Operands, dtype: torch.dtype) -> torch.Tensor | None:
    """It says causality too, since a folded row is no longer at its place on the diagonal."""
    problem = operands.problem
    mask = operands.optional(Role.MASK)
    if problem.causal != Causal.NONE or problem.exceeds_top_left:
        mask = additive(operands.merged_mask(), dtype) if mask is None else operands.merged_mask()
    if mask is None or mask.shape[1:3] == (1, 1):
        return mask
    return _fold(mask.expand(-1, -1, problem.seq_q, -1), problem)


def folded(plain: Call, operands: Operands) -> Call:
    (q, k, v), problem = plain.args, operands.problem
    mask = _mask(operands, DTYPES[problem.dtype])
    keywords = plain.keywords | {"enable_gqa": False, "attn_mask": mask}
    return Call(plain.func, _fold(q, problem), k, v, **keywords)


def folded_scales(scales: dict[Role, torch.Tensor], problem: Problem) -> dict[Role, torch.Tensor]:
    """The query heads of a group have one scale."""
    group = problem.heads // problem.kv_heads
    return {role: each[:, ::group] if role == Role.Q else each for role, each in scales.items()}


class Trial(Plan):
    """A call on the CPU, for timing against another."""

    reads_in_place = True

    def __init__(self, call: Call) -> None:
        self._call = call

    def run(self, call: SdpaCall) -> None:
        self._call()
