"""A user's function inside a model, called as the harness called it when it verified it."""

import math
import os
from collections.abc import Callable, Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from sdpa_bench.backends.pytorch.configured import ConfiguredFunction
from sdpa_bench.backends.pytorch.conventions import Keywords, Layout, Needs
from sdpa_bench.backends.pytorch.script import Guest
from sdpa_bench.bridge.abi import Causal, Role
from sdpa_bench.bridge.backend import read_flag
from sdpa_bench.bridge.exceptions import BadOption, Unsupported

_DTYPES = (torch.float32, torch.float16, torch.bfloat16)


def _as_in_a_case(mask: Tensor, query: Tensor, key: Tensor, adds_causality: bool) -> Tensor:
    """With four axes, a column for each key, and a type that PyTorch takes."""
    if type(mask) is not Tensor or mask.dim() > 4 or mask.dtype not in (torch.bool, *_DTYPES):
        raise NotImplementedError("it takes a plain mask of bool or of a floating type")
    if mask.dim() < 4 or mask.size(3) != key.size(2):
        mask = mask[(None,) * (4 - mask.dim())].expand(-1, -1, -1, key.size(2)).contiguous()
    if mask.dtype not in (torch.bool, torch.float32, query.dtype):
        mask = mask.float()
    if not adds_causality:
        return mask
    visible = mask.new_ones(query.size(2), key.size(2), dtype=torch.bool).tril()
    return mask & visible if mask.dtype == torch.bool else mask.where(visible, -torch.inf)


class _AsSdpa:
    def __init__(self, path: Path, name: str, options: Mapping[str, str]) -> None:
        self._guest = Guest(path)
        self._configured = ConfiguredFunction(name, self._guest.load(name), options)
        self._layout = self._configured.convention.layout
        self._function = self._configured.function
        self._uses_neighbours = self._guest.differs_inside
        if read_flag("compile", options.get("compile")):
            # Unlike a case, a model has a new length at every token.
            self._function = torch.compile(self._function)
            self._uses_neighbours = True
        self._is_exported = read_flag("export", options.get("export"))
        device = options.get("device") or ("cuda" if "rocm_fa_library" in options else "")
        self._device_type = device.partition(":")[0]
        self._keywords = lru_cache(maxsize=256)(self._find_keywords)

    def _find_keywords(
        self,
        has_mask: bool,
        dropout: float,
        is_causal: bool,
        scale: float | None,
        head_dim: int,
        is_square: bool,
        is_grouped: bool,
    ) -> Keywords:
        if self._is_exported:
            raise NotImplementedError("an exported function is made for one shape")
        usual = head_dim**-0.5
        needs = Needs(
            scale=usual if scale is None else scale,
            has_default_scale=scale is None or math.isclose(scale, usual, rel_tol=1e-12),
            causal=Causal.TOP_LEFT if is_causal else Causal.NONE,
            is_square=is_square,
            is_grouped=is_grouped,
            dropout=dropout,
            tensors=frozenset({Role.MASK} if has_mask else ()),
        )
        try:
            return self._configured.keywords(needs)
        except Unsupported as refusal:
            raise NotImplementedError(str(refusal)) from None

    def _call(self, query: Tensor, key: Tensor, value: Tensor, keywords: dict[str, Any]) -> Tensor:
        if self._uses_neighbours:
            with self._guest:
                result = self._function(query, key, value, **keywords)
        else:
            try:
                result = self._function(query, key, value, **keywords)
            except ModuleNotFoundError as error:  # it may import a neighbour only when called
                if (error.name or "").partition(".")[0] not in self._guest.neighbours:
                    raise
                self._uses_neighbours = True
                return self._call(query, key, value, keywords)
        return result[0] if isinstance(result, tuple) else result

    def _call_packed(
        self, query: Tensor, key: Tensor, value: Tensor, keywords: dict[str, Any]
    ) -> Tensor:
        batch, seq_q, seq_kv = query.size(0), query.size(2), key.size(2)
        rows, keys = (
            torch.arange(0, batch * seq + 1, seq, dtype=torch.int32, device=query.device)
            for seq in (seq_q, seq_kv)
        )
        q, k, v = (x.transpose(1, 2).contiguous().flatten(0, 1) for x in (query, key, value))
        offsets = self._configured.convention.offsets(rows, keys, seq_q, seq_kv)
        return self._call(q, k, v, keywords | offsets).unflatten(0, (batch, seq_q)).transpose(1, 2)

    def __call__(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        attn_mask: Tensor | None = None,
        dropout_p: float = 0.0,
        is_causal: bool = False,
        scale: float | None = None,
        enable_gqa: bool = False,
    ) -> Tensor:
        q, k, v = query.shape, key.shape, value.shape
        if not len(q) == len(k) == len(v) == 4 or 0 in q or 0 in v:
            raise NotImplementedError("it takes tensors with four axes, none of them empty")
        is_grouped = q[1] != k[1]
        fits = q[0] == k[0] == v[0] and k[1] == v[1] and k[2] == v[2] and q[3] == k[3]
        if not fits or (is_grouped and (not enable_gqa or q[1] % k[1])):
            raise NotImplementedError("it takes no tensors that broadcast")
        if query.dtype not in _DTYPES or not query.dtype == key.dtype == value.dtype:
            raise NotImplementedError("it takes fp32, fp16 or bf16, the same in Q, K and V")
        if self._device_type and query.device.type != self._device_type:
            raise NotImplementedError(f"it runs on the device {self._device_type}")
        has_mask = attn_mask is not None
        keywords, merges = self._keywords(
            has_mask, dropout_p, is_causal, scale, q[3], q[2] == k[2], is_grouped
        )
        needs_gradients = torch.is_grad_enabled() and (
            query.requires_grad or key.requires_grad or value.requires_grad
        )
        if attn_mask is not None:
            if attn_mask.requires_grad and torch.is_grad_enabled():
                raise NotImplementedError("no gradient of a mask is ever verified")
            keywords = keywords | {"attn_mask": _as_in_a_case(attn_mask, query, key, merges)}
        match self._layout:
            case Layout.BHSD:
                out = self._call(query, key, value, keywords)
            case Layout.BSHD:
                qkv = query.transpose(1, 2), key.transpose(1, 2), value.transpose(1, 2)
                out = self._call(*qkv, keywords).transpose(1, 2)
            case Layout.PACKED:
                out = self._call_packed(query, key, value, keywords)
        if needs_gradients and not out.requires_grad:
            raise NotImplementedError("its output is not differentiable by autograd")
        return out


def _expanded(text: str) -> str:
    """Stored results have `~` for the home folder."""
    return os.path.expanduser(text) if text.startswith("~/") else text


def load_as_sdpa(use: str, options: Mapping[str, str]) -> Callable[..., Tensor]:
    """A backend "/path/file.py:name" with the signature of scaled_dot_product_attention.

    The function raises NotImplementedError for a call that it cannot take. Loading raises what the
    file's import does, and ValueError for options that it does not have.
    """
    path, name = _expanded(use).rsplit(":", 1)
    try:
        return _AsSdpa(Path(path).absolute(), name, {k: _expanded(v) for k, v in options.items()})
    except BadOption as error:
        raise ValueError(f"{use}: {error}") from None
