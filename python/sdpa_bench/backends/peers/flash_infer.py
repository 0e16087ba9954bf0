"""flashinfer: its batch wrappers for prefill, decode, sinks and latent attention."""

from itertools import accumulate
from typing import Any, NamedTuple

import flashinfer
import torch

from sdpa_bench.backends.as_mask import HIDING, note_masked
from sdpa_bench.backends.forms import why_not_gatherable
from sdpa_bench.backends.peers import flash_infer_scales as scales
from sdpa_bench.backends.peers.kernel_library import KernelLibrary, note_rounding_to_fp8
from sdpa_bench.backends.pytorch.operands import Operands
from sdpa_bench.backends.pytorch.plan import Call
from sdpa_bench.backends.requirements import require_capability
from sdpa_bench.bridge.abi import Causal, Feature, Role
from sdpa_bench.bridge.backend import Factory, Host
from sdpa_bench.bridge.errors import Refusal
from sdpa_bench.bridge.exceptions import Unsupported
from sdpa_bench.bridge.problem import QKV, SCALE_OF, Problem

_WORKSPACE_BYTES = 128 << 20  # as FlashInfer recommends
# Its fa2 kernels have the short tiles and the split rows that few queries need. Its newest paged
# wrapper changes to them at this length by itself, and the others never do.
_MOST_SHORT_QUERIES = 64
_LACKS = r"[Uu]nsupported|not support|only support|must be .*multiples? of|shared memory"


class _Pages(NamedTuple):
    starts: torch.Tensor  # of each request in `indices`
    indices: torch.Tensor
    last_lengths: torch.Tensor  # the keys in each request's last page
    size: int


def _lists_keys(problem: Problem) -> bool:
    """Whether each row is a request of its own, whose pages are the single keys that it chose."""
    is_possible = bool(problem.topk) and Role.MASK not in problem.tensors
    lacks_mask = problem.is_latent or Role.SINKS in problem.tensors
    return is_possible and (lacks_mask or not why_not_gatherable(problem))


def _needs_mask(problem: Problem) -> bool:
    """Its own window is to the left of the diagonal only."""
    has_more = problem.exceeds_window or problem.window_right > 0 or Role.MASK in problem.tensors
    return has_more and not _lists_keys(problem)


def _pages(operands: Operands) -> _Pages:
    """A cache that is not paged has one long page for each batch entry."""
    if _lists_keys(operands.problem):
        slots, used = operands.chosen_slots()
        is_used = torch.arange(slots.size(1), device=slots.device) < used[:, None]
        starts = operands.integers([0, *accumulate(used.tolist())])
        return _Pages(starts, slots[is_used], torch.ones_like(used), 1)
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


def _cache(operands: Operands, role: Role) -> torch.Tensor:
    """K, V or their keys' scales as [pages, kv_heads, page size, dim]."""
    if _lists_keys(operands.problem):
        return operands.slots(role)[:, :, None]
    return operands.given(role)


def _run_on_pages(wrapper: Any, operands: Operands, query: torch.Tensor) -> Call:
    problem, caches = operands.problem, tuple(_cache(operands, role) for role in QKV[1:])
    call = Call(wrapper.run, query, caches, *scales.by_head(operands))
    if problem.is_fp8 or not problem.quantised:
        return call
    if not scales.has_tables(problem):
        k_scale, v_scale = (scales.as_number(operands, role) for role in QKV[1:])
        return Call(call, k_scale=k_scale, v_scale=v_scale)
    tables = (
        _cache(operands, SCALE_OF[role]) if problem.has_key_scales else operands.given_scale(role)
        for role in QKV[1:]
    )
    return Call(call, kv_cache_sf=tuple(x[..., 0].expand(caches[0].shape[:3]) for x in tables))


def _row_starts(operands: Operands) -> torch.Tensor:
    """Of each request in the packed Q."""
    if _lists_keys(operands.problem):
        return operands.integers(list(range(sum(operands.lengths(Role.Q)) + 1)))
    return operands.offsets(Role.Q)


def _window_left(problem: Problem) -> int:
    """-1 is none."""
    return -1 if problem.topk or problem.prefix else problem.window_size[0]


def _is_causal(problem: Problem) -> bool:
    is_causal = problem.causal != Causal.NONE or problem.window_right == 0
    return is_causal and not problem.topk and not _needs_mask(problem)


def _kernels(problem: Problem) -> str:
    """Only fa3 has Q in fp8, and only fa2 has a cache in fp8 beside a wider Q."""
    if problem.quantised:
        return "fa3" if problem.is_fp8 else "fa2"
    rows = 1 if _lists_keys(problem) else problem.seq_q
    return "fa2" if rows <= _MOST_SHORT_QUERIES or _needs_mask(problem) else "auto"


def _scores(problem: Problem, query: torch.Tensor) -> dict[str, Any]:
    return {
        "sm_scale": problem.scale,
        "window_left": _window_left(problem),
        "logits_soft_cap": problem.softcap,
        "q_data_type": query.dtype,
        **scales.planned(problem),
    }


def _prefill(operands: Operands, query: torch.Tensor) -> dict[str, Any]:
    problem = operands.problem
    keywords = {"head_dim_vo": problem.head_dim_v, "causal": _is_causal(problem)}
    if _needs_mask(problem):
        whole = operands.merged_mask(is_padded=False)
        masks = whole.expand(problem.batch, 1, problem.seq_q, problem.seq_kv)[:, 0]
        entries = zip(masks, problem.all_lengths, strict=True)
        keywords["custom_mask"] = torch.cat([mask[:q, :kv].flatten() for mask, (q, kv) in entries])
    return _scores(problem, query) | keywords


class FlashInfer(KernelLibrary):
    description = "FlashInfer's batch prefill and decode"
    features = (
        Feature.CAUSAL
        | Feature.BOTTOM_RIGHT
        | Feature.GQA
        | Feature.MASK
        | HIDING  # its ALiBi has slopes of its own, and its mask cannot add
        | Feature.SOFTCAP
        | Feature.SINKS
        | Feature.RAGGED
        | Feature.PAGED
        | Feature.KV_FP8_E4M3
        | Feature.KV_FP8_E5M2
        | Feature.FP8
    )
    dtypes = ("fp16", "bf16")
    known_refusals = (Refusal(ValueError, _LACKS), Refusal(RuntimeError, _LACKS))

    def __init__(self, host: Host) -> None:
        super().__init__(host, least_capability=75)
        host.note("flashinfer", flashinfer.__version__)

    def accept(self, problem: Problem) -> None:
        super().accept(problem)
        if problem.has_empty_rows or any(kv == 0 for _, kv in problem.all_lengths):
            raise Unsupported("it needs a key for every row")
        if problem.head_dim % 64 or problem.head_dim_v % 64:  # older versions do not check
            raise Unsupported("it takes head dims in multiples of 64")
        if Role.SINKS in problem.tensors and (problem.softcap or problem.is_latent):
            raise Unsupported("its sink kernel has no softcap and no latent form")
        if problem.is_latent:
            require_capability(self.capability, 80, "its latent kernel")
        if _needs_mask(problem):
            self._check_mask(problem)
        if problem.quantised:
            scales.check(problem, _needs_mask(problem), self.capability)

    @staticmethod
    def _check_mask(problem: Problem) -> None:
        mask = problem.tensors.get(Role.MASK)
        if mask and not (problem.mask_mod and mask.shape[1] == 1):
            raise Unsupported("its mask stands only for a rule or a mask_mod, alike for all heads")
        if problem.is_latent or Role.SINKS in problem.tensors:
            raise Unsupported("its latent and sink kernels take no mask")
        if sum(q * kv for q, kv in problem.all_lengths) >= 1 << 31:
            raise Unsupported("it counts the pairs of a mask in 32 bits")

    def bind(self, operands: Operands) -> Call:
        problem = operands.problem
        query = operands.packed(Role.Q)
        if _needs_mask(problem):
            has_left = _window_left(problem) >= 0
            note_masked(self.host, problem, ("window", "window_left") if has_left else ())
        if problem.is_latent:
            return self._latent(operands, query)
        kernels = _kernels(problem)
        if problem.is_fp8:
            note_rounding_to_fp8(self.host)
        if Role.SINKS in problem.tensors:
            return self._with_sinks(operands, query, kernels)
        # In 0.6 the ragged wrapper takes a cache's scales, and then leaves them out.
        has_cache_scales = problem.quantised and not problem.is_fp8
        if not (problem.page_size or _lists_keys(problem) or has_cache_scales):
            return self._ragged(operands, query, kernels)
        has_one_row = _lists_keys(problem) or all(q == 1 for q, _ in problem.all_lengths)
        is_plain = problem.head_dim_v == problem.head_dim and not _needs_mask(problem)
        if has_one_row and is_plain and not problem.is_fp8:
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
        wrapper.plan(*map(operands.offsets, QKV[:2]), *sizes, **_prefill(operands, query))
        return Call(wrapper.run, query, *map(operands.packed, QKV[1:]), *scales.by_head(operands))

    def _decode(self, operands: Operands, query: torch.Tensor) -> Call:
        problem, pages = operands.problem, _pages(operands)
        wrapper = self._wrapper(
            "BatchDecodeWithPagedKVCacheWrapper",
            "fa2" if problem.quantised else "auto",
            kv_layout="HND",
            # Its kernel for CUDA cores is built for fewer head dims.
            use_tensor_cores=problem.heads > problem.kv_heads
            or problem.head_dim not in (64, 128, 256)
            or scales.has_tables(problem),
        )
        sizes = (problem.heads, problem.kv_heads, problem.head_dim, pages.size)
        wrapper.plan(*pages[:3], *sizes, **_scores(problem, query))
        return _run_on_pages(wrapper, operands, query)

    @staticmethod
    def _paged_prefill(wrapper: Any, operands: Operands, query: torch.Tensor) -> Call:
        problem, pages = operands.problem, _pages(operands)
        sizes = (problem.heads, problem.kv_heads, problem.head_dim, pages.size)
        wrapper.plan(_row_starts(operands), *pages[:3], *sizes, **_prefill(operands, query))
        return _run_on_pages(wrapper, operands, query)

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
            window_left=_window_left(problem),
        )
        call = self._paged_prefill(wrapper, operands, query)
        return Call(call, operands.given(Role.SINKS), problem.scale)

    def _latent(self, operands: Operands, query: torch.Tensor) -> Call:
        problem, pages = operands.problem, _pages(operands)
        cache = operands.latent(_cache(operands, Role.K)[:, 0])
        wrapper = self._wrapper("BatchMLAPagedAttentionWrapper")
        wrapper.plan(
            qo_indptr=_row_starts(operands),
            kv_indptr=pages.starts,
            kv_indices=pages.indices,
            kv_len_arr=(pages.starts.diff() - 1) * pages.size + pages.last_lengths,
            num_heads=problem.heads,
            head_dim_ckv=problem.head_dim_v,
            head_dim_kpe=problem.head_dim - problem.head_dim_v,
            page_size=pages.size,
            causal=_is_causal(problem),
            sm_scale=problem.scale,
            q_data_type=query.dtype,
            kv_data_type=cache[0].dtype,
        )
        names = ("q_nope", "q_pe", "ckv_cache", "kpe_cache")
        call = Call(wrapper.run, **dict(zip(names, (*operands.latent(query), *cache), strict=True)))
        if not problem.quantised:
            return call
        scale = scales.as_number(operands, Role.K)
        return Call(call, ckv_scale=scale, kpe_scale=scale)


def load(use: str) -> Factory:
    return FlashInfer
