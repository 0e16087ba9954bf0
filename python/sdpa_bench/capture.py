"""Records the scaled_dot_product_attention calls of a PyTorch program as a config.

from sdpa_bench.capture import capture

with capture("model.yaml", tensors=True):
    model(batch)
"""

import importlib
import json
import math
import os
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.attention.bias import CausalBias, CausalVariant
from torch.overrides import TorchFunctionMode

Axes = dict[str, object]

_SDPA = functional.scaled_dot_product_attention
_DTYPES = {torch.float32: "fp32", torch.float16: "fp16", torch.bfloat16: "bf16"}


@dataclass
class _Call:
    """The parameters of scaled_dot_product_attention."""

    query: Tensor
    key: Tensor
    value: Tensor
    attn_mask: Tensor | None = None
    dropout_p: float = 0.0
    is_causal: bool = False
    scale: float | None = None
    enable_gqa: bool = False


@dataclass
class _Case:
    axes: Axes  # as the config states them
    calls: Counter[str] = field(default_factory=Counter)  # by pass


def _four_axes(tensor: Tensor, batch_axes: tuple[int, ...]) -> Tensor:
    """As [batch, heads, seq, dim]. `batch_axes` are the output's axes before its heads."""
    inner = (1, 1, 1, *tensor.shape)[-3:]
    return tensor.expand(*batch_axes, *inner).reshape(math.prod(batch_axes), *inner)


def _without_repeats(mask: Tensor) -> Tensor:
    return mask[tuple(slice(1 if stride == 0 else None) for stride in mask.stride())]


def _tensors(call: _Call, out: Tensor) -> dict[str, Tensor]:
    """The call's tensors with four axes each, and as much broadcasting as the harness has."""
    batch_axes, heads = out.shape[:-3], (1, *out.shape)[-3]
    q, k, v = (_four_axes(t.detach(), batch_axes) for t in (call.query, call.key, call.value))
    kv_heads = math.lcm(k.shape[1], v.shape[1])
    k, v = (
        t if t.shape[1] == kv_heads else t.repeat_interleave(kv_heads // t.shape[1], 1)
        for t in (k, v)
    )
    tensors = {"q": q.expand(-1, heads, -1, -1), "k": k, "v": v}
    if call.attn_mask is not None and not isinstance(call.attn_mask, CausalBias):
        tensors["mask"] = _without_repeats(_four_axes(call.attn_mask.detach(), batch_axes))
    return tensors


def _settings(call: _Call) -> Axes:
    """The axes that no tensor holds."""
    causal = "top_left" if call.is_causal else None
    if isinstance(call.attn_mask, CausalBias):
        is_lower_right = call.attn_mask.variant == CausalVariant.LOWER_RIGHT
        causal = "bottom_right" if is_lower_right else "top_left"
    # One row has no order in memory to tell.
    telling = call.key if not call.query.is_nested and call.query.shape[-2] == 1 else call.query
    is_seq_major = telling.is_nested or (
        telling.dim() > 2 and telling.shape[-3] > 1 and telling.stride(-3) < telling.stride(-2)
    )
    is_default = call.scale is None or math.isclose(call.scale, call.query.size(-1) ** -0.5)
    axes = {
        "causal": causal,
        "dropout": float(call.dropout_p) or None,
        "scale": None if is_default or call.scale is None else float(call.scale),
        "layout": "bshd" if is_seq_major else None,
    }
    return {name: value for name, value in axes.items() if value is not None}


def _geometry(q: Tensor, v: Tensor, dtype: torch.dtype) -> Axes:
    axes: Axes = {"dtype": _DTYPES[dtype], "heads": q.size(1), "kv_heads": v.size(1)}
    if q.is_nested:
        pairs = zip(q.unbind(), v.unbind(), strict=True)
        axes["lengths"] = ",".join(f"{rows.size(-2)}x{keys.size(-2)}" for rows, keys in pairs)
    else:
        axes |= {"batch": q.size(0), "seq_q": q.size(2), "seq_kv": v.size(2)}
    return axes | {"head_dim": q.size(3), "head_dim_v": v.size(3)}


def _mask_form(mask: Tensor, call: _Call) -> Axes:
    axes: Axes = {
        "mask": "bool" if mask.dtype == torch.bool else "additive",
        "mask_shape": "x".join(map(str, mask.shape)),
    }
    if mask.dtype == torch.float32 != call.query.dtype:
        axes["mask_dtype"] = "fp32"
    return axes


def _density(mask: Tensor) -> float:
    visible = mask if mask.dtype == torch.bool else mask > torch.finfo(mask.dtype).min
    return float(f"{visible.count_nonzero().item() / visible.numel():.4g}")


class _Recorder(TorchFunctionMode):
    def __init__(self, path: Path, save_file: Callable[..., None] | None) -> None:
        super().__init__()
        self._path = path
        self._save_file = save_file
        self.cases: dict[tuple[object, ...], _Case] = {}

    def __torch_function__(
        self, func: Callable[..., Any], types: object, args: Any = (), kwargs: Any = None
    ) -> Any:
        if func is _SDPA:
            return self._attend(*args, **kwargs or {})
        if func is functional.multi_head_attention_forward:
            # A mode does not see the calls made inside a function that it has let through.
            with patch.object(functional, "scaled_dot_product_attention", self._attend):
                return func(*args, **kwargs or {})
        return func(*args, **kwargs or {})

    def _attend(self, *args: Any, **kwargs: Any) -> Tensor:
        out = _SDPA(*args, **kwargs)
        call = _Call(*args, **kwargs)
        if out.dtype not in _DTYPES or out.is_meta or call.dropout_p == 1:
            warnings.warn(
                f"a call in {out.dtype} on {out.device} with dropout {call.dropout_p} is no case "
                "of sdpa-bench, and is not captured",
                stacklevel=3,
            )
        elif out.numel() and call.key.numel():
            self._count(self._case_of(call, out), out)
        return out

    def _case_of(self, call: _Call, out: Tensor) -> _Case:
        tensors = {"q": call.query, "v": call.value} if out.is_nested else _tensors(call, out)
        mask, settings = tensors.get("mask"), _settings(call)
        axes = _geometry(tensors["q"], tensors["v"], out.dtype) | settings
        if mask is not None:
            axes |= _mask_form(mask, call)
        key = tuple(axes.items())
        if key not in self.cases:
            if self._save_file and not out.is_nested:
                axes = {"inputs": self._save(self._save_file, tensors, out.dtype), **settings}
            elif mask is not None:
                axes["mask_density"] = _density(mask)
            self.cases[key] = _Case(axes)
        return self.cases[key]

    def _save(
        self, save_file: Callable[..., None], tensors: dict[str, Tensor], dtype: torch.dtype
    ) -> str:
        # Under autocast, Q, K and V have yet to take the output's dtype.
        copies = {
            name: tensor.to(
                "cpu", tensor.dtype if name == "mask" else dtype, copy=True
            ).contiguous()
            for name, tensor in tensors.items()
        }
        path = self._path.with_suffix(f".{len(self.cases)}.safetensors")
        save_file(copies, path)
        return path.name

    @staticmethod
    def _count(case: _Case, out: Tensor) -> None:
        """A call is forward until a gradient reaches its output."""
        case.calls["forward"] += 1

        def on_gradient(_: Tensor) -> None:
            case.calls.update(forward=-1, train=1)
            hook.remove()

        if out.requires_grad:
            hook = out.register_hook(on_gradient)


def _config(name: str, cases: list[_Case]) -> str:
    def line(key: str, value: object) -> str:
        return f"{key}: {json.dumps(value, ensure_ascii=False)}\n"

    text = line("name", name) + "sweeps:\n"
    for number, case in enumerate(cases):
        for pass_, calls in (+case.calls).items():
            sweep = {"name": f"{number}-{pass_}", "calls": calls, **case.axes, "pass": pass_}
            text += "  - " + "    ".join(line(*entry) for entry in sweep.items())
    return text


def _uncompiled() -> AbstractContextManager[object]:
    if hasattr(torch.compiler, "set_stance"):
        return torch.compiler.set_stance("force_eager")
    return importlib.import_module("torch._dynamo.config").patch(disable=True)  # PyTorch 2.5


@contextmanager
def capture(path: str | os.PathLike[str], *, tensors: bool = False) -> Iterator[None]:
    """Writes a config to `path`, with a sweep for each kind of call made on this thread.

    With `tensors`, the first call of each kind is saved beside it, and is that sweep's inputs.
    Compiled code runs eagerly meanwhile. What was seen is written even if the block raises.
    """
    if torch.__version__ < (2, 5):
        raise RuntimeError(f"PyTorch {torch.__version__} is too old: capture needs 2.5 or later")
    config = Path(path).absolute()
    config.parent.mkdir(parents=True, exist_ok=True)
    save_file = importlib.import_module("safetensors.torch").save_file if tensors else None
    recorder = _Recorder(config, save_file)
    try:
        with _uncompiled(), recorder:
            yield
    finally:
        if recorder.cases:
            config.write_text(_config(config.stem, list(recorder.cases.values())), "utf-8")
    if not recorder.cases:
        warnings.warn(
            f"no call of scaled_dot_product_attention was captured, so {config} was not written",
            stacklevel=3,
        )
