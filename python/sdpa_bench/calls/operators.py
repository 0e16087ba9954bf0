"""The kernels as operators of PyTorch, for autograd and the compilers. Tensors have four axes."""

from typing import Any, NoReturn

import torch
from torch import Tensor

from sdpa_bench.bridge.abi import Causal, Pass, Role
from sdpa_bench.bridge.problem import GRADIENTS, QKV
from sdpa_bench.calls.kernel import Kernel, Settings, kernel_for


def _dense_like(tensor: Tensor, dim: int, **where: Any) -> Tensor:
    """With heads and rows in the tensor's order, as a model will want them."""
    batch, heads, rows, _ = tensor.shape
    if tensor.stride(1) < tensor.stride(2):
        return tensor.new_empty(batch, rows, heads, dim, **where).transpose(1, 2)
    return tensor.new_empty(batch, heads, rows, dim, **where)


def _allocate(kernel: Kernel, like: Tensor, dim: int) -> Tensor:
    if kernel.alignment <= 64:
        return _dense_like(like, dim)
    return kernel.empty_like(_dense_like(like, dim, device="meta"))


def _state_like(query: Tensor) -> Tensor:
    return query.new_zeros(*query.shape[:3], 2, dtype=torch.float32)


def _operands(
    kernel: Kernel, qkv: tuple[Tensor, ...], out: Tensor, mask: Tensor | None
) -> dict[int, Tensor]:
    tensors: dict[int, Tensor] = dict(zip(QKV, map(kernel.fitted, qkv), strict=True))
    tensors[Role.OUT] = out
    if mask is not None:
        tensors[Role.MASK] = kernel.fitted(mask, needs_rows=False)
    return tensors


@torch.library.custom_op("sdpa_bench::attention", mutates_args=())
def forward(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None,
    seed: Tensor | None,
    causal: int,
    scale: float | None,
    dropout: float,
    softcap: float,
    backend: str,
) -> tuple[Tensor, Tensor]:
    """The output, and what the backward pass needs besides. Dropout follows from `seed`."""
    kernel = kernel_for(backend, query.device, query.dtype)
    out, state = _allocate(kernel, query, value.size(3)), _state_like(query)
    tensors = _operands(kernel, (query, key, value), out, mask)
    if kernel.has_state:
        tensors[Role.STATE] = state = kernel.fitted(state)
    drawn = 0 if seed is None else int(seed)
    kernel.run(Pass.FORWARD, tensors, Settings(causal, scale, dropout, softcap, drawn))
    return out, state


@torch.library.custom_op("sdpa_bench::attention_backward", mutates_args=())
def backward(
    grad: Tensor,
    out: Tensor,
    state: Tensor,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None,
    seed: Tensor | None,
    causal: int,
    scale: float | None,
    dropout: float,
    softcap: float,
    backend: str,
) -> tuple[Tensor, Tensor, Tensor]:
    """A kernel that keeps no state makes its forward pass again."""
    kernel = kernel_for(backend, query.device, query.dtype)
    out = kernel.fitted(out) if kernel.has_state else _allocate(kernel, query, value.size(3))
    tensors = _operands(kernel, (query, key, value), out, mask)
    dq, dk, dv = (_allocate(kernel, like, like.size(3)) for like in (query, key, value))
    tensors |= {
        Role.GRAD_OUT: kernel.fitted(grad),
        **dict(zip(GRADIENTS, (dq, dk, dv), strict=True)),
    }
    if kernel.has_state:
        tensors[Role.STATE] = kernel.fitted(state.contiguous())
    settings = Settings(causal, scale, dropout, softcap, 0 if seed is None else int(seed))
    kernel.run(Pass.BACKWARD if kernel.has_state else Pass.TRAIN, tensors, settings)
    return dq, dk, dv


@forward.register_fake
def _(query: Tensor, key: Tensor, value: Tensor, *_: object) -> tuple[Tensor, Tensor]:
    return _dense_like(query, value.size(3)), _state_like(query)


@backward.register_fake
def _(grad: Tensor, out: Tensor, state: Tensor, *operands: Any) -> tuple[Tensor, ...]:
    return tuple(_dense_like(like, like.size(3)) for like in operands[:3])


def _mask_gradient(
    grad: Tensor, operands: list[Any], causal: int, scale: float | None, softcap: float
) -> Tensor:
    """A learned bias has a gradient for every score, so no fused kernel would save memory."""
    query, key, value, mask = (tensor.float() for tensor in operands)
    key, value = (t.repeat_interleave(query.size(1) // t.size(1), 1) for t in (key, value))
    scores = query @ key.mT * (query.size(3) ** -0.5 if scale is None else scale)
    scores = (softcap * torch.tanh(scores / softcap) if softcap else scores) + mask
    if causal != Causal.NONE:
        rows, keys = scores.shape[2:]
        hidden = scores.new_ones(rows, keys, dtype=torch.bool)
        diagonal = keys - rows if causal == Causal.BOTTOM_RIGHT else 0
        scores = scores.masked_fill(hidden.triu(diagonal + 1), -torch.inf)
    weights = scores.softmax(3).masked_fill(scores.isneginf(), 0)
    terms = weights * (grad.float() @ value.mT)
    gradient = terms - weights * terms.sum(3, keepdim=True)
    return gradient.sum_to_size(mask.shape).to(operands[3].dtype)


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    ctx.save_for_backward(*output, *inputs[:5])
    ctx.settings = inputs[5:]
    ctx.mark_non_differentiable(output[1])


def _differentiate(ctx: Any, grad: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
    saved = list(ctx.saved_tensors)
    causal, scale, dropout, softcap, _backend = ctx.settings
    of_mask = None
    if ctx.needs_input_grad[3]:
        if dropout:
            raise NotImplementedError("under dropout, attn_mask gets no gradient")
        of_mask = _mask_gradient(grad, saved[2:6], causal, scale, softcap)
    return *backward(grad, *saved, *ctx.settings), of_mask, *[None] * 6


forward.register_autograd(_differentiate, setup_context=_save)


def _refuse_second_derivative(*_: object) -> NoReturn:
    raise NotImplementedError(
        "the kernels of sdpa_bench have first derivatives only; for more, call PyTorch's "
        "attention under torch.nn.attention.sdpa_kernel(SDPBackend.MATH)"
    )


backward.register_autograd(_refuse_second_derivative)
