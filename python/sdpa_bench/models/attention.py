"""The geometry of one attention, from the operators around its softmax.

The product of Q and K is given chosen values, and the softmax's input is computed from them. Its
slope is the scale, its limit the softcap, and what remains at zero is the mask and the bias.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch

from sdpa_bench.models.graph import COPIES, Node, View, ancestors, is_pointwise
from sdpa_bench.models.refusal import Refusal
from sdpa_bench.models.values import Index, Sampler, source_of
from sdpa_bench.models.visibility import Axes, drawn, explain, lets_through

SOFTMAXES = {"softmax", "safe_softmax"}

_HIDDEN = -1e8
_LARGEST_BIAS = 1e3  # past it, a learned bias has a mask in it
_ROW_MAXIMA = {"max", "amax"}


def factors_of(node: Node) -> tuple[View, View] | None:
    """The two operands of a batched product of activations."""
    if node.name not in ("bmm", "baddbmm"):
        return None
    left, right = node.args[-2:]
    is_activation = [not view.node.known and view.node.op for view in (left, right)]
    return (left, right) if all(is_activation) else None


def _carries_scores(node: Node) -> bool:
    return not node.known and (is_pointwise(node) or node.name in ("cat", "copy"))


def product_behind(softmax: Node) -> Node | None:
    """The product of Q and K, if this softmax is over one."""
    scores = softmax.args[0]
    if len(scores.shape) < 2 or softmax.args[1] not in (-1, len(scores.shape) - 1):
        return None
    rows, columns = scores.shape[-2:]
    found = [
        node
        for node in ancestors(scores, _carries_scores)
        if factors_of(node) and node.layout.shape[1:] in ((rows, columns), (rows, columns - 1))
    ]
    if len(found) > 1:
        raise Refusal("its scores are the sum of several products")
    return found[0] if found else None


def behind_weights(product: Node) -> list[Node]:
    """What lies between a product and a softmax that may be its left operand, with that softmax."""
    factors = factors_of(product)
    return (
        ancestors(factors[0], lambda node: node.name in COPIES | {"mul", "div"}) if factors else []
    )


def _is_dropout_noise(operand: Any) -> bool:
    """Draws of 0 or 1, perhaps cast, or divided by a number."""
    while isinstance(operand, View) and not operand.node.before:
        node = operand.node
        if node.name == "bernoulli":
            return not isinstance(node.args[-1], View)
        if node.name not in COPIES and (node.name != "div" or isinstance(node.args[1], View)):
            break
        operand = node.args[0]
    return False


def _constant(value: float | bool) -> Callable[[Index], torch.Tensor]:
    dtype = torch.bool if isinstance(value, bool) else torch.float64
    return lambda index: torch.full(index[0].shape, value, dtype=dtype)


def _is_close(a: torch.Tensor, b: Any) -> bool:
    return bool(torch.isclose(a, torch.as_tensor(b, dtype=a.dtype), rtol=1e-5, atol=1e-7).all())


def _rounded(number: float) -> float:
    return float(f"{number:.9g}")


@dataclass
class Attention:
    softmax: Node
    scores: Node  # Q times K
    output: Node  # the softmax times V

    def __post_init__(self) -> None:
        self.heads, self.rows, self.keys = self.scores.layout.shape

    def geometry(self) -> Axes:
        leading = self.softmax.layout.shape[:-2]
        if math.prod(leading) != self.heads or (len(leading) > 1 and leading[0] > 1):
            raise Refusal(f"it attends within {leading[0]} windows or groups of the input")
        self._require_unchanged_weights()
        q, k = self.scores.args[-2:]
        v = self.output.args[-1]
        (_, q_factor), (k_heads, k_factor), (v_heads, _) = map(self._heads_of, (q, k, v))
        axes = {"heads": self.heads, "kv_heads": max(k_heads, v_heads)}
        axes |= {"head_dim": q.shape[-1], "head_dim_v": v.shape[-1]}
        rules = explain(self._sees, self.rows, self.keys)
        row, key = self._visible_pairs(rules)
        slope, softcap = self._shape_of_scores(row, key)
        scale = slope * q_factor * k_factor
        axes |= rules | self._bias(row, key) | self._choice_size()
        optional = {
            "scale": abs(scale * math.sqrt(q.shape[-1]) - 1) > 1e-6 and _rounded(scale),
            "softcap": softcap,
            "dropout": self._dropout(),
            "sinks": self.softmax.layout.shape[-1] > self.keys,
        }
        return axes | {name: value for name, value in optional.items() if value}

    def _require_unchanged_weights(self) -> None:
        """Only casts, copies and dropout may lie between the softmax and its product with V."""
        weights = self.output.args[-2]
        node = weights.node
        while node is not self.softmax:
            sources = [view for view in node.args[:2] if not _is_dropout_noise(view)]
            is_dropout = node.name == "mul" and len(sources) == 1
            if node.before or not (is_dropout or node.name in COPIES):
                raise Refusal(f"`{node.name}` changes its weights after the softmax")
            node = sources[0].node
        row, key = drawn(self.rows, 16, 7), drawn(self.keys, 16, 8)
        given: dict[Node, Callable[[Index], torch.Tensor]] = {
            node: _constant(1.0 - self._dropout())
            for node in behind_weights(self.output)
            if node.name == "bernoulli"
        }
        given[self.softmax] = lambda index: (1.0 + index[-1]).double() / (1 + 2 * index[-2])
        if weights.shape[1:] != (self.rows, self.keys) or not _is_close(
            Sampler(given).at(weights, [0 * row, row, key]), (1.0 + key) / (1 + 2 * row)
        ):
            raise Refusal("it cuts, moves or rescales its weights after the softmax")

    def _heads_of(self, operand: View) -> tuple[int, float]:
        """How many of its heads are no copies, and the constant that it was multiplied by."""
        head = torch.arange(self.heads)
        _, offsets, factor = source_of(operand, [head, 0 * head, 0 * head])
        return len(offsets.unique()), factor

    @cached_property
    def _path(self) -> list[Node]:
        return ancestors(self.softmax.args[0], _carries_scores)

    def _sampler(self, product: float = 0, seed: int = 0) -> Sampler:
        def scores(index: Index) -> torch.Tensor:
            weights = self.scores.kwargs
            values = _constant(product * weights.get("alpha", 1))(index)
            if self.scores.name == "bmm" or weights.get("beta") == 0:
                return values
            return values + weights.get("beta", 1) * sampler.at(self.scores.args[0], index)

        given: dict[Node, Callable[[Index], torch.Tensor]] = {self.scores: scores}
        for node in self._path:
            if node.name in _ROW_MAXIMA and node.layout.shape[-2:] == (self.rows, 1):
                given[node] = _constant(0.0)  # the softmax cancels it
            elif node.name == "scatter" and self._choice and node.args[-1] in (True, 0):
                given[node] = _constant(node.args[-1] if node.dtype == torch.bool else 0.0)
        sampler = Sampler(given, seed)
        return sampler

    def _at(self, sampler: Sampler, head: Any, row: torch.Tensor, key: torch.Tensor) -> Any:
        leading = self.softmax.layout.shape[:-2]
        head = head + 0 * row
        heads = [
            head // math.prod(leading[axis + 1 :]) % size if size > 1 else 0 * head
            for axis, size in enumerate(leading)
        ]
        return sampler.at(self.softmax.args[0], [*heads, row, key])

    def _sees(self, row: torch.Tensor, key: torch.Tensor) -> torch.Tensor:
        """Each pair is asked of another head, so that heads which differ fit no rule."""
        seen = self._at(self._sampler(), (row + 3 * key) % self.heads, row, key) > _HIDDEN
        if self._choice:
            offered = self._choice.args[0]
            index = [0 * row] * (len(offered.shape) - 2) + [row, key]
            seen &= Sampler().at(offered, index) > _HIDDEN
        return seen

    def _visible_pairs(self, rules: Axes) -> tuple[torch.Tensor, torch.Tensor]:
        """Pairs that are far apart, near, and on the diagonal."""
        row = drawn(self.rows, 64, 4).repeat(3)
        near = row[:64] + drawn(17, 64, 6) - 8
        key = torch.cat([drawn(self.keys, 64, 5), near, row[:64]]).clamp(0, self.keys - 1)
        seen = lets_through(rules, row, key)
        return row[seen], key[seen]

    def _shape_of_scores(self, row: torch.Tensor, key: torch.Tensor) -> tuple[float, float]:
        """The slope and the softcap, which is 0 where there is none."""
        head = torch.arange(len(row)) % self.heads
        bias = [self._at(self._sampler(0, seed), head, row, key) for seed in (0, 1)]

        def score(product: float, seed: int = 0) -> torch.Tensor:
            return self._at(self._sampler(product, seed), head, row, key) - bias[seed]

        small, large, plainest = 2.0**-14, 2.0**30, bias[0].abs().argmin()
        slope, limit = float(score(small)[plainest]) / small, float(score(large)[plainest])
        softcap = limit if abs(limit) < abs(slope) * large / 2 else 0
        for product in (-40.0, 300.0):
            capped = softcap * math.tanh(slope * product / softcap) if softcap else slope * product
            if not slope > 0 or not _is_close(score(product, seed=1), capped):
                raise Refusal("its scores are not Q times K under one fixed scale and softcap")
        return slope, _rounded(softcap)

    def _bias(self, row: torch.Tensor, key: torch.Tensor) -> Axes:
        sampler = self._sampler()
        head = torch.arange(self.heads).repeat_interleave(len(row))
        rows, keys = row.repeat(self.heads), key.repeat(self.heads)
        bias = self._at(sampler, head, rows, keys)
        if sampler.used_weights:
            if not bias.abs().max() < _LARGEST_BIAS:
                raise Refusal("its learned bias hides keys")
            by_head = bias.view(self.heads, -1)
            per_head = {} if _is_close(by_head, by_head[0]) else {"bias_per_head": True}
            return {"mask": "additive"} | per_head
        diagonal = rows if self.rows == self.keys else 0 * rows
        bias = (bias - self._at(sampler, head, rows, diagonal)).view(self.heads, -1)
        if _is_close(bias, 0):
            return {}
        distance = (row - key).abs()
        slopes = -bias[:, [int(distance.argmax())]] / distance.max()
        if self.rows == self.keys and (slopes > 0).all() and _is_close(bias, -slopes * distance):
            return {"alibi": True}
        raise Refusal("it adds a bias to its scores that is neither learned nor ALiBi")

    @cached_property
    def _choice(self) -> Node | None:
        """The top-k whose indices are scattered into the mask."""
        scatters = [node for node in self._path if node.name == "scatter" and not node.known]
        if not scatters:
            return None
        indices = scatters[0].args[2]
        behind = ancestors(
            indices,
            lambda node: (
                not node.known and node.name != "topk" and not node.dtype.is_floating_point
            ),
        )
        choices = [node for node in behind if node.name == "topk" and node.output == 1]
        if len(scatters) > 1 or len(choices) != 1:
            raise Refusal("it chooses keys in a way that is no single top-k")
        *sharing, rows, offered = choices[0].args[0].shape
        if math.prod(sharing) > 1:
            raise Refusal("each of its heads chooses its own keys, and `topk` is shared by heads")
        if (rows, offered) != (self.rows, self.keys) or indices.shape[-1] != choices[0].args[1]:
            raise Refusal("it chooses among pooled or compressed keys")
        return choices[0]

    def _choice_size(self) -> Axes:
        return {"topk": self._choice.args[1]} if self._choice else {}

    def _dropout(self) -> float:
        for node in behind_weights(self.output):
            if node.name == "bernoulli":
                return _rounded(1 - node.args[1])
        return 0
