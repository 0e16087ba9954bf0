"""Passes tensors between the harness and a framework without copying them."""

import ctypes
from ctypes import POINTER, Structure, c_int32, c_int64, c_uint8, c_uint16, c_uint64, c_void_p
from dataclasses import dataclass, replace

from sdpa_bench.bridge.exceptions import Unsupported

CUDA = 2  # kDLCUDA
_CAPSULE_NAME = b"dltensor"  # capsules point at this string, so it must stay alive
# By DLPack's code, bits and lanes.
_DTYPE_NAMES = {
    (2, 32, 1): "fp32",
    (2, 16, 1): "fp16",
    (4, 16, 1): "bf16",
    (6, 8, 1): "bool",
    (0, 32, 1): "int32",
    (0, 8, 1): "int8",
    (0, 4, 2): "int4",
    (10, 8, 1): "fp8_e4m3",
    (12, 8, 1): "fp8_e5m2",
}
_BYTE = (1, 8, 1)


class DLDevice(Structure):
    _fields_ = [("device_type", c_int32), ("device_id", c_int32)]


class DLDataType(Structure):
    _fields_ = [("code", c_uint8), ("bits", c_uint8), ("lanes", c_uint16)]


class DLTensor(Structure):
    _fields_ = [
        ("data", c_void_p),
        ("device", DLDevice),
        ("ndim", c_int32),
        ("dtype", DLDataType),
        ("shape", POINTER(c_int64)),
        ("strides", POINTER(c_int64)),
        ("byte_offset", c_uint64),
    ]


class _Managed(Structure):
    """A DLManagedTensor, and then the arrays that it points at."""

    _fields_ = [
        ("tensor", DLTensor),
        ("manager_ctx", c_void_p),
        ("deleter", c_void_p),
        ("shape", c_int64 * 4),
        ("strides", c_int64 * 4),
    ]


_libc = ctypes.CDLL(None)
_calloc = ctypes.CFUNCTYPE(c_void_p, ctypes.c_size_t, ctypes.c_size_t)(("calloc", _libc))
_new_capsule = ctypes.PYFUNCTYPE(ctypes.py_object, c_void_p, ctypes.c_char_p, c_void_p)(
    ("PyCapsule_New", ctypes.pythonapi)
)
_capsule_pointer = ctypes.PYFUNCTYPE(c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def _compact_strides(shape: tuple[int, ...]) -> tuple[int, ...]:
    strides = [1] * len(shape)
    for axis in reversed(range(len(shape) - 1)):
        strides[axis] = strides[axis + 1] * shape[axis + 1]
    return tuple(strides)


@dataclass(frozen=True)
class View:
    """Memory that someone else owns. Any framework's `from_dlpack` takes it."""

    data: int
    device: tuple[int, int]
    type_code: tuple[int, int, int]
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    @staticmethod
    def of(tensor: DLTensor) -> "View":
        shape = tuple(tensor.shape[: tensor.ndim])
        strides = (
            tuple(tensor.strides[: tensor.ndim]) if tensor.strides else _compact_strides(shape)
        )
        return View(
            (tensor.data or 0) + tensor.byte_offset,
            (tensor.device.device_type, tensor.device.device_id),
            (tensor.dtype.code, tensor.dtype.bits, tensor.dtype.lanes),
            shape,
            strides,
        )

    @staticmethod
    def of_capsule(capsule: object) -> "View":
        """Valid while the capsule lives."""
        return View.of(DLTensor.from_address(_capsule_pointer(capsule, _CAPSULE_NAME)))

    @property
    def dtype(self) -> str:
        if self.type_code not in _DTYPE_NAMES:
            code, bits, lanes = self.type_code
            raise Unsupported(
                f"it does not know the DLPack type with code {code}, bits {bits} and lanes {lanes}"
            )
        return _DTYPE_NAMES[self.type_code]

    @property
    def is_compact(self) -> bool:
        axes = zip(self.shape, self.strides, _compact_strides(self.shape), strict=True)
        return all(extent == 1 or stride == compact for extent, stride, compact in axes)

    @property
    def element_bytes(self) -> int:
        return self.type_code[1] * self.type_code[2] // 8

    def as_bytes(self) -> "View":
        """Codes as uint8, which a framework takes by DLPack even where it lacks their type."""
        return replace(self, type_code=_BYTE)

    def seq_major(self) -> "View":
        """[batch, heads, seq, dim] as [batch, seq, heads, dim]."""
        shape, strides = ((a[0], a[2], a[1], a[3]) for a in (self.shape, self.strides))
        return replace(self, shape=shape, strides=strides)

    def describe(self) -> DLTensor:
        array = c_int64 * len(self.shape)
        return DLTensor(
            self.data,
            DLDevice(*self.device),
            len(self.shape),
            DLDataType(*self.type_code),
            array(*self.shape),
            array(*self.strides),
        )

    def __dlpack_device__(self) -> tuple[int, int]:
        return self.device

    def __dlpack__(self, **_: object) -> object:
        # The consumer may drop its tensor at any time and on any thread, so the description is
        # one block of C memory whose deleter is free().
        address = _calloc(1, ctypes.sizeof(_Managed))
        managed = _Managed.from_address(address)
        # Frameworks judge a layout by all of its strides, even those of axes of one element.
        strides = _compact_strides(self.shape) if self.is_compact else self.strides
        managed.shape[: len(self.shape)] = self.shape
        managed.strides[: len(strides)] = strides
        managed.tensor = self.describe()
        managed.tensor.shape = managed.shape
        managed.tensor.strides = managed.strides
        managed.deleter = ctypes.cast(_libc.free, c_void_p)
        return _new_capsule(address, _CAPSULE_NAME, None)
