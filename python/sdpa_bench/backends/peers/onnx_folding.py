"""Decode as a case of its own, with a key head's query heads as the rows of one head."""

from dataclasses import dataclass, replace
from types import ModuleType

from sdpa_bench.backends.peers.onnx_graphs import Form
from sdpa_bench.bridge.abi import Causal, Role
from sdpa_bench.bridge.dlpack import View
from sdpa_bench.bridge.problem import QKV, Array, Problem


def obstacle(problem: Problem) -> str:
    """Why the operator cannot take a case folded, or else ""."""
    if not all(problem.tensors[role].is_compact for role in (*QKV, Role.OUT)):
        return "needs the layout bhsd"
    mask = problem.tensors.get(Role.MASK)
    if mask and mask.shape[1:3] != (1, 1):
        return "takes a mask only if it is the same for all heads and rows"
    return "has no ALiBi" if problem.has_alibi else ""


@dataclass(frozen=True, kw_only=True)
class Folded(Problem):
    """A folded row is no longer at its place on the diagonal, so only a mask can hide keys."""

    whole: Problem

    @staticmethod
    def of(problem: Problem) -> "Folded":
        rows = problem.seq_q * problem.heads // problem.kv_heads

        def fold(view: View) -> View:
            dim = view.shape[3]
            strides = (problem.kv_heads * rows * dim, rows * dim, dim, 1)
            return replace(
                view, shape=(problem.batch, problem.kv_heads, rows, dim), strides=strides
            )

        tensors = problem.tensors | {r: fold(problem.tensors[r]) for r in (Role.Q, Role.OUT)}
        folded = replace(problem, heads=problem.kv_heads, seq_q=rows, tensors=tensors)
        return Folded(**vars(folded), whole=problem)

    @property
    def form(self) -> Form:
        whole = self.whole
        is_last_row = whole.seq_q == 1 and whole.causal == Causal.BOTTOM_RIGHT
        sees_all = (whole.causal == Causal.NONE or is_last_row) and not whole.rules
        return Form(merges_mask=not sees_all or bool(whole.lengths) or Role.MASK in whole.tensors)

    def visible(self, library: ModuleType, indices: Array = None) -> Array:
        visible = self.whole.visible(library, indices)
        group = self.seq_q // self.whole.seq_q
        return visible if visible.shape[2] == 1 else library.tile(visible, (1, 1, group, 1))
