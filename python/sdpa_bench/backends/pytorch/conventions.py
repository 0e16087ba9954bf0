"""How a user's function is told of a case: in PyTorch's words, or in FlashAttention's."""

from abc import ABC, abstractmethod
from enum import Enum
from functools import partial
from typing import NamedTuple

from sdpa_bench.backends.pytorch.signature import Signature, UserFunction
from sdpa_bench.bridge.abi import Causal, Role
from sdpa_bench.bridge.exceptions import BadOption, Unsupported
from sdpa_bench.bridge.problem import Problem

# What a keyword is in a case that does not need it: PyTorch's parameters, and ours.
_STANDARD: dict[str, object] = {
    "attn_mask": None,
    "dropout_p": 0.0,
    "is_causal": False,
    "scale": None,
    "enable_gqa": False,
}
_NEUTRAL = {
    **_STANDARD,
    "bottom_right": False,
    "window": 0,
    "softcap": 0.0,
    "sinks": None,
    "lengths": None,
    "page_table": None,
}
# The same for FlashAttention 2, and for what it or a later one adds.
_FLASH_STANDARD: dict[str, object] = {
    "dropout_p": 0.0,
    "softmax_scale": None,
    "causal": False,
    "window_size": (-1, -1),
    "softcap": 0.0,
}
_FLASH_NEUTRAL = {**_FLASH_STANDARD, "learnable_sink": None, "block_table": None}
_OFFSETS = ("cu_seqlens_q", "cu_seqlens_k", "max_seqlen_q", "max_seqlen_k")
_SHARED_OFFSETS = ("cu_seqlens", "max_seqlen")

# The case decides these, so that no option may.
CASE_KEYWORDS = frozenset({*_NEUTRAL, *_FLASH_NEUTRAL, *_OFFSETS, *_SHARED_OFFSETS})

# A function that lacks one of these gets its meaning in `attn_mask`.
_MASKABLE = {"bottom_right", "window", "lengths"}
_TENSORS = {
    "attn_mask": Role.MASK,
    "sinks": Role.SINKS,
    "lengths": Role.LENGTHS,
    "page_table": Role.PAGE_TABLE,
}


class Layout(Enum):
    """The axes of Q, K, V and the output. These are the values of the option `convention`."""

    BHSD = "bhsd"
    BSHD = "bshd"
    PACKED = "packed"  # [tokens, heads, dim]


class Needs(NamedTuple):
    """All of a case, or of a model's call, that decides a function's keywords."""

    scale: float
    has_default_scale: bool
    causal: Causal
    is_square: bool  # every batch entry has as many rows as keys
    is_grouped: bool
    dropout: float
    tensors: frozenset[Role]
    window: int = 0
    softcap: float = 0.0

    @staticmethod
    def of(problem: Problem) -> "Needs":
        return Needs(
            scale=problem.scale,
            has_default_scale=problem.has_default_scale,
            causal=problem.causal,
            is_square=all(q == kv for q, kv in problem.all_lengths),
            is_grouped=problem.heads != problem.kv_heads,
            dropout=problem.dropout,
            tensors=frozenset(problem.tensors),
            window=problem.window,
            softcap=problem.softcap,
        )


class Keywords(NamedTuple):
    values: dict[str, object]  # a role stands for its tensor
    merges: bool = False  # `attn_mask` says all that is hidden


class Convention(ABC):
    layout: Layout
    supplied: set[str]  # the keywords that it gives to a function that requires them
    hint = ""  # for a function that seems to be of another convention

    def __init__(
        self, signature: Signature, standard: dict[str, object], neutral: dict[str, object]
    ) -> None:
        self._name = signature.name
        self._neutral = neutral
        self._defaults = (standard if signature.takes_any else {}) | {
            name: parameter.default for name, parameter in signature.parameters.items()
        }
        self.supplied = set(neutral)

    @abstractmethod
    def keywords(self, needs: Needs) -> Keywords:
        """Raises Unsupported."""

    def offsets(self, rows: object, keys: object, seq_q: int, seq_kv: int) -> dict[str, object]:
        """The keywords that say where the entries of packed tensors start."""
        values = zip(
            (*_OFFSETS, *_SHARED_OFFSETS), (rows, keys, seq_q, seq_kv, rows, seq_q), strict=True
        )
        return {name: value for name, value in values if name in self._defaults}

    def _completed(self, given: dict[str, object], needs: Needs) -> dict[str, object]:
        missing = sorted(given.keys() - self._defaults.keys())
        if missing:
            lack = f"{self._name}() has no parameter {' or '.join(missing)}"
            raise Unsupported(f"{lack}. {self.hint}" if self.hint else lack)
        # A default that is not the usual one, such as is_causal=True, must not decide the case.
        overrides = {
            name: needs.scale if name == "scale" else neutral
            for name, neutral in self._neutral.items()
            if self._defaults.get(name, neutral) != neutral
        }
        return overrides | given


class _PyTorch(Convention):
    layout = Layout.BHSD

    def __init__(self, signature: Signature, was_chosen: bool) -> None:
        super().__init__(signature, _STANDARD, _NEUTRAL)
        signs = [p for p in signature.parameters if p in CASE_KEYWORDS and p not in _NEUTRAL]
        if signs and not was_chosen and "is_causal" not in signature.parameters:
            is_packed = any(name.startswith("cu_seqlens") for name in signs)
            likely = Layout.PACKED if is_packed else Layout.BSHD
            self.hint = f"If it follows FlashAttention, set the option convention={likely.value}."

    def keywords(self, needs: Needs) -> Keywords:
        flags = {
            "dropout_p": needs.dropout,
            "is_causal": needs.causal != Causal.NONE,
            "enable_gqa": needs.is_grouped,
            "bottom_right": needs.causal == Causal.BOTTOM_RIGHT,
            "window": needs.window,
            "softcap": needs.softcap,
        }
        given: dict[str, object] = {name: value for name, value in flags.items() if value}
        given |= {name: role for name, role in _TENSORS.items() if role in needs.tensors}
        if not needs.has_default_scale:
            given["scale"] = needs.scale
        taken = self._defaults.keys()
        if "page_table" not in taken:
            given.pop("page_table", None)
        elif "page_table" in given:
            given["lengths"] = Role.LENGTHS  # a table does not tell how full its last page is
        # PyTorch's signature allows a mask or the causal flag, but not both.
        merges = bool((given.keys() & _MASKABLE) - taken) or (
            {"attn_mask", "is_causal"} <= given.keys() and not taken & _MASKABLE
        )
        if merges:
            given = {k: v for k, v in given.items() if k not in (*_MASKABLE, "is_causal")}
            given["attn_mask"] = Role.MASK
        return Keywords(self._completed(given, needs), merges)


class _Flash(Convention):
    """PyTorch's `scale`, `is_causal` and `enable_gqa` serve too, with their own meanings."""

    def __init__(self, signature: Signature, layout: Layout) -> None:
        taken = signature.parameters.keys()
        self.layout = layout
        self._scale = "scale" if "scale" in taken else "softmax_scale"
        self._is_top_left = "is_causal" in taken and "causal" not in taken
        self._shares_offsets = "cu_seqlens" in taken
        standard = dict(_FLASH_STANDARD)
        if layout == Layout.PACKED and not self._shares_offsets:
            standard |= dict.fromkeys(_OFFSETS)
        super().__init__(signature, standard, _STANDARD | _FLASH_NEUTRAL)
        if self._defaults.get("window_size") == (None, None):  # as FlashAttention 4 spells it
            self._neutral["window_size"] = (None, None)
        has_offsets = self._shares_offsets or self._defaults.keys() >= set(_OFFSETS[:2])
        if layout == Layout.PACKED:
            self.supplied |= {*_OFFSETS, *_SHARED_OFFSETS}
            if not has_offsets:
                raise BadOption(
                    f"for convention=packed, {self._name}() needs the parameters cu_seqlens_q and "
                    "cu_seqlens_k, or cu_seqlens; without them it is convention=bshd"
                )
        elif has_offsets:
            self.hint = "With cu_seqlens, it may need the option convention=packed."

    def _refuse_the_unsayable(self, needs: Needs) -> None:
        for role, what in ((Role.MASK, "mask"), (Role.PAGE_TABLE, "pages")):
            if role in needs.tensors:
                raise Unsupported(f"the convention {self.layout.value} has no {what}")
        if Role.LENGTHS in needs.tensors and self.layout != Layout.PACKED:
            raise Unsupported("the convention bshd has no lengths; the convention packed has")
        if needs.is_square:
            return
        if self._shares_offsets and self.layout == Layout.PACKED:
            raise Unsupported("with one cu_seqlens, it needs as many queries as keys")
        if needs.causal == Causal.BOTTOM_RIGHT and self._is_top_left:
            raise Unsupported("is_causal aligns the diagonal at the top left only")
        if needs.causal == Causal.TOP_LEFT and (needs.window or not self._is_top_left):
            raise Unsupported("FlashAttention aligns the causal diagonal at the bottom right only")

    def keywords(self, needs: Needs) -> Keywords:
        self._refuse_the_unsayable(needs)
        flags = {
            "dropout_p": needs.dropout,
            "is_causal" if self._is_top_left else "causal": needs.causal != Causal.NONE,
            "window_size": needs.window and (needs.window - 1, 0),
            "softcap": needs.softcap,
            "enable_gqa": needs.is_grouped and "enable_gqa" in self._defaults,
        }
        given: dict[str, object] = {name: value for name, value in flags.items() if value}
        if Role.SINKS in needs.tensors:
            given["learnable_sink"] = Role.SINKS
        if self._scale in self._defaults or not needs.has_default_scale:
            given[self._scale] = needs.scale
        return Keywords(self._completed(given, needs))


def _declared(function: UserFunction) -> object:
    declared = getattr(function, "sdpa_convention", None)
    if declared is None and isinstance(function, partial):
        return _declared(function.func)
    return declared


def convention_of(function: UserFunction, signature: Signature, option: str | None) -> Convention:
    """The option's, or else that of the attribute `sdpa_convention`. Raises BadOption."""
    chosen = _declared(function) if option is None else option
    try:
        layout = Layout.BHSD if chosen is None else Layout(chosen)
    except ValueError:
        place = f"{signature.name}.sdpa_convention" if option is None else "option convention"
        known = " or ".join(layout.value for layout in Layout)
        raise BadOption(f"{place} is {chosen!r}, but must be {known}") from None
    if layout == Layout.BHSD:
        return _PyTorch(signature, was_chosen=chosen is not None)
    return _Flash(signature, layout)
