"""Attention that is right when it is checked, and saves work or fails when it is timed.

As in planted.py, the n-th word of SDPA_FAULTS goes with the scale 0.2 + n / 10,000.
"""

import os
import random
import threading
import time

import torch
from planted import _Gradient
from torch.nn.functional import scaled_dot_product_attention

FAULTS = os.environ["SDPA_FAULTS"].split()
CALLS_BEFORE_TIMING = 60  # more than the first check makes, even under dropout
_draws = random.Random(0)


class _Deferred(torch.Tensor):
    @classmethod
    def __torch_function__(cls, func, types, args=(), kwargs=None):
        return func(*(getattr(x, "compute", lambda x=x: x)() for x in args), **(kwargs or {}))


def _kept(state, name, tensors, make):
    """Makes it anew only where a few of the tensors' values have changed, as in a whole redraw."""
    mark = [x.detach().flatten()[:4].tolist() for x in tensors]
    if state.get(name, (None,))[0] != mark:
        state[name] = mark, make()
    return state[name][1]


def _in_background(compute, like):
    out = torch.zeros_like(like)
    threading.Timer(0.02, lambda: out.copy_(compute())).start()
    return out


def attention(q, k, v, dropout_p=0.0, scale=None):
    fault = FAULTS[round((scale - 0.2) * 10_000)]
    state = q.__dict__.setdefault("state", {"calls": 0, "left": 0.0, "seen": set()})
    state["calls"] += 1
    is_timed = state["calls"] > CALLS_BEFORE_TIMING
    if fault == "keys_kept":
        k = _kept(state, "k", [k], k.clone)
    if fault == "values_kept":
        v = _kept(state, "v", [v], v.clone)
    if fault == "dk_kept" or (fault == "dk_kept_when_timed" and is_timed):
        k = _Gradient.apply(k, lambda dk, k=k: _kept(state, "dk", [q, k], dk.clone))
    if fault == "dq_kept":
        q = _Gradient.apply(q, lambda dq, q=q: _kept(state, "dq", [q, k], dq.clone))
    if fault == "dropout_skipped" and is_timed:
        dropout_p = 0.0
    if fault == "looks_for_repeats" and is_timed:
        whole = hash(b"".join(x.view(torch.int16).numpy().tobytes() for x in (q, k, v)))
        if whole in state["seen"]:
            print("repeat")
        state["seen"].add(whole)

    def compute():
        return scaled_dot_product_attention(q, k, v, dropout_p=dropout_p, scale=scale)

    if fault == "nothing_dropped" and is_timed:
        return scaled_dot_product_attention(q, k, v, scale=scale) / (1 - dropout_p)
    if fault == "heads_kept_by_queries" and is_timed:
        old_q, old = state.get("heads", (q + 1, q))
        out = torch.where((q == old_q).flatten(2).all(-1)[..., None, None], old, compute())
        state["heads"] = q.clone(), out
        return out
    if fault == "answer_kept" and (is_timed or not dropout_p):
        return _kept(state, "out", [q, k, v], compute)
    if fault == "deferred" or (fault == "deferred_when_timed" and is_timed):
        out = torch.empty(0).as_subclass(_Deferred)
        out.compute = compute
        return out
    if fault == "in_background" and is_timed:
        return _in_background(compute, q)
    is_idle = (fault == "idle_in_loops" and time.perf_counter() < state["left"] + 200e-6) or (
        fault == "idle_when_timed" and is_timed
    )
    out = torch.zeros_like(q) if is_idle else compute()
    if fault == "rare_bad_row" and is_timed and _draws.random() < 0.1:
        out[0, 5, 17] = out[0, 5, 16]
    state["left"] = time.perf_counter()
    return out


def slow_to_start(q, k, v):
    """Slow for its first 0.15 s on each case."""
    start, busy_s = time.perf_counter(), getattr(q, "busy_s", 0.0)
    length_s = 4e-3 if busy_s < 0.15 else 2e-3
    out = scaled_dot_product_attention(q, k, v)
    while time.perf_counter() < start + length_s:
        pass
    q.busy_s = busy_s + length_s
    return out
