"""torch.flex: flex_attention, compiled, with a block mask for all that is hidden."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn.attention import flex_attention as flex

from sdpa_bench.backends.catalog import TORCH
from sdpa_bench.backends.pytorch import compilers
from sdpa_bench.backends.pytorch.operands import Operands
from sdpa_bench.backends.pytorch.plan import Call, TorchBackend
from sdpa_bench.backends.requirements import require_capability
from sdpa_bench.bridge.abi import Causal, Feature, Role
from sdpa_bench.bridge.backend import Factory, Host, Plan
from sdpa_bench.bridge.errors import refusals
from sdpa_bench.bridge.exceptions import Unsupported
from sdpa_bench.bridge.problem import Problem

# PyTorch 2.5 asks about every row and key of a block, even those past the last.
_WHOLE_BLOCKS = not TORCH.is_at_least("2.6")
_BLOCK = 128
_HAS_AUX = TORCH.is_at_least("2.9")


def _lookup(mask: Tensor) -> Callable[..., Tensor]:
    """Indexes a mask by (batch, head, row, key), whichever of those it varies with."""
    axes = [axis for axis, extent in enumerate(mask.shape) if extent > 1]
    if _WHOLE_BLOCKS:
        rows, keys = (-extent % _BLOCK if extent > 1 else 0 for extent in mask.shape[2:])
        mask = torch.nn.functional.pad(mask, (0, keys, 0, rows))
    values = mask.squeeze()
    return lambda *index: values[tuple(index[axis] for axis in axes)]


def _block_mask(operands: Operands, mask: Tensor | None) -> flex.BlockMask | None:
    problem = operands.problem
    if problem.causal == Causal.NONE and not problem.lengths and mask is None:
        return None
    allowed = None if mask is None else _lookup(mask)
    seq_q, seq_kv = (operands.integers(operands.lengths(role)) for role in (Role.Q, Role.K))

    def mask_mod(batch: Tensor, head: Tensor, row: Tensor, key: Tensor) -> Tensor:
        if problem.lengths:
            seen = problem.sees(row, key, seq_q[batch], seq_kv[batch]) & (row < seq_q[batch])
        else:
            seen = problem.sees(row, key, problem.seq_q, problem.seq_kv)
        return seen if allowed is None else seen & allowed(batch, head, row, key)

    batch, heads = (1, 1) if mask is None else mask.shape[:2]
    batch = problem.batch if problem.lengths else batch
    rows = max(problem.seq_q, _BLOCK) if _WHOLE_BLOCKS else problem.seq_q
    return flex.create_block_mask(mask_mod, batch, heads, rows, problem.seq_kv, operands.device)


def _score_mod(softcap: float, bias: Tensor | None) -> Callable[..., Tensor] | None:
    if not softcap and bias is None:
        return None
    added = None if bias is None else _lookup(bias)

    def score_mod(score: Tensor, batch: Tensor, head: Tensor, row: Tensor, key: Tensor) -> Tensor:
        if softcap:
            score = softcap * torch.tanh(score / softcap)
        return score if added is None else score + added(batch, head, row, key)

    return score_mod


def _with_sinks(q: Tensor, k: Tensor, v: Tensor, sinks: Tensor, **keywords: object) -> Tensor:
    if _HAS_AUX:
        out, aux = flex.flex_attention(q, k, v, return_aux=flex.AuxRequest(lse=True), **keywords)
        lse = aux.lse
    else:
        out, lse = flex.flex_attention(q, k, v, return_lse=True, **keywords)
    return (out * torch.sigmoid(lse - sinks[:, None])[..., None]).to(out.dtype)


class Flex(TorchBackend):
    description = "PyTorch's flex_attention, compiled"
    features = (
        Feature.CAUSAL
        | Feature.BOTTOM_RIGHT
        | Feature.GQA
        | Feature.MASK
        | Feature.WINDOW
        | Feature.SOFTCAP
        | Feature.BACKWARD
        | Feature.SINKS
        | Feature.RAGGED
        | Feature.PAGED
    )
    dtypes = ("fp32", "fp16", "bf16")

    def __init__(self, host: Host) -> None:
        super().__init__(host)
        host.flag("compile")  # it always is
        require_capability(self.capability, 80, "Triton, in which its kernels are written,")
        if self.device.type == "cpu":
            TORCH.require("2.6", "flex_attention on the CPU")

    def accept(self, problem: Problem) -> None:
        if self.device.type == "cpu" and problem.needs_gradients:
            raise Unsupported("flex_attention has no backward pass on the CPU")
        if self.device.type == "cpu" and Role.SINKS in problem.tensors:
            raise Unsupported("sinks need the log-sum-exp, which flex_attention lacks on the CPU")

    def bind(self, operands: Operands) -> Call:
        problem = operands.problem
        mask, sinks = operands.optional(Role.MASK), operands.optional(Role.SINKS)
        if problem.lengths:
            self.host.note("reads_padding", "up to the end of a block")
        is_bool = mask is not None and mask.dtype == torch.bool
        call = Call(
            flex.flex_attention if sinks is None else _with_sinks,
            *operands.dense(),
            *(() if sinks is None else (sinks,)),
            score_mod=_score_mod(problem.softcap, None if is_bool else mask),
            block_mask=_block_mask(operands, mask if is_bool else None),
            scale=problem.scale,
            enable_gqa=problem.heads != problem.kv_heads,
        )
        return compilers.compiled(call, fullgraph=True)

    def prepare(self, problem: Problem) -> Plan:
        with refusals(*compilers.known_refusals()):
            return super().prepare(problem)


def load(use: str) -> Factory:
    return Flex
