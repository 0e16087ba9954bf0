"""For `use`: which rules of a run's cases, such as a window, a model's mask stands for.

This only chooses the backend. That gets the mask itself, as it did when the run verified it, so no
answer here can change a result. A large mask is therefore judged by a sample of its rows.
"""

import weakref
from collections.abc import Collection

import torch
from torch import Tensor

from sdpa_bench.calls.functional import is_observed
from sdpa_bench.capture import Rules, step_for

_MOST_REMEMBERED = 16


class MaskMatcher:
    """A model gives all its layers of one kind the same mask, so each is looked at once."""

    def __init__(self, rules: Collection[Rules]) -> None:
        self._rules = rules
        self._seen: dict[tuple[object, ...], tuple[weakref.ref[Tensor], tuple[Rules, ...]]] = {}

    def __call__(self, query: Tensor, key: Tensor, mask: Tensor) -> tuple[Rules, ...]:
        if type(mask) is not Tensor or query.is_nested or min(query.dim(), key.dim()) < 2:
            return ()
        shape = (*(1, *query.shape)[-3:-1], key.size(-2))
        name = (id(mask), shape, mask.is_inference() or mask._version)
        seen = self._seen.get(name)
        if seen and seen[0]() is mask:
            return seen[1]
        # Then its values cannot be read.
        if is_observed() or (mask.is_cuda and torch.cuda.is_current_stream_capturing()):
            return ()
        if len(self._seen) >= _MOST_REMEMBERED:
            self._seen = {}
        found = self._match(mask.detach(), shape)
        self._seen[name] = (weakref.ref(mask), found)
        return found

    def _match(self, mask: Tensor, shape: tuple[int, ...]) -> tuple[Rules, ...]:
        inner = (1, 1, 1, *mask.shape)[-3:]
        fits = all(size in (1, full) for size, full in zip(inner, shape, strict=True))
        is_mask = mask.dtype == torch.bool or mask.is_floating_point()
        if not (fits and is_mask and mask.layout == torch.strided and mask.numel() and all(shape)):
            return ()  # PyTorch says what is wrong
        mask = mask.reshape(-1, *inner)
        step = step_for(mask, *shape[1:])
        return tuple(rules for rules in self._rules if rules.are_said_by(mask, shape, step))
