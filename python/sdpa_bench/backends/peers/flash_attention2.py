"""flash_attn2: FlashAttention 2's dense, ragged and KV-cache calls."""

import flash_attn

from sdpa_bench.backends.catalog import LIBRARIES
from sdpa_bench.backends.peers.kernel_library import KernelLibrary, flash_offsets, flash_settings
from sdpa_bench.backends.pytorch.operands import Operands
from sdpa_bench.backends.pytorch.plan import Call
from sdpa_bench.bridge.abi import Feature, Role
from sdpa_bench.bridge.backend import Factory, Host
from sdpa_bench.bridge.errors import Refusal
from sdpa_bench.bridge.exceptions import Unsupported
from sdpa_bench.bridge.problem import QKV, Problem


class FlashAttention2(KernelLibrary):
    description = "FlashAttention 2"
    features = (
        Feature.CAUSAL
        | Feature.BOTTOM_RIGHT
        | Feature.GQA
        | Feature.DROPOUT
        | Feature.WINDOW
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

    def bind(self, operands: Operands) -> Call:
        call = self._call(operands)
        self.host.note("form", call.func.__name__)
        return Call(call, **flash_settings(operands.problem))

    @staticmethod
    def _call(operands: Operands) -> Call:
        problem = operands.problem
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
        qkv = map(operands.seq_major, QKV)
        return Call(flash_attn.flash_attn_func, *qkv, dropout_p=problem.dropout)


def load(use: str) -> Factory:
    return FlashAttention2
