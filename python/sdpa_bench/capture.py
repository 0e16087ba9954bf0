"""Records the scaled_dot_product_attention calls of a PyTorch program as a config.

with sdpa_bench.capture("model.yaml"):
    model(batch)

This file needs only PyTorch, so that it can be copied into another project.
"""

import importlib
import json
import math
import os
import shutil
import statistics
import tempfile
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from ctypes import c_char
from dataclasses import dataclass, field
from itertools import accumulate
from pathlib import Path
from typing import Any, NamedTuple
from unittest.mock import patch

import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.attention.bias import CausalBias, CausalVariant
from torch.overrides import TorchFunctionMode

Axes = dict[str, Any]

_SDPA = torch._C._nn.scaled_dot_product_attention
_DTYPES = {torch.float32: "fp32", torch.float16: "fp16", torch.bfloat16: "bf16"}
_STORED = {torch.float32: "F32", torch.float16: "F16", torch.bfloat16: "BF16", torch.bool: "BOOL"}
_LENGTHS = ("seq_q", "seq_kv", "lengths")
_MOST_DECODE_ROWS = 16
# Of the lengths that stand for one kind of call.
_FEWEST_LENGTHS, _MOST_LENGTHS, _MOST_WORK_ERROR = 3, 8, 0.05
# By name: the functions that read a layer's weights, and those that may copy a KV cache.
_PRODUCTS = {"linear", "matmul", "__matmul__", "addmm", "bmm", "conv1d", "conv2d", "_grouped_mm"}
_COPIES = {"cat", "concat", "reshape", "contiguous", "repeat_interleave", "clone", "to"}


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
class _Shape:
    """The calls of one kind that have the same lengths."""

    lengths: Axes
    work: float  # in proportion to their time
    file: Path | None  # with the first one's tensors, or its mask
    calls: Counter[str] = field(default_factory=Counter)  # by pass


class _Case(NamedTuple):
    shape: _Shape  # that stands for the others
    calls: int
    shapes: int
    work_error: float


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


def _visible(mask: Tensor) -> Tensor:
    return mask if mask.dtype == torch.bool else mask > torch.finfo(mask.dtype).min


def _structure(mask: Tensor) -> Tensor:
    """What it hides and where it adds, but not the model's own values."""
    if mask.dtype == torch.bool:
        return mask
    noise = torch.randn(mask.shape, generator=torch.Generator().manual_seed(0), device="cpu")
    return mask.where(~_visible(mask) | (mask == 0), noise.to(mask))


def _save(tensors: dict[str, Tensor], path: Path) -> None:
    """In the safetensors format."""
    copies = {name: tensor.cpu().contiguous() for name, tensor in tensors.items()}
    ends = accumulate(tensor.nbytes for tensor in copies.values())
    header = {
        name: {"dtype": _STORED[t.dtype], "shape": t.shape, "data_offsets": [end - t.nbytes, end]}
        for (name, t), end in zip(copies.items(), ends, strict=True)
    }
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    with path.open("wb") as file:
        file.write(len(text).to_bytes(8, "little") + text)
        for tensor in copies.values():
            file.write((c_char * tensor.nbytes).from_address(tensor.data_ptr()))


def _memory_of(tensor: Tensor) -> int:
    is_plain = type(tensor) is Tensor and tensor.layout == torch.strided and not tensor.is_nested
    return tensor.untyped_storage().data_ptr() if is_plain and torch._C._has_storage(tensor) else 0


class _Surroundings:
    """What the program does between two calls, which decides what the caches hold."""

    def __init__(self) -> None:
        self._read, self._copied = 0, set[int]()
        self._traffic: list[int] = []
        self._kv_cache: Counter[str] = Counter()
        self._devices: Counter[str] = Counter()

    def note(self, name: str, arguments: tuple[Any, ...], result: object) -> None:
        if name in _PRODUCTS:
            operands = (
                each for each in arguments if isinstance(each, Tensor) and not each.is_nested
            )
            self._read += sum(each.numel() * each.element_size() for each in operands)
        elif name in _COPIES and isinstance(result, Tensor):
            source = arguments[0] if arguments else None
            if not isinstance(source, Tensor) or _memory_of(source) != _memory_of(result):
                self._copied.add(_memory_of(result))

    def note_call(self, key: Tensor, is_decoding: bool) -> None:
        self._traffic.append(self._read)
        self._devices[key.device.type] += 1
        if is_decoding:
            self._kv_cache["copied" if _memory_of(key) in self._copied else "in_place"] += 1
        self._read, self._copied = 0, set()

    def settings(self) -> Axes:
        measure: Axes = {"caller": "pytorch", "cache": "model"}
        device = self._devices.most_common(1)[0][0]
        if device != "cpu":
            return {"measure": measure}
        measure["traffic"] = statistics.median_low(self._traffic)
        if self._kv_cache:
            measure["kv_cache"] = self._kv_cache.most_common(1)[0][0]
        return {"device": device, "measure": measure | {"threads": torch.get_num_threads()}}


class _Recorder(TorchFunctionMode):
    def __init__(self, folder: Path, with_tensors: bool) -> None:
        super().__init__()
        self._folder = folder
        self._with_tensors = with_tensors
        self.surroundings = _Surroundings()
        # By phase, all axes but the lengths, and the form of the mask.
        self.kinds: dict[tuple[str, str, object], dict[object, _Shape]] = {}

    def __torch_function__(
        self, func: Callable[..., Any], types: object, args: Any = (), kwargs: Any = None
    ) -> Any:
        if func is _SDPA:
            return self._attend(*args, **kwargs or {})
        if func is functional.multi_head_attention_forward:
            # A mode does not see the calls made inside a function that it has let through.
            with patch.object(functional, "scaled_dot_product_attention", self._attend):
                return func(*args, **kwargs or {})
        result = func(*args, **kwargs or {})
        self.surroundings.note(getattr(func, "__name__", ""), args, result)
        return result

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
            self._count(self._shape_of(call, out), out)
        return out

    def _shape_of(self, call: _Call, out: Tensor) -> _Shape:
        tensors = {"q": call.query, "v": call.value} if out.is_nested else _tensors(call, out)
        axes = _geometry(tensors["q"], tensors["v"], out.dtype) | _settings(call)
        lengths = {name: axes.pop(name) for name in _LENGTHS if name in axes}
        text = lengths.get("lengths") or "{seq_q}x{seq_kv}".format(**lengths)
        pairs = [tuple(map(int, pair.split("x"))) for pair in text.split(",")]
        is_decoding = all(rows <= _MOST_DECODE_ROWS and rows < keys for rows, keys in pairs)
        self.surroundings.note_call(call.key, is_decoding)

        mask, form, density = tensors.get("mask"), None, 1.0
        if mask is not None:
            form = (mask.dtype, mask.shape[:2])
            density = round(_visible(mask).count_nonzero().item() / mask.numel(), 1)
        kind = ("decode" if is_decoding else "prefill", json.dumps(axes), form)
        shapes = self.kinds.setdefault(kind, {})
        if (text, density) not in shapes:
            # One kernel skips what is hidden, and another does not.
            work = sum(rows * keys for rows, keys in pairs) * (1 + density)
            file = None if out.is_nested else self._keep(tensors, out.dtype)
            shapes[text, density] = _Shape(lengths, work, file)
        return shapes[text, density]

    def _keep(self, tensors: dict[str, Tensor], dtype: torch.dtype) -> Path | None:
        # Under autocast, the tensors have yet to take the output's dtype.
        is_cast = tensors["q"].dtype != dtype or torch.is_autocast_enabled(tensors["q"].device.type)
        kept = {name: tensors[name].to(dtype) for name in "qkv" if self._with_tensors}
        if (mask := tensors.get("mask")) is not None:
            mask = mask if self._with_tensors else _structure(mask)
            kept["mask"] = mask.to(dtype) if is_cast and mask.is_floating_point() else mask
        if not kept:
            return None
        file = self._folder / str(sum(map(len, self.kinds.values())))
        _save(kept, file)
        return file

    @staticmethod
    def _count(shape: _Shape, out: Tensor) -> None:
        """A call is forward until a gradient reaches its output."""
        shape.calls["forward"] += 1

        def on_gradient(_: Tensor) -> None:
            shape.calls.update(forward=-1, train=1)
            hook.remove()

        if out.requires_grad:
            hook = out.register_hook(on_gradient)


def _stand_in(shapes: list[_Shape], pass_: str) -> _Case:
    calls = sum(shape.calls[pass_] for shape in shapes)
    work = sum(shape.calls[pass_] * shape.work for shape in shapes)
    nearest = min(shapes, key=lambda shape: abs(calls * shape.work - work))
    return _Case(nearest, calls, len(shapes), abs(calls * nearest.work - work))


def _few_cases(shapes: list[_Shape], pass_: str) -> list[_Case]:
    """Cuts the shapes into runs of like work, until those that stand for them add up to as much."""
    shapes = sorted(shapes, key=lambda shape: shape.work)
    work = sum(shape.calls[pass_] * shape.work for shape in shapes)
    runs = [shapes]
    while True:
        cases = [_stand_in(run, pass_) for run in runs]
        is_close = sum(case.work_error for case in cases) <= _MOST_WORK_ERROR * work
        is_enough = len(runs) >= (_FEWEST_LENGTHS if is_close else _MOST_LENGTHS)
        if is_enough or len(runs) == len(shapes):
            return cases
        divisible = [place for place, run in enumerate(runs) if len(run) > 1]
        widest = max(divisible, key=lambda i: cases[i].calls * (runs[i][-1].work - runs[i][0].work))
        run = runs[widest]
        middle = (run[0].work + run[-1].work) / 2
        cut = max(1, sum(shape.work < middle for shape in run))
        runs[widest : widest + 1] = [run[:cut], run[cut:]]


def _write(path: Path, recorder: _Recorder) -> None:
    def line(key: str, value: object) -> str:
        if isinstance(value, dict):
            return f"{key}: {flow(value)}"
        return f"{key}: {json.dumps(value, ensure_ascii=False)}"

    def flow(entries: Axes) -> str:
        return "{" + ", ".join(line(*entry) for entry in entries.items()) + "}"

    files: dict[Path, str] = {}

    def entry_of(case: _Case) -> Axes:
        entry = case.shape.lengths | {"calls": case.calls, "shapes": case.shapes}
        if (file := case.shape.file) and file not in files:
            files[file] = path.with_suffix(f".{len(files)}.safetensors").name
            shutil.move(file, path.with_name(files[file]))
        return entry | ({"inputs": files[file]} if file else {})

    head = {"name": path.stem, **recorder.surroundings.settings()}
    lines = [*(line(*entry) for entry in head.items()), "sweeps:"]
    names: Counter[str] = Counter()
    for (phase, axes, _), shapes in recorder.kinds.items():
        for pass_, name in (("forward", phase), ("train", "train")):
            called = [shape for shape in shapes.values() if shape.calls[pass_] > 0]
            if not called:
                continue
            names[name] += 1
            lines.append(
                "  - " + line("name", f"{name}-{names[name]}" if names[name] > 1 else name)
            )
            lines += [
                "    " + line(*entry) for entry in (json.loads(axes) | {"pass": pass_}).items()
            ]
            lines.append("    cases:")
            lines += ["      - " + flow(entry_of(case)) for case in _few_cases(called, pass_)]
    path.write_text("\n".join(lines) + "\n", "utf-8")


def _uncompiled() -> AbstractContextManager[object]:
    if hasattr(torch.compiler, "set_stance"):
        return torch.compiler.set_stance("force_eager")
    return importlib.import_module("torch._dynamo.config").patch(disable=True)  # PyTorch 2.5


@contextmanager
def capture(path: str | os.PathLike[str], *, tensors: bool = False) -> Iterator[None]:
    """Writes a config to `path`, with a few lengths of each kind of call made on this thread.

    Their masks are saved beside it, and with `tensors` also their Q, K and V.
    Compiled code runs eagerly meanwhile. What was seen is written even if the block raises.
    """
    if torch.__version__ < (2, 5):
        raise RuntimeError(f"PyTorch {torch.__version__} is too old: capture needs 2.5 or later")
    config = Path(path).absolute()
    if config.is_dir():
        raise IsADirectoryError(f"{config} is a folder; name the YAML file to write")
    config.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".capture-", dir=config.parent) as folder:
        recorder = _Recorder(Path(folder), tensors)
        try:
            with _uncompiled(), recorder:
                yield
        finally:
            if recorder.kinds:
                _write(config, recorder)
    if not recorder.kinds:
        warnings.warn(
            f"no call of scaled_dot_product_attention was captured, so {config} was not written",
            stacklevel=3,
        )
