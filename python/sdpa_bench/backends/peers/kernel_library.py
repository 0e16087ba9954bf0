"""What the GPU kernel libraries on PyTorch tensors share."""

from typing import Any

from sdpa_bench.backends.pytorch.operands import Operands
from sdpa_bench.backends.pytorch.plan import TorchBackend
from sdpa_bench.backends.requirements import require_capability, require_dtype
from sdpa_bench.bridge.abi import Causal, Role
from sdpa_bench.bridge.backend import Host, Plan
from sdpa_bench.bridge.errors import Refusal, refusals
from sdpa_bench.bridge.exceptions import Unsupported, WrongDevice
from sdpa_bench.bridge.problem import QKV, Problem

AUTOMATIC_SPLITS = 0  # of num_splits; by default, long rows are not split among blocks


class KernelLibrary(TorchBackend):
    known_refusals: tuple[Refusal, ...]

    def __init__(self, host: Host, least_capability: int) -> None:
        super().__init__(host)
        if not host.on_cuda and not self.own_device:
            raise WrongDevice("it runs on GPUs only")
        require_capability(self.capability, least_capability, "it")

    def accept(self, problem: Problem) -> None:
        self.check_dtypes(problem)  # the first reason to give
        require_dtype(self.capability, problem.dtype)
        if not problem.fits_bottom_right and not problem.topk:
            raise Unsupported("it aligns the causal diagonal at the bottom right only")
        if problem.page_size and (problem.needs_gradients or problem.dropout):
            raise Unsupported("its paged kernels have no gradients and no dropout")
        has_window = problem.window_size != (-1, -1) and not problem.topk
        if problem.is_latent and (problem.needs_gradients or has_window or problem.softcap):
            raise Unsupported("its latent kernel has no gradients, window or softcap")

    def prepare(self, problem: Problem) -> Plan:
        with refusals(*self.known_refusals):
            return super().prepare(problem)


def note_rounding_to_fp8(host: Host) -> None:
    """A kernel for fp8 tensor cores rounds the weights, to multiply V by them."""
    host.note("rounds_to", "fp8")


def check_chosen_keys(problem: Problem) -> None:
    """Under `topk`, each row is an entry of the batch, which sees all of its own keys."""
    if problem.topk and (problem.needs_gradients or problem.dropout or problem.has_alibi):
        raise Unsupported("it takes topk only without gradients, dropout and ALiBi")


def flash_settings(problem: Problem) -> dict[str, Any]:
    """The keywords that every attention function of FlashAttention 2, 3 and 4 has."""
    return {
        "softmax_scale": problem.scale,
        "causal": problem.causal != Causal.NONE and not problem.topk,
        "window_size": (-1, -1) if problem.topk else problem.window_size,
        "softcap": problem.softcap,
    }


def flash_offsets(operands: Operands) -> dict[str, Any]:
    """The keywords of their flash_attn_varlen_func."""
    return {
        "cu_seqlens_q": operands.offsets(Role.Q),
        "cu_seqlens_k": operands.offsets(Role.K),
        "max_seqlen_q": operands.problem.seq_q,
        "max_seqlen_k": operands.problem.seq_kv,
    }


def flash_cache(operands: Operands) -> tuple[list[Any], Any, dict[str, Any]]:
    """Q and the caches for FlashAttention 3 and 4, the caches' lengths, and how to read them.

    Under `topk` a page is one key, and a row's table lists those that it sees.
    """
    problem = operands.problem
    keywords: dict[str, Any]
    if problem.topk:
        table, lengths = operands.chosen_slots()
        one_each = operands.integers(list(range(len(table) + 1)))
        keywords = {"page_table": table, "cu_seqlens_q": one_each, "max_seqlen_q": 1}
        q, k, v = operands.packed(Role.Q), *(operands.slots(role)[:, None] for role in QKV[1:])
    else:
        lengths = operands.integers(operands.lengths(Role.K))
        keywords = {"page_table": operands.optional(Role.PAGE_TABLE)}
        if problem.has_ragged_queries:
            keywords |= {"cu_seqlens_q": operands.offsets(Role.Q), "max_seqlen_q": problem.seq_q}
        q = operands.packed(Role.Q) if problem.has_ragged_queries else operands.seq_major(Role.Q)
        k, v = map(operands.seq_major, QKV[1:])
    if problem.is_latent:
        (keywords["qv"], q), (v, k) = operands.latent(q), operands.latent(k)
    return [q, k, v], lengths, keywords
