"""Attention that rounds more coarsely than its dtype, or is slightly off.

As in planted.py, the n-th word of SDPA_FAULTS goes with the scale 0.125 + n / 10,000.
"""

import os

import torch
from torch.nn.functional import scaled_dot_product_attention

FAULTS = os.environ["SDPA_FAULTS"].split()


def _rounded(x, kind):
    """With the gradient of the identity."""
    exact = x.detach()
    if kind == "int8":
        step = exact.abs().amax((2, 3), keepdim=True) / 127
        return x + ((exact / step).round() * step - exact)
    dtype = {"fp16": torch.float16, "bf16": torch.bfloat16, "fp8": torch.float8_e4m3fn}[kind]
    return x + (exact.to(dtype).float() - exact)


def attention(query, key, value, scale=0.125):
    fault = FAULTS[round((scale - 0.125) * 10_000)]
    names, _, kind = fault.partition("_in_")
    tensors = {"q": query.float(), "k": key.float(), "v": value.float()}
    q, k, v = (_rounded(x, kind) if kind and n in names else x for n, x in tensors.items())
    if fault == "summed_coarsely":
        out, weights = torch.zeros_like(query), (q @ k.mT * scale).softmax(-1)
        for start in range(0, k.size(2), 16):
            keys = slice(start, start + 16)
            out = (out + weights[..., keys] @ v[:, :, keys]).to(query.dtype)
        return out
    if fault == "last_keys_lost":
        k, v = k[:, :, :-2], v[:, :, :-2]
    out = scaled_dot_product_attention(q, k, v, scale=scale)
    if fault == "one_head_high":
        out[:, 1] *= 1.02
    return (out * {"two_percent_high": 1.02, "one_percent_low": 0.99}.get(fault, 1)).to(query.dtype)
