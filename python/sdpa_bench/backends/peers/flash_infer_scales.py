"""Which quantised cases FlashInfer takes, and how its wrappers are told of their scales."""

from typing import Any

from torch import Tensor

from sdpa_bench.backends.catalog import LIBRARIES
from sdpa_bench.backends.pytorch.operands import DTYPES, Operands
from sdpa_bench.bridge.abi import KvScale, Role
from sdpa_bench.bridge.exceptions import Unsupported, WrongDevice
from sdpa_bench.bridge.problem import QKV, Problem

_LIBRARY = LIBRARIES["flashinfer-python"]
_NEWER = "0.7.8"  # the first that we know to have these forms


def _require_hopper(capability: int | None, what: str) -> None:
    if capability not in (None, 90):
        raise WrongDevice(f"{what} needs sm_90, and this GPU is sm_{capability}")


def _check_fp8(problem: Problem, needs_mask: bool, capability: int | None) -> None:
    if problem.softcap or needs_mask:  # it would leave the softcap out, and not say so
        raise Unsupported("its fp8 kernel has no softcap and no mask")
    if problem.head_dim != problem.head_dim_v or problem.head_dim not in (64, 128, 256):
        raise Unsupported("its fp8 kernel takes one head dim, of 64, 128 or 256")
    if problem.tensors[Role.Q_SCALE].shape[0] > 1:
        raise Unsupported("its fp8 scales are for the whole batch; kv_scale: tensor gives such")
    _require_hopper(capability, "its fp8 kernel")


def _check_latent(problem: Problem, capability: int | None) -> None:
    if (problem.dtype, problem.kv_dtype) != ("bf16", "fp8_e4m3") or problem.has_key_scales:
        raise Unsupported("its latent kernel takes fp8_e4m3 with one scale, beside Q in bf16")
    _LIBRARY.require(_NEWER, "a latent cache in fp8")
    _require_hopper(capability, "a latent cache in fp8")


def check(problem: Problem, needs_mask: bool, capability: int | None) -> None:
    if Role.SINKS in problem.tensors:
        raise Unsupported("its sink kernel takes no scales")
    if problem.kv_scale == KvScale.BLOCK32:
        raise Unsupported("it has no scale per block of 32 in fp8")
    if problem.is_fp8:
        _check_fp8(problem, needs_mask, capability)
    elif problem.is_latent:
        _check_latent(problem, capability)
    elif has_tables(problem):
        _LIBRARY.require(_NEWER, "a scale per head or token")


def has_tables(problem: Problem) -> bool:
    """Whether the cache's scales go as tensors with one for each key of each head."""
    return not problem.is_fp8 and problem.kv_scale in (KvScale.HEAD, KvScale.TOKEN)


def planned(problem: Problem) -> dict[str, Any]:
    """The keywords of `plan`."""
    if not problem.quantised:
        return {}
    types = {"kv_data_type": DTYPES[problem.kv_dtype], "o_data_type": DTYPES[problem.dtype]}
    return types | ({"use_token_head_sf": True} if has_tables(problem) else {})


def as_number(operands: Operands, role: Role) -> float:
    return operands.given_scale(role).item()


def by_head(operands: Operands) -> list[Tensor]:
    """What follows the caches in a `run` on Q in fp8. It is empty for any other."""
    problem = operands.problem
    heads = dict(zip(QKV, (problem.heads, problem.kv_heads, problem.kv_heads), strict=True))
    roles = QKV if problem.is_fp8 else ()
    return [operands.given_scale(r)[0, :, 0, 0].expand(heads[r]).contiguous() for r in roles]
