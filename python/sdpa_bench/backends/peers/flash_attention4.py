"""flash_attn4: FlashAttention 4, whose kernels are written in the CuTe DSL."""

from flash_attn.cute import flash_attn_func, flash_attn_varlen_func

from sdpa_bench.backends.catalog import LIBRARIES
from sdpa_bench.backends.peers.kernel_library import (
    AUTOMATIC_SPLITS,
    KernelLibrary,
    check_chosen_keys,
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

_GATHERED_AT_ONCE = 128  # by its sparse latent kernel
_LACKS = r"not (?:yet )?support|[Uu]nsupported|only support|is supported on|requires head dim"


class FlashAttention4(KernelLibrary):
    description = "FlashAttention 4"
    features = (
        Feature.CAUSAL
        | Feature.BOTTOM_RIGHT
        | Feature.GQA
        | Feature.WINDOW
        | Feature.WINDOW_SIDES
        | Feature.TOPK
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
        check_chosen_keys(problem)
        # The library checks this itself only on sm_90 and sm_100.
        if problem.head_dim % 8 or problem.head_dim_v % 8:
            raise Unsupported("it takes head dims in multiples of 8")

    def bind(self, operands: Operands) -> Call:
        problem = operands.problem
        is_sparse = problem.is_latent and problem.topk and problem.topk % _GATHERED_AT_ONCE == 0
        if is_sparse and not problem.lengths and not problem.page_size:
            q, k = map(operands.seq_major, QKV[:2])
            (qv, q), (v, k) = operands.latent(q), operands.latent(k)
            indices = operands.given(Role.INDICES)
            call = Call(flash_attn_func, q, k, v, qv=qv, gather_kv_indices=indices)
        elif problem.page_size or problem.is_latent or problem.topk:
            qkv, lengths, keywords = flash_cache(operands)
            keywords |= {"seqused_k": lengths, "max_seqlen_k": problem.topk or problem.seq_kv}
            call = Call(flash_attn_varlen_func, *qkv, **keywords)
        elif problem.lengths:
            qkv = list(map(operands.packed, QKV))
            call = Call(flash_attn_varlen_func, *qkv, **flash_offsets(operands))
        else:
            call = Call(flash_attn_func, *map(operands.seq_major, QKV))
        extras = [key for key in ("qv", "gather_kv_indices") if key in call.keywords]
        self.host.note("form", ", ".join([call.func.__name__, *extras]))
        sinks = operands.optional(Role.SINKS)
        return Call(
            call, learnable_sink=sinks, num_splits=AUTOMATIC_SPLITS, **flash_settings(problem)
        )


def load(use: str) -> Factory:
    return FlashAttention4
