"""Records a PyTorch program's calls of scaled_dot_product_attention and flex_attention as a config.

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
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from ctypes import c_char
from dataclasses import dataclass, field
from functools import partial
from itertools import accumulate, product
from operator import ne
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
_FEW_PAIRS = 1 << 16  # of a mask, on which a guess is tried before it is tried on all
# Of a value that was computed in fp32, in another order than ours.
_ROUNDING = 1e-5
_PROBES, _SATURATING = (-1000.0, -7.0, -0.5, 0.9, 13.0, 400.0), 1e30  # scores for a score_mod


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
    # A call of flex_attention has its BlockMask and its score_mod's bias in attn_mask.
    is_flex: bool = False
    softcap: float = 0.0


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
        "softcap": call.softcap or None,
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


def _slopes(heads: int) -> list[float]:
    """The ALiBi paper's. Heads past a power of two take every other slope of twice as many."""
    base = 1 << heads.bit_length() - 1
    steps = [*range(2, 2 * base + 1, 2), *range(1, 2 * (heads - base), 2)]
    return [2 ** (-4 * step / base) for step in steps]


class Rules(NamedTuple):
    """The axes that a mask can stand for. A causal window of W keys is a window_left of W - 1."""

    causal: str = "none"
    window_left: int = -1
    window_right: int = -1
    attention_chunk: int = 0
    prefix: int = 0
    alibi: bool = False

    @staticmethod
    def of(case: Axes) -> "Rules":
        """From a case of results.json."""
        lefts = ((case.get("window") or 0) - 1, case.get("window_left"))
        right = case.get("window_right") if case["causal"] == "none" else None
        return Rules(
            case["causal"],
            min((left for left in lefts if left is not None and left >= 0), default=-1),
            -1 if right is None else right,
            case.get("attention_chunk") or 0,
            case.get("prefix") or 0,
            bool(case.get("alibi")),
        )

    @property
    def exceeds_causality(self) -> bool:
        return self != Rules(self.causal)

    def axes(self, is_square: bool) -> Axes:
        pairs = zip(self._fields, self, Rules(), strict=True)
        axes: Axes = {name: value for name, value, usual in pairs if value != usual}
        if "causal" in axes and is_square:
            axes["causal"] = "top_left"
        if "causal" in axes and "window_left" in axes:
            axes["window"] = axes.pop("window_left") + 1
        return axes

    def _diagonal(self, rows: Tensor, seq_q: int, seq_kv: int) -> Tensor:
        return rows if self.causal == "top_left" else rows + seq_kv - seq_q

    def _sees(self, diagonal: Tensor, keys: Tensor) -> Tensor:
        right, chunk = self.window_right if self.causal == "none" else 0, self.attention_chunk
        seen = keys <= diagonal + right if right >= 0 else keys >= 0
        if self.window_left >= 0:
            seen = seen & (keys >= diagonal - self.window_left)
        if chunk:
            seen = seen & (keys // chunk == diagonal // chunk)
        return seen | (keys < self.prefix) if self.prefix else seen

    def adds_alibi(self, mask: Tensor, shape: tuple[int, ...], step: int = 1) -> bool:
        """Whether an additive mask is ALiBi's bias, to its own rounding, where it hides nothing."""
        heads, seq_q, seq_kv = shape
        rows = torch.arange(0, seq_q, step, device=mask.device)[:, None]
        keys, diagonal = (
            torch.arange(seq_kv, device=mask.device),
            self._diagonal(rows, seq_q, seq_kv),
        )
        mask = mask.expand(-1, -1, seq_q, seq_kv)[:, :, ::step]
        hidden = ~_visible(mask)
        forms = [-(keys - diagonal).abs()]
        if (hidden | (keys <= diagonal)).all():  # these then differ by a constant in each row
            forms += [keys, keys - (seq_kv - 1), keys - rows]
        slopes = torch.tensor(_slopes(heads), dtype=torch.float32, device=mask.device)[
            :, None, None
        ]
        rounding = max(torch.finfo(mask.dtype).eps, _ROUNDING)
        return any(
            (hidden | torch.isclose(mask.float(), slopes * form, rounding, 0)).all()
            for form in forms
        )

    def are_said_by(self, mask: Tensor, shape: tuple[int, ...], step: int = 1) -> bool:
        """By each `step`th row of a mask with four axes. `shape` is heads, seq_q and seq_kv."""
        _, seq_q, seq_kv = shape
        rows = torch.arange(0, seq_q, step, device=mask.device)[:, None]
        keys = torch.arange(seq_kv, device=mask.device)
        seen = self._sees(self._diagonal(rows, seq_q, seq_kv), keys)
        some = mask.expand(-1, -1, seq_q, seq_kv)[:, :, ::step]
        if not (_visible(some) == seen).all():
            return False
        if mask.dtype == torch.bool:
            return not self.alibi
        # A whole row at the lowest finite value is a mean of V, and not a row without keys.
        if not (seen.any(-1) | some[..., 0].isneginf()).all():
            return False
        return self.adds_alibi(mask, shape, step) if self.alibi else not some.where(seen, 0).any()


def step_for(mask: Tensor, seq_q: int, seq_kv: int) -> int:
    """Between the rows of a sample that is quickly compared."""
    return 1 + mask.size(0) * mask.size(1) * seq_q * seq_kv // _FEW_PAIRS


def _guesses(visible: Tensor, has_chunks: bool) -> Iterator[Rules]:
    """For what the rows of one head see, from the first and last key of each beyond any prefix."""
    seq_q, seq_kv = visible.shape
    common = int(visible.all(0).cumprod(0).sum())
    for prefix, causal in product({0, common} - {seq_kv}, ("bottom_right", "none", "top_left")):
        beyond = visible[:, prefix:].view(torch.uint8)
        rows = beyond.any(1).nonzero()[:, 0]
        if not len(rows):
            continue
        first, last = prefix + beyond.argmax(1)[rows], seq_kv - 1 - beyond.flip(1).argmax(1)[rows]
        diagonal = rows if causal == "top_left" else rows + seq_kv - seq_q
        left, right = int((diagonal - first).max()), int((last - diagonal).max())
        starts = diagonal[(first == diagonal) & (first > prefix)].tolist()
        chunks = {0, math.gcd(*starts), math.gcd(*starts, int(first[0]))} if has_chunks else {0}
        rights = {-1, max(right, -1)} if causal == "none" else {-1}
        for sizes in product({-1, max(left, -1)}, rights, chunks):
            yield Rules(causal, *sizes, prefix)


def _recognise(
    mask: Tensor, shape: tuple[int, ...], known: Iterable[Rules], is_decoding: bool
) -> Rules | None:
    """The fewest rules that say a mask exactly.

    A step of decoding shows too little to tell a chunk, and with one row even a window, from
    padding. So only the rules that are `known` from earlier calls are tried for those.
    """
    _, seq_q, seq_kv = shape
    step = step_for(mask, seq_q, seq_kv)

    def candidates() -> Iterator[Rules]:
        yield from map(Rules, ("none", "bottom_right", "top_left"))
        yield from known
        visible = _visible(mask[0, 0]).expand(seq_q, seq_kv)
        if not (visible == visible[0]).all():
            usual = Rules()
            guesses = _guesses(visible, has_chunks=not is_decoding)
            yield from sorted(guesses, key=lambda rules: sum(map(ne, rules[1:], usual[1:])))

    for hiding, alibi in ((each, alibi) for each in candidates() for alibi in (False, True)):
        rules = hiding._replace(alibi=alibi)
        if rules.are_said_by(mask, shape, step) and (step == 1 or rules.are_said_by(mask, shape)):
            return rules
    return None


def _collapsed(mask: Tensor) -> Tensor:
    """With one entry along each axis that it does not vary with."""
    mask = _without_repeats(mask)
    for axis in range(3):
        if (mask == mask.narrow(axis, 0, 1)).all():
            mask = mask.narrow(axis, 0, 1)
    return mask


def _values(function: Callable[..., Tensor], query: Tensor, key: Tensor) -> Tensor:
    """Of a function of batch, head, row and key."""
    flex = importlib.import_module("torch.nn.attention.flex_attention")
    extents = (*query.shape[:3], key.size(2))
    values = flex.create_mask(lambda b, h, q, k: function(b, h, q, k), *extents, query.device)
    return _without_repeats(values)


def _in_blocks(blocks: tuple[Any, ...], by_function: Tensor, seq_q: int, seq_kv: int) -> Tensor:
    """What a kernel sees under a BlockMask's tuple: its full blocks, and its mask_mod in others."""
    lists = [each for each in blocks[:-3] if not isinstance(each, int)]
    rows, keys = (
        torch.arange(extent, device=by_function.device) // size
        for extent, size in zip((seq_q, seq_kv), blocks[-3:-1], strict=True)
    )

    def listed(counts: Tensor, columns: Tensor) -> Tensor:
        spare = max(int(keys[-1]), int(columns.max())) + 1
        is_used = torch.arange(columns.size(-1), device=columns.device) < counts[..., None]
        dense = columns.new_zeros(*counts.shape, spare + 1, dtype=torch.bool)
        dense.scatter_(-1, columns.long().where(is_used, spare), True)
        return dense[..., keys][..., rows, :]

    seen = by_function & listed(*lists[:2])
    return seen if lists[2] is None else seen | listed(*lists[2:4])


def _name_and_place(function: Callable[..., Any]) -> str:
    """Python shows a warning's text only once, so it has to tell one lambda from another."""
    while isinstance(function, partial):
        function = function.func
    name: str = getattr(function, "__qualname__", type(function).__name__)
    code = getattr(function, "__code__", getattr(type(function).__call__, "__code__", None))
    return f"{name} ({code.co_filename}, line {code.co_firstlineno})" if code else name


def _softcap_and_bias(
    score_mod: Callable[..., Tensor], query: Tensor, key: Tensor, visible: Tensor
) -> tuple[float, Tensor] | None:
    """None unless, wherever a key is seen, it is some softcap or none, followed by an addition."""

    def at(score: float) -> Tensor:
        given = torch.tensor(score, dtype=torch.float32, device=query.device)
        return _values(lambda *index: score_mod(given, *index), query, key).float()

    bias = at(0)
    is_hidden = ~_visible(bias)
    rise, size = torch.broadcast_tensors(at(_SATURATING) - bias, bias.abs())
    softcap = float(f"{rise.flatten()[size.nan_to_num(torch.inf).argmin()]:.6g}")
    softcap = softcap if 0 < softcap < _SATURATING / 2 else 0.0
    for score in _PROBES:
        got, capped = at(score), softcap * math.tanh(score / softcap) if softcap else score
        is_near = (got - bias - capped).abs() <= _ROUNDING * (abs(capped) + bias.abs())
        if not (torch.where(is_hidden, ~_visible(got), is_near) | ~visible).all():
            return None
    return softcap, bias


def _flex_mask(visible: Tensor, bias: Tensor) -> Tensor:
    visible = visible & _visible(bias)
    adds = bias.where(visible, 0).any()
    return _collapsed(bias.where(visible, -torch.inf) if adds else visible)


def _run_flex(operator: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
    """Only under Dynamo can it differentiate, since that finds the tensors inside its functions."""
    if not torch.is_grad_enabled():
        return operator(*arguments)
    limits = importlib.import_module("torch._dynamo.utils").disable_cache_limit()
    with _compiling(True), limits:
        traced = torch.compile(lambda *each: operator(*each), backend="eager", fullgraph=True)
        return traced(*arguments)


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
        self._calls_sdpa = False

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

    def note_call(self, call: _Call, is_decoding: bool) -> None:
        key = call.key
        self._calls_sdpa |= not call.is_flex
        self._traffic.append(self._read)
        self._devices[key.device.type] += 1
        if is_decoding:
            self._kv_cache["copied" if _memory_of(key) in self._copied else "in_place"] += 1
        self._read, self._copied = 0, set()

    def settings(self) -> Axes:
        measure: Axes = {"caller": "pytorch" if self._calls_sdpa else "harness", "cache": "model"}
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
        self._known: dict[Rules, None] = {}  # in the order in which they were met
        # By phase, all axes but the lengths, and the form of the mask.
        self.kinds: dict[tuple[str, str, object], dict[object, _Shape]] = {}

    def __torch_function__(
        self, func: Callable[..., Any], types: object, args: Any = (), kwargs: Any = None
    ) -> Any:
        if func is _SDPA:
            return self._attend(*args, **kwargs or {})
        if isinstance(func, torch._ops.HigherOrderOperator) and func.name() == "flex_attention":
            return self._attend_flex(func, args)
        if func is functional.multi_head_attention_forward:
            # A mode does not see the calls made inside a function that it has let through.
            with patch.object(functional, "scaled_dot_product_attention", self._attend):
                return func(*args, **kwargs or {})
        result = func(*args, **kwargs or {})
        self.surroundings.note(getattr(func, "__name__", ""), args, result)
        return result

    def _attend(self, *args: Any, **kwargs: Any) -> Tensor:
        out = _SDPA(*args, **kwargs)
        self._record(_Call(*args, **kwargs), out)
        return out

    def _attend_flex(self, operator: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
        """Compiled or not, and under whatever name, flex_attention ends in this operator."""
        query, key, value, score_mod, blocks, scale, options = arguments[:7]
        if query.is_meta or query.is_nested or not (query.numel() and key.numel()):
            warnings.warn(
                "a call of flex_attention without dense values is not captured", stacklevel=3
            )
            return _run_flex(operator, arguments[:7])
        with torch.no_grad():
            by_function = _values(blocks[-1], query, key)
            visible = _in_blocks(blocks, by_function, query.size(2), key.size(2))
            modification = _softcap_and_bias(score_mod, query, key, visible)
        if not (visible == by_function).all():  # uncompiled, it would look at no blocks
            whole = visible.expand(*query.shape[:3], key.size(2))
            blocks = (*blocks[:-1], lambda b, h, q, k: whole[b, h, q, k])
        result = _run_flex(operator, (query, key, value, score_mod, blocks, scale, options))
        if modification is None:
            name = _name_and_place(score_mod)
            warnings.warn(
                f"a call of flex_attention is not captured: its score_mod {name} does more than "
                "cap a score with tanh and add to it, which no case of sdpa-bench says",
                stacklevel=3,
            )
        else:
            softcap, bias = modification
            mask = _flex_mask(visible, bias)
            call = _Call(query, key, value, mask, scale=scale, is_flex=True, softcap=softcap)
            self._record(call, result[0])
        return result

    def _record(self, call: _Call, out: Tensor) -> None:
        if out.dtype not in _DTYPES or out.is_meta or call.dropout_p == 1:
            warnings.warn(
                f"a call in {out.dtype} on {out.device} with dropout {call.dropout_p} is no case "
                "of sdpa-bench, and is not captured",
                stacklevel=4,
            )
        elif out.numel() and call.key.numel():
            self._count(self._shape_of(call, out), out)

    def _name_mask(self, call: _Call, tensors: dict[str, Tensor], is_decoding: bool) -> Axes:
        """The axes that the mask stands for. What they say is taken out of `tensors`."""
        mask, shape = tensors["mask"], (*tensors["q"].shape[1:3], tensors["k"].size(2))
        rules = None if call.is_causal else _recognise(mask, shape, self._known, is_decoding)
        # A mask that says only causality stays, since it decides which kernel PyTorch takes.
        if rules and (call.is_flex or rules.exceeds_causality):
            self._known[rules._replace(alibi=False)] = None
            del tensors["mask"]
            return rules.axes(is_square=shape[1] == shape[2])
        if not call.is_flex or mask.dtype == torch.bool:
            return {}
        if Rules().adds_alibi(mask, shape):
            tensors["mask"] = _collapsed(_visible(mask))
            return {"alibi": True}
        narrow = mask.to(call.query.dtype)
        tensors["mask"] = narrow if narrow.float().equal(mask) else mask
        return {}

    def _shape_of(self, call: _Call, out: Tensor) -> _Shape:
        tensors = {"q": call.query, "v": call.value} if out.is_nested else _tensors(call, out)
        axes = _geometry(tensors["q"], tensors["v"], out.dtype) | _settings(call)
        lengths = {name: axes.pop(name) for name in _LENGTHS if name in axes}
        text = lengths.get("lengths") or "{seq_q}x{seq_kv}".format(**lengths)
        pairs = [tuple(map(int, pair.split("x"))) for pair in text.split(",")]
        is_decoding = all(rows <= _MOST_DECODE_ROWS and rows < keys for rows, keys in pairs)
        self.surroundings.note_call(call, is_decoding)

        form, density = None, 1.0
        if (mask := tensors.get("mask")) is not None:
            density = round(_visible(mask).count_nonzero().item() / mask.numel(), 1)
            axes |= self._name_mask(call, tensors, is_decoding)
        if (mask := tensors.get("mask")) is not None:
            form = (mask.dtype, mask.shape[:2])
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


def _compiling(is_on: bool) -> AbstractContextManager[object]:
    if hasattr(torch.compiler, "set_stance"):
        return torch.compiler.set_stance("default" if is_on else "force_eager")
    return importlib.import_module("torch._dynamo.config").patch(disable=not is_on)  # PyTorch 2.5


@contextmanager
def capture(path: str | os.PathLike[str], *, tensors: bool = False) -> Iterator[None]:
    """Writes a config to `path`, with a few lengths of each kind of call made on this thread.

    A mask that no axes say is saved beside it, and with `tensors` also their Q, K and V.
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
            with _compiling(False), recorder:
                yield
        finally:
            if recorder.kinds:
                _write(config, recorder)
    if not recorder.kinds:
        warnings.warn(
            f"no call of attention was captured, so {config} was not written",
            stacklevel=3,
        )
