"""An axis that a library lacks is given as its equivalent mask, and the result says so."""

import math
from collections.abc import Iterable

from sdpa_bench.backends.memory import available_bytes
from sdpa_bench.bridge.abi import Causal, Feature, Role
from sdpa_bench.bridge.backend import Host
from sdpa_bench.bridge.problem import Problem

# What a mask of bool can say, and what one of fp32 can.
HIDING = Feature.WINDOW | Feature.WINDOW_SIDES | Feature.CHUNK | Feature.PREFIX | Feature.TOPK
MASKABLE = HIDING | Feature.ALIBI
WINDOWS = ("window", "window_left", "window_right")
# Rounding a bias of -20 to bf16 changes a weight by up to 6%, which is not the library's fault.
TOO_COARSE = "it takes a mask only in {}, which is too coarse for ALiBi's bias"

_SURELY_FITS = 1 << 28


def note_masked(host: Host, problem: Problem, native: Iterable[str] = ()) -> None:
    """`native` has those of the problem's `rules`, and "mask_mod", that needed no mask."""
    axes = [*problem.rules, *(["mask_mod"] if problem.mask_mod else [])]
    said = set(native)
    if masked := [axis for axis in axes if axis not in said]:
        host.note("as_mask", ", ".join(masked))


def note_widened(host: Host, problem: Problem) -> None:
    host.note("caution", f"it computes in fp32, since {TOO_COARSE.format(problem.dtype)}")


def merged_shape(problem: Problem) -> tuple[int, ...]:
    """Of the one mask that says all of a case."""
    own = (
        problem.batch if problem.lengths or problem.topk else 1,
        problem.heads if problem.has_alibi else 1,
        problem.seq_q if problem.rules or problem.causal != Causal.NONE else 1,
        problem.seq_kv,
    )
    mask = problem.tensors.get(Role.MASK)
    return tuple(map(max, own, mask.shape)) if mask else own


def require_room(problem: Problem, bytes_per_pair: int) -> None:
    """Before such a mask is made on the host, where too large a one would get the worker killed."""
    needed = math.prod(merged_shape(problem)) * bytes_per_pair
    if needed > _SURELY_FITS and needed > (available := available_bytes()):
        raise MemoryError(
            f"making its equivalent mask needs {needed / 2**30:.2f} GiB of host memory, and "
            f"{available / 2**30:.2f} GiB are available"
        )
