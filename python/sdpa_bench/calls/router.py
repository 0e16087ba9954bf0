"""Sends each call of attention to the first server that takes it, and remembers which that was."""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor
from torch.autograd import forward_ad

from sdpa_bench.calls import functional
from sdpa_bench.calls.functional import BOTTOM_RIGHT, NOT_CAUSAL, TOP_LEFT
from sdpa_bench.calls.interception import Attend
from sdpa_bench.calls.kernel import Kernel
from sdpa_bench.calls.shapes import four_axes

_MOST_REMEMBERED = 4096
_PLAIN = (Tensor, torch.nn.Parameter)
_dispatch_modes = torch._C._len_torch_dispatch_stack
_may_fuse = torch._C._get_flash_sdp_enabled  # or the program has chosen a kernel by sdpa_kernel
_is_grad_enabled = torch.is_grad_enabled


class Family(NamedTuple):
    """The calls that differ only in their lengths."""

    device: str
    dtype: torch.dtype
    batch: int
    heads: int
    kv_heads: int
    head_dim: int
    head_dim_v: int
    causal: int
    mask: torch.dtype | None
    dropout: float
    scale: float  # to six digits
    has_gradients: bool
    rules: tuple[Hashable, ...] = ()  # of the run's cases, those that the mask stands for


# Gives those, of the query, key and mask.
Matcher = Callable[[Tensor, Tensor, Tensor], tuple[Hashable, ...]]


class Server(NamedTuple):
    name: str
    attend: Attend  # on four axes; it may refuse with NotImplementedError
    kernel: str = ""  # the key of a native backend, which takes any call


class Servers(Protocol):
    def of(self, family: Family, seq_q: int, seq_kv: int) -> Iterable[Server]:
        """The best first."""

    def like_lengths(self, family: Family, seq_q: int, seq_kv: int) -> range:
        """Values of seq_kv that have the same best server, this one among them."""


ANY_LENGTH = range(1, 1 << 62)


def native(name: str, key: str) -> Server:
    def attend(*call: Any) -> Tensor:
        return functional.through_operator(*call, key)  # type: ignore[call-arg]

    return Server(name, attend, key)


def plainest(causal: int, seq_q: int, seq_kv: int) -> int:
    if causal != BOTTOM_RIGHT:
        return int(causal)
    return NOT_CAUSAL if seq_q == 1 else TOP_LEFT if seq_q == seq_kv else BOTTOM_RIGHT


def rounded_scale(scale: float | None, head_dim: int) -> float:
    return float(f"{1 / math.sqrt(head_dim) if scale is None else scale:.6g}")


def _on_four_axes(server: Server) -> Server:
    def attend(
        query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, *rest: Any
    ) -> Tensor:
        query, key, value, mask, out_shape = four_axes(query, key, value, mask, rest[3])
        is_grouped = query.size(1) != key.size(1)
        return server.attend(query, key, value, mask, *rest[:3], is_grouped).reshape(out_shape)

    return server._replace(attend=attend)


class _Shortcut(NamedTuple):
    """For calls that differ only in seq_kv, as a model's do from token to token."""

    lengths: range  # that have this best server
    name: str
    kernel: Kernel | None  # unless the server is no kernel on the CPU


class Router:
    def __init__(self, servers: Servers, otherwise: Server, match: Matcher | None = None) -> None:
        self._match = match
        self.calls: defaultdict[str, int] = defaultdict(int)
        self.refusal: NotImplementedError | None = None  # the latest
        self._servers = servers
        self._otherwise = otherwise
        self._known: dict[tuple[object, ...], Server] = {}
        self._shortcuts: dict[tuple[object, ...], _Shortcut] = {}

    def attend(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        mask: Tensor | None,
        dropout: float,
        causal: int,
        scale: float | None,
        enable_gqa: bool,
    ) -> Tensor:
        """A step of decoding pays for every line of the shortcut, on cold caches."""
        if (
            type(query) is type(key) is type(value) is Tensor
            and _may_fuse()
            and not (dropout or _dispatch_modes() or forward_ad._current_level >= 0)
            and not (_is_grad_enabled() and functional.needs_gradient(query, key, value, mask))
            and len(of_value := value.shape) == 4
        ):
            _, kv_heads, seq_kv, dim_v = of_value
            of_mask = None if mask is None else mask.dtype
            rules = () if mask is None or not self._match else self._match(query, key, mask)
            kind = (query.shape, query.dtype, kv_heads, dim_v, of_mask, causal, scale, rules)
            shortcut = self._shortcuts.get(kind)
            if shortcut is None or seq_kv not in shortcut[0]:
                shortcut = self._find_shortcut(kind, query, seq_kv)
            _, name, kernel = shortcut
            try:
                out = kernel and kernel.try_on_cpu(
                    query, key, value, mask, causal, scale, enable_gqa
                )
            except NotImplementedError:
                out = None
            if out is not None:
                self.calls[name] += 1
                return out
        return self._route((query, key, value, mask, dropout, causal, scale, enable_gqa))

    def _find_shortcut(self, kind: tuple[Any, ...], query: Tensor, seq_kv: int) -> _Shortcut:
        shape, dtype, kv_heads, dim_v, of_mask, causal, scale, rules = kind
        none = _Shortcut(ANY_LENGTH, "", None)
        if not query.is_cpu or len(shape) != 4 or 0 in (*shape, seq_kv) or functional.is_observed():
            return none
        batch, heads, seq_q, dim = shape
        if causal == BOTTOM_RIGHT and seq_q > 1:  # its family depends on seq_kv
            return none
        family = Family(
            "cpu", dtype, batch, heads, kv_heads, dim, dim_v, plainest(causal, seq_q, seq_kv),
            of_mask, 0.0, rounded_scale(scale, dim), False, rules,
        )  # fmt: skip
        best = next(iter(self._servers.of(family, seq_q, seq_kv)), self._otherwise)
        kernel = functional.on_cpu(best.kernel) if best.kernel else None
        if len(self._shortcuts) >= _MOST_REMEMBERED:
            self._shortcuts = {}
        lengths = self._servers.like_lengths(family, seq_q, seq_kv)
        self._shortcuts[kind] = found = _Shortcut(lengths, best.name, kernel)
        return found

    def _rules(self, query: Tensor, key: Tensor, mask: Tensor | None) -> tuple[Hashable, ...]:
        return () if mask is None or not self._match else self._match(query, key, mask)

    def _route(self, call: tuple[Any, ...]) -> Tensor:
        query, key, value, mask, *settings = call
        if functional.is_observed():
            return self._otherwise.attend(*call)
        is_plain = type(query) in _PLAIN and type(key) in _PLAIN and type(value) in _PLAIN
        if not (is_plain and _may_fuse()):
            return self._serve(self._otherwise, call)
        has_gradients = functional.needs_gradient(query, key, value, mask)
        signature = (
            query.shape, key.shape, value.shape, query.dtype, query.is_cpu, has_gradients,
            None if mask is None else (mask.shape, mask.dtype, mask.requires_grad, type(mask)),
            self._rules(query, key, mask), *settings,
        )  # fmt: skip
        server = self._known.get(signature)
        if server is None:
            return self._serve_first(signature, call, has_gradients)
        if server is self._otherwise:
            return self._serve(server, call)
        try:
            return self._serve_quickly(server, call, has_gradients)
        except NotImplementedError:  # as for other strides than before
            return self._serve_first(signature, call, has_gradients)

    def _serve_quickly(self, server: Server, call: tuple[Any, ...], has_gradients: bool) -> Tensor:
        query, key, value, mask, dropout, *settings = call
        if server.kernel and query.is_cpu and not (has_gradients or dropout):
            out = functional.on_cpu(server.kernel).try_on_cpu(query, key, value, mask, *settings)
            if out is not None:
                self.calls[server.name] += 1
                return out
        return self._serve(server, call)

    def _serve(self, server: Server, call: tuple[Any, ...]) -> Tensor:
        out = server.attend(*call)
        self.calls[server.name] += 1
        return out

    def _candidates(self, call: tuple[Any, ...], has_gradients: bool) -> Iterable[Server]:
        query, key, value, mask, dropout, causal, scale, enable_gqa = call
        if mask is not None and (
            type(mask) not in _PLAIN or (has_gradients and mask.requires_grad)
        ):
            return ()  # no run verifies a mask's gradient
        is_regular = mask is None and _is_regular(query, key, value, enable_gqa)
        if not is_regular:
            try:
                query, key, value, mask, _ = four_axes(query, key, value, mask, enable_gqa)
            except RuntimeError:
                return ()  # PyTorch says what is wrong
        (batch, heads, seq_q, dim), (_, kv_heads, seq_kv, dim_v) = query.shape, value.shape
        if 0 in (batch, heads, seq_q, dim, seq_kv, dim_v):
            return ()
        family = Family(
            query.device.type, query.dtype, batch, heads, kv_heads, dim, dim_v,
            plainest(causal, seq_q, seq_kv), None if mask is None else mask.dtype, dropout,
            rounded_scale(scale, dim), has_gradients, self._rules(call[0], call[1], call[3]),
        )  # fmt: skip
        return (
            server if server.kernel or server is self._otherwise else _on_four_axes(server)
            for server in self._servers.of(family, seq_q, seq_kv)
        )

    def _serve_first(
        self, signature: tuple[object, ...], call: tuple[Any, ...], has_gradients: bool
    ) -> Tensor:
        if len(self._known) >= _MOST_REMEMBERED:
            self._known = {}
        for server in self._candidates(call, has_gradients):
            self._known[signature] = server
            try:
                return self._serve_quickly(server, call, has_gradients)
            except NotImplementedError as refusal:
                self.refusal = refusal.with_traceback(None)
        self._known[signature] = self._otherwise
        return self._serve(self._otherwise, call)


def _is_regular(query: Tensor, key: Tensor, value: Tensor, enable_gqa: bool) -> bool:
    q, k, v = query.shape, key.shape, value.shape
    return (
        len(q) == len(k) == len(v) == 4
        and (q[0], q[3]) == (k[0], k[3])
        and k[:3] == v[:3]
        and (q[1] == k[1] or enable_gqa)
    )
