"""flash_attn2: FlashAttention 2's dense, ragged and KV-cache calls."""

import flash_attn
from torch import Tensor

from sdpa_bench.backends.catalog import LIBRARIES
from sdpa_bench.backends.forms import why_not_gatherable
from sdpa_bench.backends.peers.kernel_library import (
    KernelLibrary,
    check_chosen_keys,
    flash_offsets,
    flash_settings,
)
from sdpa_bench.backends.pytorch.operands import Operands
from sdpa_bench.backends.pytorch.plan import Call
from sdpa_bench.bridge.abi import Feature, Role
from sdpa_bench.bridge.backend import Factory, Host
from sdpa_bench.bridge.errors import Refusal
from sdpa_bench.bridge.exceptions import Unsupported
from sdpa_bench.bridge.problem import QKV, Problem


def gathered_with_kvcache(
    q: Tensor, k: Tensor, v: Tensor, slots: Tensor, **keywords: object
) -> Tensor:
    """Its pages hold at least 256 keys, so each row's chosen ones are copied out."""
    caches = (x.index_select(0, slots.flatten()).unflatten(0, slots.shape) for x in (k, v))
    return flash_attn.flash_attn_with_kvcache(q[:, None], *caches, **keywords)[:, 0]


class FlashAttention2(KernelLibrary):
    description = "FlashAttention 2"
    features = (
        Feature.CAUSAL
        | Feature.BOTTOM_RIGHT
        | Feature.GQA
        | Feature.DROPOUT
        | Feature.WINDOW
        | Feature.WINDOW_SIDES
        | Feature.ALIBI
        | Feature.TOPK
        | Feature.SOFTCAP
        | Feature.BACKWARD
        | Feature.RAGGED
        | Feature.PAGED
    )
    dtypes = ("fp16", "bf16")
    known_refusals = (Refusal(RuntimeError, r"only supports?|does not support|must be divisible"),)

    def __init__(self, host: Host) -> None:
        super().__init__(host, least_capability=80)
        host.note("flash_attn", LIBRARIES["flash-attn"].version())

    def accept(self, problem: Problem) -> None:
        if problem.head_dim_v != problem.head_dim:
            raise Unsupported("it needs one head_dim for Q, K and V")
        super().accept(problem)
        check_chosen_keys(problem)
        if problem.topk and (why := why_not_gatherable(problem)):
            raise Unsupported(f"gathering the keys of topk {why}")

    def bind(self, operands: Operands) -> Call:
        call = self._call(operands)
        self.host.note("form", call.func.__name__)
        slopes = operands.optional(Role.ALIBI_SLOPES)
        return Call(call, alibi_slopes=slopes, **flash_settings(operands.problem))

    @staticmethod
    def _call(operands: Operands) -> Call:
        problem = operands.problem
        if problem.topk:
            slots, counts = operands.chosen_slots()
            q, k, v = operands.packed(Role.Q), operands.slots(Role.K), operands.slots(Role.V)
            return Call(gathered_with_kvcache, q, k, v, slots, cache_seqlens=counts)
        table = operands.optional(Role.PAGE_TABLE)
        if problem.reads_cache and not problem.has_ragged_queries:
            return Call(
                flash_attn.flash_attn_with_kvcache,
                *map(operands.seq_major, QKV),
                cache_seqlens=operands.integers(operands.lengths(Role.K)),
                block_table=table,
            )
        if problem.lengths:
            return Call(
                flash_attn.flash_attn_varlen_func,
                operands.packed(Role.Q),
                *map(operands.seq_major if problem.page_size else operands.packed, QKV[1:]),
                block_table=table,
                dropout_p=problem.dropout,
                **flash_offsets(operands),
            )
        return Call(
            flash_attn.flash_attn_func, *map(operands.seq_major, QKV), dropout_p=problem.dropout
        )


def load(use: str) -> Factory:
    return FlashAttention2
