"""`attn_implementation="sdpa_bench"` for the models of transformers."""

import importlib
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from sdpa_bench.calls.functional import attention, through_operator

NAME = "sdpa_bench"


def _with_bias(bias: Tensor, mask: Tensor | None) -> Tensor:
    if mask is None:
        return bias
    return (
        bias.where(mask, torch.finfo(bias.dtype).min) if mask.dtype == torch.bool else bias + mask
    )


def attend(
    module: torch.nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    dropout: float = 0.0,
    scaling: float | None = None,
    is_causal: bool | None = None,
    position_bias: Tensor | None = None,
    softcap: float | None = None,
    **others: Any,
) -> tuple[Tensor, None]:
    """It gets the masks of "sdpa". Key heads are never repeated."""
    for name in ("s_aux", "head_mask", "cache"):
        if others.get(name) is not None:
            raise NotImplementedError(f'attn_implementation="{NAME}" does not take {name}')
    mask = attention_mask
    if is_causal is None:
        is_causal = getattr(module, "is_causal", True)
    # A mask holds the causality, and one row sees the whole cache.
    causal = bool(is_causal and mask is None and query.size(2) > 1)
    if mask is not None and mask.size(-1) > key.size(2):
        mask = mask[..., : key.size(2)]
    if position_bias is not None:
        mask = _with_bias(position_bias, mask)
    if softcap:
        out = through_operator(
            query, key, value, mask, dropout, causal, scaling, True, "auto", softcap
        )
    else:
        out = attention(query, key, value, mask, dropout, causal, scale=scaling, enable_gqa=True)
    return out.transpose(1, 2).contiguous(), None


def register(modeling: ModuleType) -> None:
    """Before 4.53 a registered function would get no mask, so there the name stays unknown."""
    if not hasattr(importlib.import_module("transformers"), "AttentionMaskInterface"):
        return
    masking = importlib.import_module("transformers.masking_utils")
    modeling.AttentionInterface.register(NAME, attend)
    masking.AttentionMaskInterface.register(NAME, masking.ALL_MASK_ATTENTION_FUNCTIONS["sdpa"])


def registering(spec: ModuleSpec) -> ModuleSpec:
    """That of transformers.modeling_utils, changed so that importing it registers our name."""
    loader: Any = spec.loader
    execute = loader.exec_module

    def execute_and_register(module: ModuleType) -> None:
        execute(module)
        if module.__name__ == spec.name:  # a loader may serve many modules
            register(module)

    loader.exec_module = execute_and_register
    return spec
