"""torch.flex: flex_attention, compiled, with a block mask for all that is hidden."""

import torch
from torch import Tensor
from torch.nn.attention import flex_attention as flex

from sdpa_bench.backends.as_mask import MASKABLE, note_masked
from sdpa_bench.backends.catalog import TORCH
from sdpa_bench.backends.pytorch import compilers, flex_masks
from sdpa_bench.backends.pytorch.dequantising import dequantising, note_dequantised
from sdpa_bench.backends.pytorch.mask_mods import users_mask_mod
from sdpa_bench.backends.pytorch.operands import Operands
from sdpa_bench.backends.pytorch.plan import Call, TorchBackend
from sdpa_bench.backends.requirements import require_capability
from sdpa_bench.bridge.abi import Feature, Role
from sdpa_bench.bridge.backend import Factory, Host, Plan
from sdpa_bench.bridge.errors import refusals
from sdpa_bench.bridge.exceptions import Unsupported
from sdpa_bench.bridge.problem import QUANTISED, Problem

_HAS_AUX = TORCH.is_at_least("2.9")


def _with_sinks(q: Tensor, k: Tensor, v: Tensor, sinks: Tensor, **keywords: object) -> Tensor:
    if _HAS_AUX:
        out, aux = flex.flex_attention(q, k, v, return_aux=flex.AuxRequest(lse=True), **keywords)
        lse = aux.lse
    else:
        out, lse = flex.flex_attention(q, k, v, return_lse=True, **keywords)
    return (out * torch.sigmoid(lse - sinks[:, None])[..., None]).to(out.dtype)


class Flex(TorchBackend):
    description = "PyTorch's flex_attention, compiled"
    features = (
        Feature.CAUSAL
        | Feature.BOTTOM_RIGHT
        | Feature.GQA
        | Feature.MASK
        | MASKABLE
        | Feature.SOFTCAP
        | Feature.BACKWARD
        | Feature.SINKS
        | Feature.RAGGED
        | Feature.PAGED
        | QUANTISED
    )
    dtypes = ("fp32", "fp16", "bf16")

    def __init__(self, host: Host) -> None:
        super().__init__(host)
        host.flag("compile")  # it always is
        self._calls_mask_mod = False
        require_capability(self.capability, 80, "Triton, in which its kernels are written,")
        if self.device.type == "cpu":
            TORCH.require("2.6", "flex_attention on the CPU")

    def accept(self, problem: Problem) -> None:
        if self.device.type == "cpu" and problem.needs_gradients:
            raise Unsupported("flex_attention has no backward pass on the CPU")
        if self.device.type == "cpu" and Role.SINKS in problem.tensors:
            raise Unsupported("sinks need the log-sum-exp, which flex_attention lacks on the CPU")

    def bind(self, operands: Operands) -> Call:
        problem = operands.problem
        mask, sinks = operands.optional(Role.MASK), operands.optional(Role.SINKS)
        if problem.lengths:
            self.host.note("reads_padding", "up to the end of a block")
        is_bool = mask is not None and mask.dtype == torch.bool
        own = users_mask_mod(operands) if self._calls_mask_mod else None
        self._calls_mask_mod = own is not None
        native = {*problem.rules, *(["mask_mod"] if own else [])} - {"topk"}
        note_masked(self.host, problem, native)
        call = Call(
            flex.flex_attention if sinks is None else _with_sinks,
            *operands.dense(),
            *(() if sinks is None else (sinks,)),
            score_mod=flex_masks.score_mod(operands, None if is_bool else mask),
            block_mask=flex_masks.block_mask(operands, mask if is_bool else None, own),
            scale=problem.scale,
            enable_gqa=problem.heads != problem.kv_heads,
        )
        note_dequantised(self.host, problem, problem.quantised)
        call = dequantising(call, operands.dense_scales(), problem)
        return compilers.compiled(call, fullgraph=True)

    def prepare(self, problem: Problem) -> Plan:
        from torch._dynamo.exc import TorchDynamoException  # takes a second

        self._calls_mask_mod = bool(problem.mask_mod) and not flex_masks.WHOLE_BLOCKS
        with refusals(*compilers.known_refusals()):
            try:
                return super().prepare(problem)
            except TorchDynamoException:
                if not self._calls_mask_mod:
                    raise
            # Not all that runs can be compiled into the kernel, so its values are looked up.
            self._calls_mask_mod = False
            return super().prepare(problem)


def load(use: str) -> Factory:
    return Flex
