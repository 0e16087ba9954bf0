"""Stands in for ttnn on the CPU. Like a device, it works on copies, and only once waited for."""

from types import SimpleNamespace

import torch
from real import signed

real = signed("ttnn")
bfloat16 = torch.bfloat16
TILE_LAYOUT = "tiles"
_queue = []


@real
def GetNumAvailableDevices():
    return 1


def open_device(*, device_id):
    return device_id


@real
def close_device(device):
    _queue.clear()


@real
def from_torch(tensor, dtype, layout, device):
    return tensor.to(dtype, copy=True)


@real
def to_torch(tensor):
    return tensor.clone()


@real
def synchronize_device(device):
    while _queue:
        _queue.pop(0)()


@real
def scaled_dot_product_attention(
    input_tensor_q, input_tensor_k, input_tensor_v, attn_mask, is_causal, scale, sliding_window_size
):
    q, k, v = input_tensor_q, input_tensor_k, input_tensor_v
    if q.size(3) % 32:
        raise RuntimeError(
            "TT_FATAL @ /project/ttnn/cpp/ttnn/operations/transformer/sdpa/device/"
            "sdpa_device_operation.cpp:1: Padding is not supported on the head_dim dimension"
        )
    seen = torch.ones(q.size(2), k.size(2), dtype=torch.bool)
    if is_causal:
        assert attn_mask is None and q.size(2) == k.size(2)
        attn_mask = seen.tril().triu(1 - (sliding_window_size or k.size(2)))
    elif sliding_window_size:
        assert attn_mask is None and q.size(2) == k.size(2)
        attn_mask = seen.tril(sliding_window_size // 2).triu(-(sliding_window_size // 2))
    elif attn_mask is not None:
        assert attn_mask.shape[2:] == seen.shape
    out = q.new_zeros(*q.shape[:3], v.size(3))
    attend = torch.nn.functional.scaled_dot_product_attention
    _queue.append(lambda: out.copy_(attend(q, k, v, attn_mask, scale=scale, enable_gqa=True)))
    return out


transformer = SimpleNamespace(scaled_dot_product_attention=scaled_dot_product_attention)
