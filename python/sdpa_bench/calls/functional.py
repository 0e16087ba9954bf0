"""`attention`: our kernels behind the signature of scaled_dot_product_attention."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from sdpa_bench.calls import operators
from sdpa_bench.calls.kernel import DTYPES, Kernel, kernel_for
from sdpa_bench.calls.shapes import four_axes

# As the ABI has them. A bool of is_causal is one of the first two.
NOT_CAUSAL, TOP_LEFT, BOTTOM_RIGHT = 0, 1, 2

_is_compiling = torch.compiler.is_compiling
_is_grad_enabled = torch.is_grad_enabled
_is_autocast_enabled = torch._C._is_any_autocast_enabled
_dispatch_modes = torch._C._len_torch_dispatch_stack
_is_tracing = torch._C._is_tracing
_is_transformed = torch._C._are_functorch_transforms_active
_on_cpu: dict[str, Kernel] = {}


def is_observed() -> bool:
    """Whether a tracer or a transform has to see every operator."""
    return bool(
        _dispatch_modes() or _is_transformed() or _is_tracing() or forward_ad._current_level >= 0
    )


def needs_gradient(query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None) -> bool:
    return _is_grad_enabled() and (
        query.requires_grad
        or key.requires_grad
        or value.requires_grad
        or (mask is not None and mask.requires_grad)
    )


def on_cpu(backend: str) -> Kernel:
    if backend not in _on_cpu:
        _on_cpu[backend] = kernel_for(backend, torch.device("cpu"))
    return _on_cpu[backend]


def _autocast(tensor: Any, device_type: str) -> Any:
    if tensor is None or not tensor.is_floating_point() or tensor.dtype == torch.float64:
        return tensor
    return tensor.to(torch.get_autocast_dtype(device_type))


def through_operator(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None,
    dropout: float,
    causal: int,
    scale: float | None,
    enable_gqa: bool,
    backend: str,
    softcap: float = 0.0,
) -> Tensor:
    """Any call."""
    for tensor in (query, key, value):
        if not isinstance(tensor, Tensor):
            raise TypeError(f"query, key and value must be tensors, not {type(tensor).__name__}")
        if tensor.element_size() == 1:  # before autocast widens fp8, as if its scale were 1
            raise NotImplementedError(
                f"a tensor is {tensor.dtype}, and this signature has no scales to go with codes; "
                "dequantise it to float32, float16 or bfloat16 first"
            )
    kind = query.device.type
    if kind in ("cpu", "cuda") and torch.is_autocast_enabled(kind):
        query, key, value, mask = (_autocast(t, kind) for t in (query, key, value, mask))
    query, key, value, mask, out_shape = four_axes(query, key, value, mask, enable_gqa)
    if query.dtype not in DTYPES:
        raise NotImplementedError(
            f"our kernels take float32, float16 and bfloat16, not {query.dtype}"
        )
    if not 0 <= dropout <= 1:
        raise RuntimeError(f"dropout_p is {dropout}, but must be between 0 and 1")
    if forward_ad._current_level >= 0:
        raise NotImplementedError("our kernels have no forward-mode derivative")
    if dropout == 1 or query.numel() == 0 or value.numel() == 0:  # nothing for a kernel to do
        return torch.nn.functional.scaled_dot_product_attention(
            query, key, value, None, dropout, scale=scale, enable_gqa=key.size(1) != query.size(1)
        ).reshape(out_shape)
    seed = torch.randint(1, 1 << 62, (), device="cpu") if dropout else None
    out, _ = operators.forward(
        query, key, value, mask, seed, int(causal), scale, dropout, softcap, backend
    )
    return out if len(out_shape) == 4 else out.reshape(out_shape)


def _causality_of(bias: Any, query: Tensor, key: Tensor, is_causal: bool) -> int:
    if is_causal:
        raise ValueError("a CausalBias cannot be combined with is_causal")
    if (bias.seq_len_q, bias.seq_len_kv) != (query.size(-2), key.size(-2)):
        raise RuntimeError("the CausalBias has other lengths than query and key")
    return BOTTOM_RIGHT if bias.variant.name == "LOWER_RIGHT" else TOP_LEFT


def attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
    backend: str = "auto",
) -> Tensor:
    """As torch.nn.functional.scaled_dot_product_attention, on one of our kernels.

    `backend` is "flash" or "math", or on CUDA also "efficient" or "cudnn". "auto" is the first of
    them that the device has and that takes the dtype. A call that the kernel cannot make raises
    NotImplementedError.
    """
    causal = TOP_LEFT if is_causal else NOT_CAUSAL
    if attn_mask is not None and type(attn_mask).__name__ == "CausalBias":
        attn_mask, causal = None, _causality_of(attn_mask, query, key, is_causal)
    if (
        not _is_compiling()
        and type(query) is type(key) is type(value) is Tensor
        and query.is_cpu
        and not (dropout_p or _is_autocast_enabled() or is_observed())
        and not needs_gradient(query, key, value, attn_mask)
    ):
        out = on_cpu(backend).try_on_cpu(
            query, key, value, attn_mask, causal, scale, bool(enable_gqa)
        )
        if out is not None:
            return out
    return through_operator(
        query, key, value, attn_mask, dropout_p, causal, scale, enable_gqa, backend
    )
