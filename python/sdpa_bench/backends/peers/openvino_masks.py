"""How OpenVINO is told which keys are hidden: by its causal flag, or by one additive mask."""

import numpy as np

from sdpa_bench.backends.as_mask import require_room
from sdpa_bench.backends.peers.staging import bits_of, values_of
from sdpa_bench.bridge.abi import Causal, Role
from sdpa_bench.bridge.problem import Problem


def additive(problem: Problem) -> np.ndarray:
    """The case's mask, causality, rules and lengths in fp32, with a column for each key."""
    require_room(problem, 9)
    mask = np.zeros((1, 1, 1, problem.seq_kv), np.float32)
    if given := problem.tensors.get(Role.MASK):
        bits = bits_of(given)
        if given.dtype == "bool":
            mask = np.where(bits, mask, -np.inf)
        elif given.dtype == "bf16":
            mask = mask + (bits.astype(np.uint32) << 16).view(np.float32)
        else:
            mask = mask + bits.view(f"f{bits.itemsize}")
    if (slopes := values_of(problem, Role.ALIBI_SLOPES)) is not None:
        mask = mask + problem.alibi_bias(np, slopes)
    return np.where(problem.visible(np, values_of(problem, Role.INDICES)), mask, -np.inf)


def of_chosen_keys(problem: Problem) -> tuple[np.ndarray, np.ndarray]:
    """For a single row: its keys as [batch, 1, 1, topk], and their columns of the mask."""
    indices = bits_of(problem.tensors[Role.INDICES]).view(np.int32)[:, None]
    keys = np.maximum(indices, 0)
    return keys, np.where(indices >= 0, np.take_along_axis(additive(problem), keys, 3), -np.inf)


def flag_or_mask(problem: Problem, flag_fits: bool) -> tuple[bool, np.ndarray | None]:
    """Never both, since the operator ignores a mask beside the flag."""
    is_causal = problem.causal != Causal.NONE
    has_more = problem.rules or problem.lengths or Role.MASK in problem.tensors
    if has_more or (is_causal and not flag_fits):
        return False, additive(problem)
    return is_causal, None


def hides_a_whole_row(problem: Problem) -> bool:
    """Rows of padding do not count."""
    _, mask = flag_or_mask(problem, flag_fits=problem.causal == Causal.TOP_LEFT)
    if mask is None:
        return False
    rows = np.array([seq_q for seq_q, _ in problem.all_lengths]).reshape(-1, 1, 1)
    return bool((np.isneginf(mask).all(axis=3) & (np.arange(problem.seq_q) < rows)).any())
