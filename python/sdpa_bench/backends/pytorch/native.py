"""Under `caller: pytorch`: a native backend or a plugin, called just as `use` will call it."""

import os
from functools import partial
from pathlib import Path
from typing import NamedTuple, NoReturn

from torch.nn.attention.bias import causal_lower_right
from torch.nn.functional import scaled_dot_product_attention

from sdpa_bench.backends.as_mask import MASKABLE, note_masked
from sdpa_bench.backends.pytorch.operands import Operands
from sdpa_bench.backends.pytorch.plan import Call, TorchBackend, check_mask_dtype
from sdpa_bench.bridge.abi import Causal, Feature, Role
from sdpa_bench.bridge.backend import Factory, Host, Plan
from sdpa_bench.bridge.exceptions import Unsupported
from sdpa_bench.bridge.problem import QUANTISED, Problem
from sdpa_bench.calls import kernel, router
from sdpa_bench.calls.interception import intercept

_KEY = "measured"
_IN_SIGNATURE = (
    Feature.CAUSAL
    | Feature.BOTTOM_RIGHT
    | Feature.GQA
    | Feature.MASK
    | Feature.DROPOUT
    | Feature.BACKWARD
)


class _Only(NamedTuple):
    server: router.Server

    def of(self, *_: object) -> list[router.Server]:
        return [self.server]

    def like_lengths(self, *_: object) -> range:
        return router.ANY_LENGTH


class Native(TorchBackend):
    dtypes = ("fp32", "fp16", "bf16")
    replans = True

    def __init__(self, use: str, host: Host) -> None:
        super().__init__(host)
        kernel.register(_KEY, use, Path(use) if os.sep in use else None, host.option)
        try:
            loaded = kernel.kernel_for(_KEY, self.device)
        except NotImplementedError as refusal:
            raise Unsupported(str(refusal)) from refusal
        self.description = loaded.description
        # `accept` refuses quantised cases, and says what to do.
        self.features = Feature(loaded.features & (_IN_SIGNATURE | QUANTISED))
        if self.features & Feature.MASK:  # a model says these with its mask
            self.features |= MASKABLE
        self._router = router.Router(
            _Only(router.native(use, _KEY)), router.Server("", self._refuse)
        )
        intercept(self._router.attend)  # for the life of the worker

    def _refuse(self, *_: object) -> NoReturn:
        """PyTorch must never compute in its place."""
        raise Unsupported(str(self._router.refusal or "it cannot be called so from PyTorch"))

    def accept(self, problem: Problem) -> None:
        check_mask_dtype(problem)
        if problem.topk:
            raise Unsupported("PyTorch's signature has no topk; pass --set caller=harness")
        if problem.quantised:
            raise Unsupported("PyTorch's signature has no scales; pass --set caller=harness")
        has_mask = Role.MASK in problem.tensors
        if problem.causal == Causal.BOTTOM_RIGHT and has_mask and not problem.rules:
            raise Unsupported("PyTorch's signature cannot say bottom_right beside a mask")

    def bind(self, operands: Operands) -> Call:
        problem = operands.problem
        mask = operands.optional(Role.MASK)
        note_masked(self.host, problem)
        if problem.rules:
            mask = operands.merged_mask()
        elif problem.causal == Causal.BOTTOM_RIGHT:
            mask = causal_lower_right(problem.seq_q, problem.seq_kv)
        return Call(
            scaled_dot_product_attention,
            *operands.as_given(),
            attn_mask=mask,
            dropout_p=problem.dropout,
            is_causal=problem.causal == Causal.TOP_LEFT and not problem.rules,
            scale=problem.scale,
            enable_gqa=problem.heads != problem.kv_heads,
        )

    def prepare(self, problem: Problem) -> Plan:
        plan = super().prepare(problem)
        self.note_first_call(0)  # every call is prepared, in its own time
        return plan


def load(use: str) -> Factory:
    return partial(Native, use)
