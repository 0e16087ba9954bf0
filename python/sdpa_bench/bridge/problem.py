"""One case as a backend sees it, and which keys its rows see."""

import math
import os
from dataclasses import dataclass
from types import ModuleType
from typing import Any

from sdpa_bench.bridge import abi
from sdpa_bench.bridge.abi import Causal, Feature, KvScale, Pass, Role
from sdpa_bench.bridge.dlpack import View
from sdpa_bench.bridge.exceptions import Unsupported

Array = Any  # of NumPy, PyTorch or JAX
QKV = (Role.Q, Role.K, Role.V)
GRADIENTS = (Role.GRAD_Q, Role.GRAD_K, Role.GRAD_V)
SCALE_OF = dict(zip(QKV, (Role.Q_SCALE, Role.K_SCALE, Role.V_SCALE), strict=True))
# The feature under which K and V may have each type.
KV_FEATURES = {
    "int8": Feature.KV_INT8,
    "int4": Feature.KV_INT4,
    "fp8_e4m3": Feature.KV_FP8_E4M3,
    "fp8_e5m2": Feature.KV_FP8_E5M2,
}
QUANTISED = (
    Feature.KV_INT8 | Feature.KV_INT4 | Feature.KV_FP8_E4M3 | Feature.KV_FP8_E5M2 | Feature.FP8
)
# The fields that mean something only under their feature.
_FIELDS_OF = {
    Feature.WINDOW_SIDES: ("window_left", "window_right"),
    Feature.CHUNK: ("attention_chunk",),
    Feature.PREFIX: ("prefix",),
    Feature.TOPK: ("topk", "topk_block"),
}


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
    window_left: int = -1  # -1: no bound. Under causality there is only `window`
    window_right: int = -1
    attention_chunk: int = 0
    prefix: int = 0
    topk: int = 0
    topk_block: int = 1
    mask_mod: str = ""  # "/absolute/file.py:name", of which MASK holds the values
    kv_scale: KvScale = KvScale.NONE

    @staticmethod
    def at(address: int) -> "Problem":
        raw = abi.SdpaProblem.from_address(address)
        lengths = raw.lengths[: 2 * raw.batch] if raw.lengths else []
        # A role that is newer than `Role` is left out. A case that depends on one needs a feature.
        given = {t.contents.role: t.contents.dl for t in raw.tensors[: raw.tensor_count]}
        rules = (name for bit, names in _FIELDS_OF.items() if raw.features & bit for name in names)
        numbers = (*abi.EXTENTS, "scale", "dropout", "softcap", *rules)
        has_mask_mod = raw.size > abi.SdpaProblem.mask_mod.offset
        return Problem(
            **{name: getattr(raw, name) for name in numbers},
            mask_mod=os.fsdecode((has_mask_mod and raw.mask_mod) or b""),
            kv_scale=KvScale(raw.kv_scale if Role.K_SCALE in given else 0),
            causal=Causal(raw.causal),
            pass_=Pass(raw.pass_),
            lengths=list(zip(lengths[::2], lengths[1::2], strict=True)),
            tensors={role: View.of(given[role]) for role in Role if role in given},
        )

    @property
    def dtype(self) -> str:
        """Of the output, and of each of Q, K and V that is not quantised."""
        return self.tensors[Role.OUT if self.is_fp8 else Role.Q].dtype

    @property
    def kv_dtype(self) -> str:
        return self.tensors[Role.K].dtype

    @property
    def quantised(self) -> list[Role]:
        """Those of Q, K and V that hold codes."""
        return [role for role in QKV if SCALE_OF[role] in self.tensors]

    @property
    def is_fp8(self) -> bool:
        """Whether Q is quantised too."""
        return Role.Q_SCALE in self.tensors

    @property
    def has_key_scales(self) -> bool:
        """Whether each key has scales of its own, which are then paged as the cache is."""
        return self.kv_scale in (KvScale.TOKEN, KvScale.BLOCK32)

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
    def is_square(self) -> bool:
        """Then the two diagonals are one."""
        return all(q == kv for q, kv in self.all_lengths)

    @property
    def has_alibi(self) -> bool:
        return Role.ALIBI_SLOPES in self.tensors

    @property
    def window_size(self) -> tuple[int, int]:
        """Any window as FlashAttention has it: the keys on each side of the diagonal, or -1."""
        return (self.window - 1, 0) if self.window else (self.window_left, self.window_right)

    @property
    def rules(self) -> list[str]:
        """The axes that hide keys or add to scores, besides causality, lengths and MASK."""
        is_set = {
            "window": self.window,
            "window_left": self.window_left >= 0,
            "window_right": self.window_right >= 0,
            "attention_chunk": self.attention_chunk,
            "prefix": self.prefix,
            "topk": self.topk,
            "alibi": self.has_alibi,
        }
        return [name for name, value in is_set.items() if value]

    @property
    def exceeds_window(self) -> bool:
        """Whether it has a rule that is no window."""
        return bool(self.attention_chunk or self.prefix or self.topk or self.has_alibi)

    @property
    def exceeds_top_left(self) -> bool:
        """Whether a top-left causal flag and MASK are too little to say it."""
        return bool(self.causal == Causal.BOTTOM_RIGHT or self.rules or self.lengths)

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
        return self.causal != Causal.TOP_LEFT or self.is_square

    @property
    def has_empty_rows(self) -> bool:
        """Whether some row sees no key even before MASK. It would be an entry's first or last."""
        ends = ((row, q, kv) for q, kv in self.all_lengths if q for row in (0, q - 1))
        for row, q, kv in ends:
            nearest = max(0, min(self.diagonal(row, q, kv), kv - 1))
            if not (self.sees(row, nearest, q, kv) or self.sees(row, 0, q, kv)):
                return True
        return False

    def diagonal(self, row: Array, seq_q: Array, seq_kv: Array) -> Array:
        return row if self.causal == Causal.TOP_LEFT else row + (seq_kv - seq_q)

    def sees(self, row: Array, key: Array, seq_q: Array, seq_kv: Array) -> Array:
        """Whether a row of a batch entry with these lengths sees a key, before MASK and INDICES."""
        diagonal, (left, right) = self.diagonal(row, seq_q, seq_kv), self.window_size
        right = right if self.causal == Causal.NONE else 0
        seen = key < seq_kv
        if right >= 0:
            seen = seen & (key <= diagonal + right)
        if left >= 0:
            seen = seen & (key >= diagonal - left)
        if self.attention_chunk:
            seen = seen & (key // self.attention_chunk == diagonal // self.attention_chunk)
        return seen | ((key < self.prefix) & (key < seq_kv)) if self.prefix else seen

    def _grid(self, library: ModuleType) -> tuple[Array, ...]:
        """The arguments of `sees`, which broadcast to [batch or 1, 1, seq_q, seq_kv]."""
        lengths = library.asarray(
            self.lengths or [(self.seq_q, self.seq_kv)], dtype=library.int32
        ).reshape(-1, 1, 1, 2)
        rows, keys = (library.arange(n, dtype=library.int32) for n in (self.seq_q, self.seq_kv))
        return rows[:, None], keys, lengths[..., :1], lengths[..., 1:]

    def visible(self, library: ModuleType, indices: Array = None) -> Array:
        """What rows see before MASK, in NumPy or PyTorch: bool [batch or 1, 1, seq_q or 1, seq_kv].

        Under `topk` it needs the values of INDICES.
        """
        if not self.topk:
            return self.sees(*self._grid(library))
        listed = library.zeros((self.batch, self.seq_q, self.seq_kv + 1), dtype=bool)
        entries, rows = library.arange(self.batch), library.arange(self.seq_q)
        listed[entries[:, None, None], rows[:, None], indices] = True  # -1 is the spare column
        return listed[:, None, :, :-1] & True  # a compact copy

    def alibi_bias(self, library: ModuleType, slopes: Array, keys: Array = None) -> Array:
        """fp32 [batch or 1, heads, seq_q, seq_kv], or for only some `keys` of each row."""
        rows, all_keys, *lengths = self._grid(library)
        distance = abs(self.diagonal(rows, *lengths) - (all_keys if keys is None else keys))
        return -slopes.reshape(1, -1, 1, 1) * library.asarray(distance, dtype=library.float32)

    def compact_views(self, *roles: Role) -> tuple[bool, list[View]]:
        """For a framework without strides: whether seq comes before heads, and the views so."""
        views = [self.tensors[role] for role in roles]
        if all(view.is_compact for view in views):
            return False, views
        views = [view.seq_major() for view in views]
        if all(view.is_compact for view in views):
            return True, views
        raise Unsupported("its tensors have no strides, so it takes layouts bhsd and bshd only")
