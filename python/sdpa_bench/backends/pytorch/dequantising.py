"""For a function without a quantised form: the call dequantises its operands, and then attends."""

from collections.abc import Collection, Mapping

import torch
from torch import Tensor

from sdpa_bench.backends.pytorch.operands import DTYPES
from sdpa_bench.backends.pytorch.plan import Call
from sdpa_bench.bridge.abi import Role
from sdpa_bench.bridge.backend import Host
from sdpa_bench.bridge.problem import QKV, Problem


def _unpacked(pairs: Tensor) -> Tensor:
    """int4, whose even index is the low half of a byte. Shifting back extends the sign."""
    signed = pairs.view(torch.int8)
    return torch.stack(((signed << 4) >> 4, signed >> 4), dim=-1).flatten(-2)


def _times(codes: Tensor, scale: Tensor, dtype: torch.dtype) -> Tensor:
    """Each way multiplies in fp32 and rounds once. They differ in their passes over memory."""
    if torch.compiler.is_compiling():
        return (codes.float() * scale).to(dtype)
    if codes.is_cpu:  # where an operator on mixed types would make copies of its own
        return codes.float().mul_(scale).to(dtype)
    if codes.is_floating_point():  # PyTorch promotes no fp8, whose codes are exact in any `dtype`
        return codes.to(dtype).mul_(scale)
    return torch.mul(codes, scale, out=torch.empty_like(codes, dtype=dtype))


def dequantise(codes: Tensor, scale: Tensor, dtype: torch.dtype) -> Tensor:
    if codes.dtype == DTYPES["int4"]:
        codes = _unpacked(codes)
    if scale.size(-1) == 1:
        return _times(codes, scale, dtype)
    return _times(codes.unflatten(-1, (scale.size(-1), -1)), scale[..., None], dtype).flatten(-2)


def stand_in(tensor: Tensor, problem: Problem) -> Tensor:
    """What Q, K or V will be once it is dequantised, but without its values."""
    dtype = DTYPES[problem.dtype]
    if tensor.dtype == dtype:
        return tensor
    dim = tensor.size(-1) * (2 if tensor.dtype == DTYPES["int4"] else 1)
    return tensor.new_empty(*tensor.shape[:-1], dim, dtype=dtype)


def dequantising(call: Call, scales: Mapping[Role, Tensor], problem: Problem) -> Call:
    """`call` has codes for the operands in `scales`, and its function cannot take them."""
    if not scales:
        return call
    attend, dtype, count = call.func, DTYPES[problem.dtype], len(call.args)
    places = [QKV.index(role) for role in scales]

    def dequantise_and_attend(*tensors: Tensor, **keywords: object) -> object:
        arguments = list(tensors[:count])
        for i, place in enumerate(places):
            arguments[place] = dequantise(arguments[place], tensors[count + i], dtype)
        return attend(*arguments, **keywords)

    return Call(dequantise_and_attend, *call.args, *scales.values(), **call.keywords)


def note_dequantised(host: Host, problem: Problem, roles: Collection[Role]) -> None:
    if roles:
        *others, last = (role.name for role in roles)
        names = f"{', '.join(others)} and {last}" if others else last
        host.note("dequantised", f"{names} to {problem.dtype}, inside the timed call")
