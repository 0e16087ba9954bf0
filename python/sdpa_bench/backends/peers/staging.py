"""Compact arrays for a library without strides: the harness's own memory where it can be."""

import ctypes
from dataclasses import replace

import numpy as np

from sdpa_bench.backends.memory import ResidentWatch
from sdpa_bench.bridge.abi import Role
from sdpa_bench.bridge.backend import Plan
from sdpa_bench.bridge.dlpack import View
from sdpa_bench.bridge.problem import Problem

_ALIGNMENT = 64  # as the libraries' own allocators give


def bits_of(view: View) -> np.ndarray:
    """A view on the host as unsigned integers, since NumPy has no bf16."""
    size = view.element_bytes
    span = 1 + sum((n - 1) * stride for n, stride in zip(view.shape, view.strides, strict=True))
    memory = (ctypes.c_char * (span * size)).from_address(view.data)
    return np.ndarray(view.shape, f"u{size}", memory, strides=[s * size for s in view.strides])


def values_of(problem: Problem, role: Role) -> np.ndarray | None:
    """INDICES or ALIBI_SLOPES on the host, if the case has it."""
    view = problem.tensors.get(role)
    return view and bits_of(view).view({"int32": np.int32, "fp32": np.float32}[view.dtype])


def aligned_zeros(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    size = int(np.prod(shape)) * dtype.itemsize
    memory = np.full(size + _ALIGNMENT, 0, np.uint8)  # unlike `zeros`, it has its pages at once
    first = -memory.ctypes.data % _ALIGNMENT
    return memory[first : first + size].view(dtype).reshape(shape)


class Staging:
    """Keeps the copies that a plan needs, and brings them up to date outside the timed call."""

    def __init__(self) -> None:
        self._copies: list[tuple[np.ndarray, np.ndarray]] = []
        self.output_capsule: object | None = None  # for `Plan.output`

    @property
    def has_copies(self) -> bool:
        return bool(self._copies)

    def follow(self, copy: np.ndarray, source: np.ndarray) -> None:
        np.copyto(copy, source)
        self._copies.append((copy, source))

    def input(self, source: np.ndarray) -> np.ndarray:
        if source.flags.c_contiguous:
            return source
        copy = aligned_zeros(source.shape, source.dtype)
        self.follow(copy, source)
        return copy

    def output(self, out: View, is_seq_major: bool) -> np.ndarray:
        """Where the library is to write, as [batch, seq, heads, dim] if `is_seq_major`."""
        given = bits_of(out.seq_major() if is_seq_major else out)
        if given.flags.c_contiguous:
            return given
        own = aligned_zeros(given.shape, given.dtype)
        strides = tuple(stride // own.itemsize for stride in own.strides)
        view = replace(out, data=own.ctypes.data, shape=own.shape, strides=strides)
        self.output_capsule = (view.seq_major() if is_seq_major else view).__dlpack__()
        return own

    def refresh(self) -> None:
        for copy, source in self._copies:
            np.copyto(copy, source)


class StagedPlan(Plan):
    """A plan on the CPU whose library reads and writes the arrays of a Staging."""

    def __init__(self) -> None:
        self._staging = Staging()
        self._watch: ResidentWatch | None = None  # started once the adapter's own buffers are made

    def upload(self) -> None:
        self._staging.refresh()

    def output(self, role: Role) -> object | None:
        return self._staging.output_capsule if role == Role.OUT else None

    def peak_memory(self) -> int:
        return self._watch.peak_bytes() if self._watch else -1
