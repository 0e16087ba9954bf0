"""flashinfer: its batch wrappers for prefill, decode, sinks and latent attention."""

from itertools import accumulate
from typing import Any, NamedTuple

import flashinfer
import torch

from sdpa_bench.backends.peers.kernel_library import KernelLibrary
from sdpa_bench.backends.pytorch.operands import Operands
from sdpa_bench.backends.pytorch.plan import Call
from sdpa_bench.backends.requirements import require_capability
from sdpa_bench.bridge.abi import Causal, Feature, Role
from sdpa_bench.bridge.backend import Factory, Host
from sdpa_bench.bridge.errors import Refusal
from sdpa_bench.bridge.exceptions import Unsupported
from sdpa_bench.bridge.problem import QKV, Problem

_WORKSPACE_BYTES = 128 << 20  # as FlashInfer recommends
# Its fa2 kernels have the short tiles and the split rows that few queries need. Its newest paged
# wrapper changes to them at this length by itself, and the others never do.
_MOST_SHORT_QUERIES = 64
_LACKS = r"[Uu]nsupported|not support|only support|must be .*multiples? of|shared memory"


class _Pages(NamedTuple):
    starts: torch.Tensor  # of each batch entry in `indices`
    indices: torch.Tensor
    last_lengths: torch.Tensor  # the keys in each entry's last page
    size: int


def _pages(operands: Operands) -> _Pages:
    """A cache that is not paged has one long page for each batch entry."""
    problem, lengths = operands.problem, operands.lengths(Role.K)
    size = problem.page_size or problem.seq_kv
    counts = [-(-length // size) for length in lengths]
    table = operands.optional(Role.PAGE_TABLE)
    if table is None:
        table = operands.integers(list(range(problem.batch)))[:, None]
    return _Pages(
        operands.integers([0, *accumulate(counts)]),
        torch.cat([pages[:count] for pages, count in zip(table, counts, strict=True)]),
        operands.integers([(length - 1) % size + 1 for length in lengths]),
        size,
    )


def _scores(problem: Problem, query: torch.Tensor) -> dict[str, Any]:
    return {
        "sm_scale": problem.scale,
        "window_left": problem.window - 1,  # -1 is none
        "logits_soft_cap": problem.softcap,
        "q_data_type": query.dtype,
    }


def _prefill(problem: Problem, query: torch.Tensor) -> dict[str, Any]:
    causal = problem.causal != Causal.NONE
    return _scores(problem, query) | {"head_dim_vo": problem.head_dim_v, "causal": causal}


class FlashInfer(KernelLibrary):
    description = "FlashInfer's batch prefill and decode"
    features = (
        Feature.CAUSAL
        | Feature.BOTTOM_RIGHT
        | Feature.GQA
        | Feature.WINDOW
        | Feature.SOFTCAP
        | Feature.SINKS
        | Feature.RAGGED
        | Feature.PAGED
    )
    dtypes = ("fp16", "bf16")
    known_refusals = (Refusal(ValueError, _LACKS), Refusal(RuntimeError, _LACKS))

    def __init__(self, host: Host) -> None:
        super().__init__(host, least_capability=75)
        host.note("flashinfer", flashinfer.__version__)

    def accept(self, problem: Problem) -> None:
        super().accept(problem)
        is_causal = problem.causal != Causal.NONE
        if any(kv < (q if is_causal else 1) for q, kv in problem.all_lengths):
            raise Unsupported("it needs a key for every row")
        if problem.head_dim % 64 or problem.head_dim_v % 64:  # older versions do not check
            raise Unsupported("it takes head dims in multiples of 64")
        if Role.SINKS in problem.tensors and (problem.softcap or problem.is_latent):
            raise Unsupported("its sink kernel has no softcap and no latent form")
        if problem.is_latent:
            require_capability(self.capability, 80, "its latent kernel")

    def bind(self, operands: Operands) -> Call:
        problem = operands.problem
        query = operands.packed(Role.Q)
        if problem.is_latent:
            return self._latent(operands, query)
        kernels = "fa2" if problem.seq_q <= _MOST_SHORT_QUERIES else "auto"
        if Role.SINKS in problem.tensors:
            return self._with_sinks(operands, query, kernels)
        if not problem.page_size:
            return self._ragged(operands, query, kernels)
        if all(q == 1 for q, _ in problem.all_lengths) and problem.head_dim_v == problem.head_dim:
            return self._decode(operands, query)
        wrapper = self._wrapper("BatchPrefillWithPagedKVCacheWrapper", kernels, kv_layout="HND")
        return self._paged_prefill(wrapper, operands, query)

    def _wrapper(self, name: str, backend: str = "auto", **keywords: object) -> Any:
        self.host.note("form", f"{name}, backend {backend}")
        workspace = torch.zeros(_WORKSPACE_BYTES, dtype=torch.uint8, device=self.device)
        return getattr(flashinfer, name)(workspace, backend=backend, **keywords)

    def _ragged(self, operands: Operands, query: torch.Tensor, kernels: str) -> Call:
        problem = operands.problem
        wrapper = self._wrapper("BatchPrefillWithRaggedKVCacheWrapper", kernels, kv_layout="NHD")
        sizes = (problem.heads, problem.kv_heads, problem.head_dim)
        wrapper.plan(*map(operands.offsets, QKV[:2]), *sizes, **_prefill(problem, query))
        return Call(wrapper.run, query, *map(operands.packed, QKV[1:]))

    def _decode(self, operands: Operands, query: torch.Tensor) -> Call:
        problem, pages = operands.problem, _pages(operands)
        wrapper = self._wrapper(
            "BatchDecodeWithPagedKVCacheWrapper",
            kv_layout="HND",
            # Its kernel for CUDA cores is built for fewer head dims.
            use_tensor_cores=problem.heads > problem.kv_heads
            or problem.head_dim not in (64, 128, 256),
        )
        sizes = (problem.heads, problem.kv_heads, problem.head_dim, pages.size)
        wrapper.plan(*pages[:3], *sizes, **_scores(problem, query))
        return Call(wrapper.run, query, tuple(map(operands.given, QKV[1:])))

    @staticmethod
    def _paged_prefill(wrapper: Any, operands: Operands, query: torch.Tensor) -> Call:
        problem, pages = operands.problem, _pages(operands)
        sizes = (problem.heads, problem.kv_heads, problem.head_dim, pages.size)
        wrapper.plan(operands.offsets(Role.Q), *pages[:3], *sizes, **_prefill(problem, query))
        return Call(wrapper.run, query, tuple(map(operands.given, QKV[1:])))

    def _with_sinks(self, operands: Operands, query: torch.Tensor, kernels: str) -> Call:
        problem = operands.problem
        wrapper = self._wrapper(
            "BatchAttentionWithAttentionSinkWrapper",
            kernels,
            kv_layout="HND",
            q_data_type=query.dtype,
            kv_data_type=query.dtype,
            head_dim_qk=problem.head_dim,
            head_dim_vo=problem.head_dim_v,
            window_left=problem.window - 1,
        )
        call = self._paged_prefill(wrapper, operands, query)
        return Call(call, operands.given(Role.SINKS), problem.scale)

    def _latent(self, operands: Operands, query: torch.Tensor) -> Call:
        problem, pages = operands.problem, _pages(operands)
        cache = operands.latent(operands.given(Role.K)[:, 0])
        wrapper = self._wrapper("BatchMLAPagedAttentionWrapper")
        wrapper.plan(
            qo_indptr=operands.offsets(Role.Q),
            kv_indptr=pages.starts,
            kv_indices=pages.indices,
            kv_len_arr=operands.integers(operands.lengths(Role.K)),
            num_heads=problem.heads,
            head_dim_ckv=problem.head_dim_v,
            head_dim_kpe=problem.head_dim - problem.head_dim_v,
            page_size=pages.size,
            causal=problem.causal != Causal.NONE,
            sm_scale=problem.scale,
            q_data_type=query.dtype,
            kv_data_type=query.dtype,
        )
        names = ("q_nope", "q_pe", "ckv_cache", "kpe_cache")
        return Call(wrapper.run, **dict(zip(names, (*operands.latent(query), *cache), strict=True)))


def load(use: str) -> Factory:
    return FlashInfer
