"""Evaluates a mask_mod strip by strip, and stores it as bench/problem/mask_values.cpp reads it."""

import ctypes
import hashlib
import itertools
import math
import struct
from collections.abc import Iterator, Sequence
from typing import BinaryIO

import torch
from torch import Tensor
from torch.nn.attention.flex_attention import create_mask

from sdpa_bench.mask_mod import BadMaskMod, MaskMod

_PAIRS_AT_ONCE = 1 << 23
_AS_BITS = 0xFFFFFFFF
_WORD = struct.Struct("=I")


def _evaluate(function: MaskMod, first: Sequence[int], sizes: Sequence[int], device: str) -> Tensor:
    def shifted(batch: Tensor, head: Tensor, row: Tensor, key: Tensor) -> Tensor:
        return function(batch + first[0], head + first[1], row + first[2], key)

    batch, heads, rows, keys = sizes
    mask: Tensor = create_mask(shifted, batch, heads, rows, keys, device)
    if mask.dtype != torch.bool or mask.dim() != 4:
        gives = f"{mask.dtype}" if mask.dim() == 4 else f"the shape {list(mask.shape[4:])}"
        raise BadMaskMod(f"it gives {gives} for a pair, where a mask_mod gives one bool")
    return mask


def _on_its_device(function: MaskMod, first: Sequence[int], sizes: Sequence[int]) -> Tensor:
    """The CPU, unless the function uses tensors that its file has put on the GPU."""
    try:
        return _evaluate(function, first, sizes, "cpu")
    except RuntimeError as on_cpu:
        if not torch.cuda.is_initialized():  # type: ignore[no-untyped-call]
            raise
        try:
            return _evaluate(function, first, sizes, "cuda")
        except RuntimeError as on_cuda:
            # One of the two may only say that the indices were on the wrong device.
            raise (on_cuda if "device" in str(on_cpu) else on_cpu) from None


def _shape_of(function: MaskMod, sizes: Sequence[int]) -> list[int]:
    """vmap leaves a stride of 0 along an index that the function does not use."""
    probe = _on_its_device(function, (0, 0, 0), (min(sizes[0], 2), min(sizes[1], 2), 1, 1))
    return [*(sizes[axis] if probe.stride(axis) else 1 for axis in (0, 1)), *sizes[2:]]


def _bytes_of(tensor: Tensor) -> bytes:
    tensor = tensor.contiguous()
    return ctypes.string_at(tensor.data_ptr(), tensor.nbytes) if tensor.numel() else b""


def _encoded(strip: Tensor) -> Iterator[bytes]:
    """Each row as the edges of its runs, or as bits where that is shorter."""
    rows, keys = strip.shape
    words = (keys + 31) // 32
    width = 32 * words + 8
    padded = torch.zeros(rows, width + 1, dtype=torch.bool)
    padded[:, 1 : keys + 1] = strip
    changes = (padded[:, 1:] ^ padded[:, :-1]).view(-1, 8)
    # Few groups of eight keys hold an edge, and those are quick to find.
    groups = changes.view(torch.int64).view(-1).nonzero().view(-1)
    group, within = changes[groups].nonzero(as_tuple=True)
    places = 8 * groups[group] + within
    bounds = torch.searchsorted(places, width * torch.arange(rows + 1)).tolist()
    edges = _bytes_of((places % width).int())
    bits = b""
    for row, (begin, end) in enumerate(itertools.pairwise(bounds)):
        if end - begin <= words:
            yield _WORD.pack(end - begin) + edges[4 * begin : 4 * end]
            continue
        if not bits:
            shown = padded[:, 1 : 32 * words + 1].reshape(-1, 32)
            bits = _bytes_of((shown << torch.arange(32)).sum(1).int())
        yield _WORD.pack(_AS_BITS) + bits[4 * words * row : 4 * words * (row + 1)]


def store(
    function: MaskMod, sizes: Sequence[int], file: BinaryIO, most_elements: int
) -> tuple[list[int], str]:
    """`sizes` are the case's. Returns the mask's shape, and a digest of its values."""
    batch, heads, rows, keys = shape = _shape_of(function, sizes)
    if math.prod(shape) > most_elements:
        limit = most_elements.bit_length() - 1
        raise BadMaskMod(f"a mask of {shape} is past the limit of 2^{limit} elements")
    digest = hashlib.sha256(repr(shape).encode())
    step = max(1, _PAIRS_AT_ONCE // keys)
    for first in itertools.product(range(batch), range(heads), range(0, rows, step)):
        strip = _on_its_device(function, first, (1, 1, min(step, rows - first[2]), keys))
        with torch.device("cpu"):  # the file may have set another default
            encoded = b"".join(_encoded(strip[0, 0].cpu()))
        digest.update(encoded)
        file.write(encoded)
    return shape, digest.hexdigest()[:8]
