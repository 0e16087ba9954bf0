"""ONNX Runtime's GroupQueryAttention on the CPU, with one buffer as the past and the present cache.

Each call appends the last keys to a cache that holds the earlier ones, as a step of a model does.
It writes the same values to the same slots every time, so the cache can be the harness's K and V.
"""

from functools import cache

import numpy as np
from onnxruntime.capi import onnxruntime_pybind11_state as state

from sdpa_bench.backends.memory import ResidentWatch
from sdpa_bench.backends.peers import onnx_graphs as graphs
from sdpa_bench.backends.peers.onnx_graphs import Buffer
from sdpa_bench.backends.peers.onnx_session import Session
from sdpa_bench.backends.peers.staging import StagedPlan, aligned_zeros, bits_of
from sdpa_bench.bridge.abi import Causal, Role, SdpaCall
from sdpa_bench.bridge.backend import Host
from sdpa_bench.bridge.problem import QKV, Problem


@cache
def _has_causal_attribute() -> bool:
    """Without it, the operator is always causal."""
    schemas = state.get_all_operator_schema()
    return any(s.name == "GroupQueryAttention" and "causal" in s.attributes for s in schemas)


def is_causal(problem: Problem) -> bool:
    """A single row at the bottom right sees every key."""
    return problem.causal != Causal.NONE or problem.seq_q == 1


def obstacle(problem: Problem) -> str:
    """Why the operator cannot say a case, or else ""."""
    is_prompt = all(q == kv for q, kv in problem.all_lengths)
    if Role.MASK in problem.tensors:
        return "takes no mask"
    if beyond := [rule for rule in problem.rules if rule != "window"]:
        return f"has no {beyond[0]}"
    if problem.head_dim != problem.head_dim_v or problem.head_dim % 8:
        return "needs one dim for K and V, which is a multiple of 8"
    if not problem.fits_bottom_right:
        return "has its diagonal at the bottom right"
    if not is_causal(problem) and not _has_causal_attribute():
        return "is always causal in this version"
    if any(not 0 < q <= kv for q, kv in problem.all_lengths):
        return "needs a query, and a key for each query"
    if not is_prompt and problem.seq_q > 1 and problem.batch > 1:
        return "takes several rows after earlier keys only in a batch of 1"
    return ""


class GroupQueryPlan(StagedPlan):
    def __init__(self, problem: Problem, host: Host) -> None:
        super().__init__()
        self._problem = problem
        q, k, v = (bits_of(problem.tensors[role]) for role in QKV)
        self._arrays = {
            "q": self._staging.input(q.swapaxes(1, 2)),
            "k": self._new_rows(k),
            "v": self._new_rows(v),
            "past_key": self._cache(k),
            "past_value": self._cache(v),
            "out": self._staging.output(problem.tensors[Role.OUT], is_seq_major=True),
        }
        self.reads_in_place = not self._staging.has_copies
        host.note("form", "GroupQueryAttention, on a shared cache")

        inputs = {name: self._buffer(name) for name in self._arrays if name != "out"}
        model = graphs.group_query(problem, inputs, is_causal(problem))
        self._watch = ResidentWatch.start()
        self._session = Session(host, model, inputs)
        outputs = {"out": "out", "present_key": "past_key", "present_value": "past_value"}
        for output, name in outputs.items():
            self._session.binding.bind_output(output, *self._session.device, *self._buffer(name))
        self._session.run()  # some refusals come only now

    def _new_rows(self, keys: np.ndarray) -> np.ndarray:
        """The rows of K or V that a call appends, as [batch, seq_q, kv_heads, dim]."""
        problem, rows = self._problem, keys.swapaxes(1, 2)
        if problem.seq_q == problem.seq_kv:
            return self._staging.input(rows)
        # Always a copy: the operator would otherwise copy these rows onto themselves.
        new = aligned_zeros(rows[:, : problem.seq_q].shape, rows.dtype)
        for entry, (seq_q, seq_kv) in enumerate(problem.all_lengths):
            self._staging.follow(new[entry, :seq_q], rows[entry, seq_kv - seq_q : seq_kv])
        return new

    def _cache(self, keys: np.ndarray) -> np.ndarray:
        if self._problem.seq_q == self._problem.seq_kv:  # a prompt fills all of it
            return aligned_zeros(keys.shape, keys.dtype)
        return self._staging.input(keys)

    def _buffer(self, name: str) -> Buffer:
        array = self._arrays[name]
        shape = array.shape
        if not name.startswith("past_"):
            shape = (*shape[:2], shape[2] * shape[3])
        return Buffer(graphs.TYPES[self._problem.dtype], shape, array.ctypes.data)

    def run(self, call: SdpaCall) -> None:
        self._session.run()
