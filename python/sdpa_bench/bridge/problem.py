"""One case as a backend sees it, and which keys its rows see."""

import math
from dataclasses import dataclass
from types import ModuleType
from typing import Any

from sdpa_bench.bridge import abi
from sdpa_bench.bridge.abi import Causal, Pass, Role
from sdpa_bench.bridge.dlpack import View
from sdpa_bench.bridge.exceptions import Unsupported

Array = Any  # of NumPy, PyTorch or JAX
QKV = (Role.Q, Role.K, Role.V)
GRADIENTS = (Role.GRAD_Q, Role.GRAD_K, Role.GRAD_V)


@dataclass(frozen=True)
class Problem:
    batch: int
    heads: int
    kv_heads: int
    seq_q: int
    seq_kv: int
    head_dim: int
    head_dim_v: int
    window: int
    page_size: int
    scale: float
    dropout: float
    softcap: float
    causal: Causal
    pass_: Pass
    lengths: list[tuple[int, int]]  # (seq_q, seq_kv) of each batch entry; empty unless ragged
    tensors: dict[Role, View]

    @staticmethod
    def at(address: int) -> "Problem":
        raw = abi.SdpaProblem.from_address(address)
        lengths = raw.lengths[: 2 * raw.batch] if raw.lengths else []
        # A role that is newer than `Role` is left out. A case that depends on one needs a feature.
        given = {t.contents.role: t.contents.dl for t in raw.tensors[: raw.tensor_count]}
        return Problem(
            **{name: getattr(raw, name) for name in (*abi.EXTENTS, "scale", "dropout", "softcap")},
            causal=Causal(raw.causal),
            pass_=Pass(raw.pass_),
            lengths=list(zip(lengths[::2], lengths[1::2], strict=True)),
            tensors={role: View.of(given[role]) for role in Role if role in given},
        )

    @property
    def dtype(self) -> str:
        return self.tensors[Role.Q].dtype

    @property
    def needs_gradients(self) -> bool:
        return self.pass_ != Pass.FORWARD

    @property
    def has_default_scale(self) -> bool:
        return math.isclose(self.scale, self.head_dim**-0.5, rel_tol=1e-12)

    @property
    def all_lengths(self) -> list[tuple[int, int]]:
        return self.lengths or [(self.seq_q, self.seq_kv)] * self.batch

    @property
    def exceeds_top_left(self) -> bool:
        """Whether it hides keys in a way that a top-left causal flag cannot say."""
        return bool(self.causal == Causal.BOTTOM_RIGHT or self.window or self.lengths)

    @property
    def is_latent(self) -> bool:
        """Whether it has the shape of DeepSeek's absorbed latent attention (MLA)."""
        return (self.kv_heads, self.head_dim, self.head_dim_v) == (1, 576, 512)

    @property
    def reads_cache(self) -> bool:
        """Whether a server would run it from a KV cache: inference, with keys from before."""
        is_inference = not self.needs_gradients and not self.dropout
        return is_inference and bool(self.page_size or self.seq_q < self.seq_kv)

    @property
    def has_ragged_queries(self) -> bool:
        return any(q != self.seq_q for q, _ in self.lengths)

    @property
    def fits_bottom_right(self) -> bool:
        """Whether a bottom-right causal flag can say its causality."""
        return self.causal != Causal.TOP_LEFT or all(q == kv for q, kv in self.all_lengths)

    def sees(self, row: Array, key: Array, seq_q: Array, seq_kv: Array) -> Array:
        """Whether causality, the window and a batch entry's lengths let a row see a key."""
        seen = key < seq_kv
        if self.causal == Causal.NONE:
            return seen
        diagonal = row + (seq_kv - seq_q) if self.causal == Causal.BOTTOM_RIGHT else row
        seen = seen & (key <= diagonal)
        return seen & (key > diagonal - self.window) if self.window else seen

    def visible(self, library: ModuleType) -> Array:
        """`sees` as a bool mask of NumPy or PyTorch: [batch or 1, 1, seq_q or 1, seq_kv]."""
        lengths = library.asarray(self.lengths or [(self.seq_q, self.seq_kv)])
        seq_q, seq_kv = (lengths[:, side].reshape(-1, 1, 1, 1) for side in (0, 1))
        rows, keys = library.arange(self.seq_q), library.arange(self.seq_kv)
        return self.sees(rows[:, None], keys, seq_q, seq_kv)

    def compact_views(self, *roles: Role) -> tuple[bool, list[View]]:
        """For a framework without strides: whether seq comes before heads, and the views so."""
        views = [self.tensors[role] for role in roles]
        if all(view.is_compact for view in views):
            return False, views
        views = [view.seq_major() for view in views]
        if all(view.is_compact for view in views):
            return True, views
        raise Unsupported("its tensors have no strides, so it takes layouts bhsd and bshd only")
