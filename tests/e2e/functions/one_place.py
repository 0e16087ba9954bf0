"""Attention that is wrong in one small place, away from every edge.

As in planted.py, the n-th word of SDPA_FAULTS goes with the scale 0.2 + n / 10,000. It is a
tensor's name, then a head and a row.
"""

import os

import torch
from torch.nn.functional import scaled_dot_product_attention

FAULTS = os.environ["SDPA_FAULTS"].split()


def _spoilt(tensor, head, row):
    tensor = tensor.clone()
    tensor[0, head, row : row + 2, 8:] *= 1.25
    return tensor


def attention(q, k, v, dropout_p=0.0, scale=None, is_causal=False):
    name, *place = FAULTS[round((scale - 0.2) * 10_000)].split(":")
    place = [int(index) for index in place]
    tensors = {"dq": q.view_as(q), "dk": k.view_as(k), "dv": v.view_as(v)}
    if name in tensors:
        tensors[name].register_hook(lambda gradient: _spoilt(gradient, *place))
    wide = (x.to(torch.float32) for x in tensors.values())
    out = scaled_dot_product_attention(*wide, None, dropout_p, is_causal, scale=scale).to(q.dtype)
    return _spoilt(out, *place) if name == "out" else out
