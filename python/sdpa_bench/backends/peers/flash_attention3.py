"""flash_attn3: FlashAttention 3's dense, ragged and KV-cache calls."""

from typing import Any

import flash_attn_interface as library

from sdpa_bench.backends.peers.kernel_library import (
    AUTOMATIC_SPLITS,
    KernelLibrary,
    check_chosen_keys,
    flash_cache,
    flash_offsets,
    flash_settings,
    note_rounding_to_fp8,
)
from sdpa_bench.backends.pytorch.operands import Operands
from sdpa_bench.backends.pytorch.plan import Call
from sdpa_bench.backends.pytorch.scale_keywords import DESCALES
from sdpa_bench.backends.requirements import require_capability
from sdpa_bench.bridge.abi import Feature, Role
from sdpa_bench.bridge.backend import Factory, Host
from sdpa_bench.bridge.errors import Refusal
from sdpa_bench.bridge.exceptions import Unsupported, WrongDevice
from sdpa_bench.bridge.problem import QKV, Problem

_MOST_FP8_DIM = 256


def _descales(operands: Operands) -> dict[str, Any]:
    """Under `topk`, each row is an entry of the batch."""
    descales = {name: operands.descale(role) for role, name in DESCALES.items()}
    if not operands.problem.topk:
        return descales
    rows = operands.integers(operands.lengths(Role.Q))
    return {name: each.repeat_interleave(rows, dim=0) for name, each in descales.items()}


def _settings(problem: Problem) -> dict[str, Any]:
    chunk = 0 if problem.topk else problem.attention_chunk
    return flash_settings(problem) | {"attention_chunk": chunk, "num_splits": AUTOMATIC_SPLITS}


class FlashAttention3(KernelLibrary):
    description = "FlashAttention 3"
    features = (
        Feature.CAUSAL
        | Feature.BOTTOM_RIGHT
        | Feature.GQA
        | Feature.WINDOW
        | Feature.WINDOW_SIDES
        | Feature.CHUNK
        | Feature.TOPK
        | Feature.SOFTCAP
        | Feature.BACKWARD
        | Feature.RAGGED
        | Feature.PAGED
        | Feature.FP8
    )
    dtypes = ("fp16", "bf16")
    known_refusals = (
        Refusal(RuntimeError, r"only supports?|does not support|Only Hopper|be a multiple of"),
    )

    def __init__(self, host: Host) -> None:
        super().__init__(host, least_capability=80)
        if self.capability and self.capability >= 100:
            raise WrongDevice(f"it has no code for sm_{self.capability}; flash_attn4 has")
        if not hasattr(library, "get_scheduler_metadata"):  # it has no version of its own
            raise Unsupported(
                "this FlashAttention 3 is too old: build it from flash-attention 2.8 or later"
            )

    def accept(self, problem: Problem) -> None:
        super().accept(problem)
        check_chosen_keys(problem)
        if problem.attention_chunk and problem.needs_gradients:
            raise Unsupported("its backward pass has no attention_chunk")
        if problem.is_fp8 and max(problem.head_dim, problem.head_dim_v) > _MOST_FP8_DIM:
            raise Unsupported(f"in fp8 it takes dims up to {_MOST_FP8_DIM}, so no latent attention")
        if problem.is_fp8:
            require_capability(self.capability, 90, "its fp8 kernel")

    def bind(self, operands: Operands) -> Call:
        problem = operands.problem
        if problem.reads_cache or problem.is_latent or problem.topk:
            call = self._cached(operands)
        elif problem.lengths:
            qkv = map(operands.packed, QKV)
            call = Call(library.flash_attn_varlen_func, *qkv, **flash_offsets(operands))
        else:
            call = Call(library.flash_attn_func, *map(operands.seq_major, QKV))
        extras = [key for key in ("scheduler_metadata", "qv") if key in call.keywords]
        self.host.note("form", ", ".join([call.func.__name__, *extras]))
        if problem.is_fp8:
            note_rounding_to_fp8(self.host)
            call = Call(call, **_descales(operands))
        return Call(call, **_settings(problem))

    @staticmethod
    def _cached(operands: Operands) -> Call:
        """A server makes the schedule once for all its layers, which spares each a kernel."""
        problem, settings = operands.problem, _settings(operands.problem)
        (q, k, v), lengths, keywords = flash_cache(operands)
        table = keywords["page_table"]
        capacity = k.size(1) * (1 if table is None else table.size(1))
        schedule = library.get_scheduler_metadata(
            batch_size=len(lengths),
            max_seqlen_q=keywords.get("max_seqlen_q", problem.seq_q),
            max_seqlen_k=capacity,  # as the call will reckon, to choose the same split
            num_heads_q=problem.heads,
            num_heads_kv=problem.kv_heads,
            headdim=q.size(-1),
            headdim_v=v.size(-1),
            cache_seqlens=lengths,
            qkv_dtype=q.dtype,
            cu_seqlens_q=keywords.get("cu_seqlens_q"),
            page_size=None if table is None else k.size(1),
            causal=settings["causal"],
            window_size=settings["window_size"],
            attention_chunk=settings["attention_chunk"],
            has_softcap=problem.softcap > 0,
            num_splits=AUTOMATIC_SPLITS,
        )
        keywords |= {"cache_seqlens": lengths, "scheduler_metadata": schedule}
        return Call(library.flash_attn_with_kvcache, q, k, v, **keywords)


def load(use: str) -> Factory:
    return FlashAttention3
