"""flash_attn4: FlashAttention 4, whose kernels are written in the CuTe DSL."""

from flash_attn.cute import flash_attn_func, flash_attn_varlen_func

from sdpa_bench.backends.catalog import LIBRARIES
from sdpa_bench.backends.peers.kernel_library import (
    AUTOMATIC_SPLITS,
    KernelLibrary,
    flash_cache,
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

_LACKS = r"not (?:yet )?support|[Uu]nsupported|only support|is supported on|requires head dim"


class FlashAttention4(KernelLibrary):
    description = "FlashAttention 4"
    features = (
        Feature.CAUSAL
        | Feature.BOTTOM_RIGHT
        | Feature.GQA
        | Feature.WINDOW
        | Feature.SOFTCAP
        | Feature.BACKWARD
        | Feature.SINKS
        | Feature.RAGGED
        | Feature.PAGED
    )
    dtypes = ("fp16", "bf16")
    known_refusals = (Refusal(AssertionError, _LACKS), Refusal(ValueError, _LACKS))

    def __init__(self, host: Host) -> None:
        super().__init__(host, least_capability=80)
        host.note("flash_attn_4", LIBRARIES["flash-attn-4"].version())

    def accept(self, problem: Problem) -> None:
        super().accept(problem)
        # The library checks this itself only on sm_90 and sm_100.
        if problem.head_dim % 8 or problem.head_dim_v % 8:
            raise Unsupported("it takes head dims in multiples of 8")

    def bind(self, operands: Operands) -> Call:
        problem = operands.problem
        if problem.page_size or problem.is_latent:
            qkv, keywords = flash_cache(operands)
            keywords["seqused_k"] = operands.integers(operands.lengths(Role.K))
            call = Call(flash_attn_varlen_func, *qkv, max_seqlen_k=problem.seq_kv, **keywords)
        elif problem.lengths:
            qkv = list(map(operands.packed, QKV))
            call = Call(flash_attn_varlen_func, *qkv, **flash_offsets(operands))
        else:
            call = Call(flash_attn_func, *map(operands.seq_major, QKV))
        self.host.note("form", call.func.__name__ + (", qv" if problem.is_latent else ""))
        sinks = operands.optional(Role.SINKS)
        return Call(
            call, learnable_sink=sinks, num_splits=AUTOMATIC_SPLITS, **flash_settings(problem)
        )


def load(use: str) -> Factory:
    return FlashAttention4
