"""How a user's function is told of a case: in PyTorch's words, or in FlashAttention's."""

from abc import ABC, abstractmethod
from enum import Enum
from functools import partial
from inspect import Parameter
from typing import NamedTuple

from sdpa_bench.backends.as_mask import WINDOWS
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
# Both conventions have these, but a function gets one only if it names it.
_VARIANTS: dict[str, object] = {
    "attention_chunk": 0,
    "prefix": 0,
    "alibi_slopes": None,
    "indices": None,
    "mask_mod": None,
}
_NO_WINDOW = (-1, -1)
_NEUTRAL = {
    **_STANDARD,
    **_VARIANTS,
    "window_size": _NO_WINDOW,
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
    "window_size": _NO_WINDOW,
    "softcap": 0.0,
}
_FLASH_NEUTRAL = {**_FLASH_STANDARD, **_VARIANTS, "learnable_sink": None, "block_table": None}
_OFFSETS = ("cu_seqlens_q", "cu_seqlens_k", "max_seqlen_q", "max_seqlen_k")
_SHARED_OFFSETS = ("cu_seqlens", "max_seqlen")

_CASE_KEYWORDS = frozenset({*_NEUTRAL, *_FLASH_NEUTRAL, *_OFFSETS, *_SHARED_OFFSETS})

# Together these say which keys a row sees. If a function lacks one, `attn_mask` says them all.
_BAND = {
    "is_causal",
    "bottom_right",
    "window",
    "window_size",
    "attention_chunk",
    "prefix",
    "lengths",
}
# Only a function with one of these gets `attn_mask` beside `is_causal`.
_BEYOND_PYTORCH = {"bottom_right", "window", "lengths"}
_TENSORS = {
    "attn_mask": Role.MASK,
    "sinks": Role.SINKS,
    "lengths": Role.LENGTHS,
    "page_table": Role.PAGE_TABLE,
}
# The axes that each keyword says.
_AXES_OF = {
    "window": ("window",),
    "window_size": WINDOWS,
    "attention_chunk": ("attention_chunk",),
    "prefix": ("prefix",),
    "alibi_slopes": ("alibi",),
    "indices": ("topk",),
    "mask_mod": ("mask_mod",),
}
MASK_MOD = object()  # stands for the user's function


def _is_namesake(parameter: Parameter) -> bool:
    """Whether its default shows it to be the function's own, as `prefix="out"` does."""
    name, default = parameter.name, parameter.default
    if name not in (*_VARIANTS, "window_size") or default is None or default is Parameter.empty:
        return False
    if name == "mask_mod":
        return not callable(default)
    if name == "window_size":
        return not isinstance(default, tuple | list)
    return type(default) is not type(_VARIANTS[name])


def case_keywords(signature: Signature) -> frozenset[str]:
    """The case decides these, so that no option may."""
    own = {name for name, each in signature.parameters.items() if _is_namesake(each)}
    return _CASE_KEYWORDS - (own & _VARIANTS.keys())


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
    sides: tuple[int, int] = _NO_WINDOW  # only without causality
    attention_chunk: int = 0
    prefix: int = 0
    has_mask_mod: bool = False

    @staticmethod
    def of(problem: Problem) -> "Needs":
        return Needs(
            scale=problem.scale,
            has_default_scale=problem.has_default_scale,
            causal=problem.causal,
            is_square=problem.is_square,
            is_grouped=problem.heads != problem.kv_heads,
            dropout=problem.dropout,
            tensors=frozenset(problem.tensors),
            window=problem.window,
            softcap=problem.softcap,
            sides=(problem.window_left, problem.window_right),
            attention_chunk=problem.attention_chunk,
            prefix=problem.prefix,
            has_mask_mod=bool(problem.mask_mod),
        )

    def as_one_mask(self) -> "Needs":
        """As a model gives a case whose causality and rules are all in its mask."""
        plain = self._replace(window=0, sides=_NO_WINDOW, attention_chunk=0, prefix=0)
        return plain._replace(causal=Causal.NONE, tensors=frozenset({Role.MASK}))

    @property
    def variants(self) -> dict[str, object]:
        """The keywords that are alike in all conventions, but for `mask_mod`."""
        values = {
            "window_size": self.sides != _NO_WINDOW and self.sides,
            "attention_chunk": self.attention_chunk,
            "prefix": self.prefix,
        }
        roles = {"alibi_slopes": Role.ALIBI_SLOPES, "indices": Role.INDICES}
        given: dict[str, object] = {name: value for name, value in values.items() if value}
        return given | {name: role for name, role in roles.items() if role in self.tensors}


class Keywords(NamedTuple):
    values: dict[str, object]  # a role stands for its tensor
    merges: bool = False  # `attn_mask` says all that is hidden, and ALiBi unless it has slopes

    @property
    def native_axes(self) -> list[str]:
        """Those that needed no mask. `indices` can stand for the rules that hide keys."""
        given = (name for name in _AXES_OF if self.values.get(name) not in (None, 0, _NO_WINDOW))
        axes = [axis for name in given for axis in _AXES_OF[name]]
        return axes if self.merges else [*axes, *WINDOWS, "attention_chunk", "prefix"]


class Convention(ABC):
    layout: Layout
    supplied: set[str]  # the keywords that it gives to a function that requires them
    _optional = frozenset(_VARIANTS)  # a default of None says that these are not in use
    hint = ""  # for a function that seems to be of another convention

    def __init__(
        self, signature: Signature, standard: dict[str, object], neutral: dict[str, object]
    ) -> None:
        self._name = signature.name
        self._neutral = neutral
        parameters = signature.parameters.items()
        self._named = {name: p.default for name, p in parameters if not self._is_own(p)}
        self._defaults = (standard if signature.takes_any else {}) | self._named
        self.supplied = set(neutral)

    def _is_own(self, parameter: Parameter) -> bool:
        return _is_namesake(parameter)

    @abstractmethod
    def keywords(self, needs: Needs) -> Keywords:
        """Raises Unsupported."""

    def offsets(self, rows: object, keys: object, seq_q: int, seq_kv: int) -> dict[str, object]:
        """The keywords that say where the entries of packed tensors start."""
        values = zip(
            (*_OFFSETS, *_SHARED_OFFSETS), (rows, keys, seq_q, seq_kv, rows, seq_q), strict=True
        )
        return {name: value for name, value in values if name in self._defaults}

    def _without_band(self, given: dict[str, object], needs: Needs) -> dict[str, object]:
        """ALiBi stays only if the keywords that are left put the diagonal in the same place."""
        has_lengths = "lengths" in given and "page_table" not in given
        is_moved = not needs.is_square and (needs.causal == Causal.TOP_LEFT or has_lengths)
        dropped = {*_BAND, "causal", *(["alibi_slopes"] if is_moved else [])}
        if "page_table" in given:
            dropped.remove("lengths")
        return {name: value for name, value in given.items() if name not in dropped}

    def _indices_say_enough(self, given: dict[str, object], needs: Needs) -> bool:
        """They list all that a row sees, so a function with them needs no word for the band."""
        rest = self._without_band(given, needs).keys()
        has_all = rest <= self._defaults.keys() and "alibi_slopes" not in given.keys() - rest
        return "indices" in given and has_all and not given.keys() <= self._defaults.keys()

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
            and not (name in self._optional and self._defaults[name] in (None, (None, None)))
        }
        return overrides | given


class _PyTorch(Convention):
    layout = Layout.BHSD
    _optional = frozenset({*_VARIANTS, "window_size"})

    def __init__(self, signature: Signature, was_chosen: bool) -> None:
        super().__init__(signature, _STANDARD, _NEUTRAL)
        signs = [p for p in signature.parameters if p in _CASE_KEYWORDS and p not in _NEUTRAL]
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
        given |= needs.variants
        taken = self._defaults.keys()
        if "window" in given and "window" not in taken and "window_size" in taken:
            given["window_size"] = (needs.window - 1, 0)
            del given["window"]
        if needs.has_mask_mod and "mask_mod" in taken:
            given["mask_mod"] = MASK_MOD
            del given["attn_mask"]
        if "page_table" not in taken:
            given.pop("page_table", None)
        elif "page_table" in given:
            given["lengths"] = Role.LENGTHS  # a table does not tell how full its last page is
        if self._indices_say_enough(given, needs):
            return Keywords(self._completed(self._without_band(given, needs), needs))
        lacking = given.keys() & {*_BAND, "alibi_slopes", "indices"} - {"is_causal"} - taken
        # PyTorch's signature allows a mask or the causal flag, but not both.
        has_both = {"attn_mask", "is_causal"} <= given.keys() and not taken & _BEYOND_PYTORCH
        merges = bool(lacking) or has_both
        if merges:
            if "attn_mask" not in taken and lacking - _BEYOND_PYTORCH:
                lack = " or ".join(sorted(lacking))
                raise Unsupported(f"{self._name}() has no parameter {lack}, and no attn_mask")
            rest = self._without_band(given, needs)
            given = {name: value for name, value in rest.items() if name not in lacking}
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

    def _is_own(self, parameter: Parameter) -> bool:
        return parameter.name != "window_size" and _is_namesake(parameter)

    def _refuse_the_unsayable(self, needs: Needs) -> None:
        if Role.MASK in needs.tensors and not needs.has_mask_mod:
            raise Unsupported(f"the convention {self.layout.value} has no mask")
        if Role.PAGE_TABLE in needs.tensors:
            raise Unsupported(f"the convention {self.layout.value} has no pages")
        if needs.sides != _NO_WINDOW and "window_size" not in self._named:
            raise Unsupported(f"{self._name}() has no parameter window_size")
        if Role.LENGTHS in needs.tensors and self.layout != Layout.PACKED:
            raise Unsupported("the convention bshd has no lengths; the convention packed has")
        if needs.is_square:
            return
        if self._shares_offsets and self.layout == Layout.PACKED:
            raise Unsupported("with one cu_seqlens, it needs as many queries as keys")
        if needs.causal == Causal.BOTTOM_RIGHT and self._is_top_left:
            raise Unsupported("is_causal aligns the diagonal at the top left only")
        needs_diagonal = needs.window or needs.attention_chunk or Role.ALIBI_SLOPES in needs.tensors
        if needs.causal == Causal.TOP_LEFT and (needs_diagonal or not self._is_top_left):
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
        given |= needs.variants | ({"mask_mod": MASK_MOD} if needs.has_mask_mod else {})
        if self._indices_say_enough(given, needs):
            given = self._without_band(given, needs)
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
