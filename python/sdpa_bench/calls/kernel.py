"""A plugin, loaded into this process and called on PyTorch's tensors by kernels/call."""

import ctypes
import math
import os
import struct
import threading
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from sdpa_bench import installation
from sdpa_bench.bridge import dlpack
from sdpa_bench.bridge.abi import Feature, Pass, Role, Status

_IRREGULAR = -1
_CLOSE_ON_EXEC = 1
_CPU = 1  # kDLCPU

# DLPack's code, and 256 times the bits.
DTYPES = {torch.float32: 2 + 256 * 32, torch.float16: 2 + 256 * 16, torch.bfloat16: 4 + 256 * 16}
_MASK_DTYPES = {**DTYPES, torch.bool: 6 + 256 * 8}

_LENT = struct.Struct("P4q6P")
_STABLE_ABI = (
    "PyLong_AsUnsignedLongLongMask", "PyFloat_AsDouble", "PyTuple_Size", "PyTuple_GetItem",
    "PyLong_FromLong", "PyErr_Occurred", "PyEval_SaveThread", "PyEval_RestoreThread",
)  # fmt: skip
_empty_like = torch.empty_like
_threads = torch.get_num_threads

_Option = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_char_p)
_Allocate = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_size_t)
_Deallocate = ctypes.CFUNCTYPE(None, ctypes.c_void_p)
_Wait = ctypes.CFUNCTYPE(None)


Options = Callable[[str], str | None]  # gives an option's value


class Settings(NamedTuple):
    """What a call has besides its tensors."""

    causal: int
    scale: float | None
    dropout: float = 0.0
    softcap: float = 0.0
    seed: int = 0


@cache
def _host() -> ctypes.CDLL:
    library = ctypes.CDLL(str(installation.prefix() / "lib/sdpa-bench/libsdpa_call.so"))
    library.sdpa_call_open.restype = ctypes.c_void_p
    library.sdpa_call_reason.restype = ctypes.c_char_p
    library.sdpa_call_definition.restype = ctypes.c_void_p
    return library


@cache
def _builtin() -> Callable[..., int]:
    """That of kernels/call/builtin.cpp."""
    lent = struct.pack("8P", *(_address(ctypes.pythonapi[name]) for name in _STABLE_ABI))
    make = ctypes.PYFUNCTYPE(ctypes.py_object, *[ctypes.c_void_p] * 3)
    return make(("PyCFunction_NewEx", ctypes.pythonapi))(
        _host().sdpa_call_definition(lent), None, None
    )


def _reason() -> str:
    return _host().sdpa_call_reason().decode(errors="replace") or "it gave no reason"


def _address(function: Any) -> int:
    return ctypes.cast(function, ctypes.c_void_p).value or 0


def _openmp() -> list[int]:
    """Functions of whichever runtime PyTorch is linked against."""
    library = ctypes.CDLL(torch._C.__file__)
    return [
        _address(getattr(library, name, None)) for name in ("GOMP_parallel", "omp_get_thread_num")
    ]


_opened: set[Path] = set()


def _open(path: Path) -> ctypes.CDLL:
    """A plugin keeps its options in globals, so a second use of a file gets a copy of it."""
    if path not in _opened:
        library = ctypes.CDLL(str(path))
        _opened.add(path)
        return library
    # It stays open, or the next copy would get the same name. conda's Python has no memfd_create.
    copy = ctypes.CDLL(None).memfd_create(b"plugin", _CLOSE_ON_EXEC)
    with open(copy, "wb", closefd=False) as file:
        file.write(path.read_bytes())
    return ctypes.CDLL(f"/proc/self/fd/{copy}")


def _gpu_callbacks(device: torch.device, is_ours: bool) -> list[Any]:
    def allocate(size: int) -> int | None:
        try:
            return torch.cuda.caching_allocator_alloc(size, device)
        except torch.OutOfMemoryError:
            return None

    # Ours free only what PyTorch has lent, which may still have work queued on it.
    wait = None if is_ours else _Wait(lambda: torch.cuda.current_stream(device).synchronize())
    return [_Allocate(allocate), _Deallocate(torch.cuda.caching_allocator_delete), wait]


class Kernel:
    """Raises NotImplementedError where the plugin is unavailable, or refuses a call."""

    def __init__(self, name: str, path: Path, device: torch.device, options: Options) -> None:
        self.name = name
        self.device = device
        is_ours = path.match("lib/sdpa-bench/backends/*/*.so")
        self.on_cpu = device.type == "cpu"
        # In bytes. The ABI promises 256, which ours do without.
        self.alignment = (1 if self.on_cpu else 16) if is_ours else 256
        values: dict[bytes, Any] = {}

        def option(key: bytes) -> int | None:
            if key not in values:
                value = options(os.fsdecode(key))
                values[key] = value is not None and ctypes.create_string_buffer(os.fsencode(value))
            return None if values[key] is False else ctypes.addressof(values[key])

        self._callbacks = [_Option(option), None, None, None]
        if not self.on_cpu:
            self._callbacks[1:] = _gpu_callbacks(device, is_ours)
        asks, *for_gpu = map(_address, self._callbacks)
        kind = (_CPU, 0) if self.on_cpu else (dlpack.CUDA, device.index)
        features, description = ctypes.c_uint64(), ctypes.c_char_p()
        with self._on_device():
            entry = _address(_open(path).sdpa_backend)
            lent = _LENT.pack(entry, *kind, _threads(), self.alignment, asks, *_openmp(), *for_gpu)
            self._plugin = _host().sdpa_call_open(lent, *map(ctypes.byref, (features, description)))
        if not self._plugin:
            raise NotImplementedError(f"{name} is unavailable: {_reason()}")
        self.features = features.value
        self.has_state = bool(features.value & Feature.STATE)
        self.description = (description.value or b"").decode(errors="replace")
        self._call = _builtin()

    def _on_device(self) -> Any:
        return nullcontext() if self.on_cpu else torch.cuda.device(self.device)

    def _failure(self, status: int) -> Exception:
        kinds = {
            Status.UNSUPPORTED: NotImplementedError,
            Status.OUT_OF_MEMORY: torch.OutOfMemoryError,
        }
        return kinds.get(status, RuntimeError)(f"{self.name}: {_reason()}")  # type: ignore[call-overload]

    def try_on_cpu(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        mask: Tensor | None,
        causal: int,
        scale: float | None,
        enable_gqa: bool,
    ) -> Tensor | None:
        """A forward pass on the tensors as they are, or None if they need more than that.

        A step of decoding pays for every line here.
        """
        dtype = query.dtype
        if (
            key.dtype is not dtype
            or value.dtype is not dtype
            or not (query.is_cpu and key.is_cpu and value.is_cpu)
            or query.is_neg()
            or key.is_neg()
            or value.is_neg()
        ):
            return None
        try:
            code, shape, of_value = DTYPES[dtype], query.shape, value.shape
            if shape[3] == of_value[3]:
                out, of_out = _empty_like(query), shape
            else:
                of_out = (*shape[:3], of_value[3])
                out = query.new_empty(of_out)
            call = (
                self._plugin, 0, causal, enable_gqa, _threads(), 0, 0,
                math.nan if scale is None else scale, 0.0, 0.0,
                (0, code, query.data_ptr(), shape, query.stride()),
                (1, code, key.data_ptr(), key.shape, key.stride()),
                (2, code, value.data_ptr(), of_value, value.stride()),
                (4, code, out.data_ptr(), of_out, out.stride()),
            )  # fmt: skip
            if mask is None:
                status = self._call(*call)
            elif _is_plain_mask(mask, dtype):
                status = self._call(*call, _operand(Role.MASK, mask))
            else:
                return None
        except (LookupError, RuntimeError):  # another dtype, fewer axes than four, or no strides
            return None
        if status == 0:
            return out
        if status == _IRREGULAR:
            return None
        raise self._failure(status)

    def run(self, pass_: Pass, tensors: Mapping[int, Tensor], settings: Settings) -> None:
        """`tensors` are by role, with Q, K, V and OUT first. Each has passed through `fitted`."""
        causal, scale, dropout, softcap, seed = settings
        stream = 0
        if not self.on_cpu:
            stream = torch.cuda.current_stream(self.device).cuda_stream
            rows = (*tensors[Role.Q].shape[:3], 1)
            tensors = {
                **tensors,
                Role.LSE: torch.empty(rows, dtype=torch.float32, device=self.device),
            }
        with self._on_device():
            status = self._call(
                self._plugin, pass_, causal, True, _threads(), stream, seed,
                math.nan if scale is None else scale, dropout, softcap,
                *(_operand(*item) for item in tensors.items()),
            )  # fmt: skip
        if status == _IRREGULAR:
            shapes = ", ".join(str(list(tensor.shape)) for tensor in tensors.values())
            raise RuntimeError(f"{self.name}: these tensors are no call of attention: {shapes}")
        if status != 0:
            raise self._failure(status)

    def empty_like(self, like: Tensor) -> Tensor:
        """`like` is dense, and may be on the meta device."""
        spare = self.alignment if self.on_cpu and self.alignment > 64 else 0
        if not spare:
            return torch.empty_like(like, device=self.device)
        # A storage of its own, since an operator's output must not start at an offset.
        memory = torch.empty(like.nbytes + spare, dtype=torch.uint8, device=self.device)
        first = -memory.data_ptr() % spare
        storage = memory.untyped_storage()[first : first + like.nbytes]
        return memory.new_empty(0, dtype=like.dtype).set_(storage, 0, like.shape, like.stride())

    def fitted(self, tensor: Tensor, needs_rows: bool = True) -> Tensor:
        """The tensor, or a copy of it that keeps the ABI's promises."""
        has_rows = not needs_rows or tensor.stride(3) == 1 or tensor.size(3) == 1
        if has_rows and tensor.data_ptr() % self.alignment == 0 and not tensor.is_neg():
            return tensor
        like = torch.empty(tensor.shape, dtype=tensor.dtype, device="meta")
        return self.empty_like(like).copy_(tensor)


def _is_plain_mask(mask: Tensor, dtype: torch.dtype) -> bool:
    is_plain = type(mask) is Tensor and mask.is_cpu and not mask.is_neg()
    return is_plain and mask.dtype in (torch.bool, dtype, torch.float32)


def _operand(role: int, tensor: Tensor) -> tuple[object, ...]:
    return role, _MASK_DTYPES[tensor.dtype], tensor.data_ptr(), tensor.shape, tensor.stride()


# An operator names its kernel by a string: a built-in backend, or a key that `register` was given.
_makers: dict[str, Callable[[torch.device], Kernel]] = {}
_kernels: dict[tuple[str, torch.device, torch.dtype | None], Kernel] = {}
_loading = threading.RLock()
_BUILT_IN = {"cpu": ("flash", "math"), "cuda": ("flash", "efficient", "math", "cudnn")}


def register(key: str, name: str, path: Path | None, options: Options) -> None:
    """Without a path, `name` is a built-in backend."""

    def make(device: torch.device) -> Kernel:
        return Kernel(name, path or installation.plugin(device.type, name), device, options)

    _makers[key] = make


def _load(key: str, device: torch.device) -> Kernel:
    if device.type not in _BUILT_IN or (device.type == "cuda" and torch.version.hip):
        raise NotImplementedError(f"our kernels run on CPUs and NVIDIA's GPUs, not on {device}")
    if key in _makers:
        return _makers[key](device)
    names = _BUILT_IN[device.type]
    if key in names:
        return Kernel(key, installation.plugin(device.type, key), device, lambda _: None)
    raise ValueError(f"backend is '{key}'; on {device.type} choose auto, {', '.join(names)}")


def _choose(device: torch.device, dtype: torch.dtype | None) -> Kernel:
    reasons = []
    for name in _BUILT_IN.get(device.type, ["flash"]):
        if (name, device.type, dtype) == ("flash", "cuda", torch.float32):
            continue  # Hopper's kernels take 16 bits only
        try:
            return kernel_for(name, device)
        except (NotImplementedError, OSError) as error:
            reasons.append(str(error))
    raise NotImplementedError("; ".join(reasons))


def kernel_for(key: str, device: torch.device, dtype: torch.dtype | None = None) -> Kernel:
    """Only "auto" depends on `dtype`."""
    place = (key, device, dtype if key == "auto" else None)
    if place not in _kernels:
        with _loading:
            if place not in _kernels:
                _kernels[place] = _choose(device, dtype) if key == "auto" else _load(key, device)
    return _kernels[place]
