"""The keywords by which a user's function asks for a quantised operand's codes and scales."""

from collections.abc import Collection
from inspect import Parameter

from sdpa_bench.backends.pytorch.conventions import Layout
from sdpa_bench.backends.pytorch.signature import Signature
from sdpa_bench.bridge.problem import QKV

SCALES = dict(zip(QKV, ("q_scale", "k_scale", "v_scale"), strict=True))
# FlashAttention 3's, for Q, K and V in fp8.
DESCALES = dict(zip(QKV, ("q_descale", "k_descale", "v_descale"), strict=True))


def _is_neutral(default: object) -> bool:
    """Any other default shows the parameter to be the function's own."""
    if type(default) in (int, float):
        return default == 1
    return default is None or default is Parameter.empty


def scale_keywords(signature: Signature, layout: Layout, options: Collection[str]) -> set[str]:
    """Those that the function names, and that no option has taken for a value of its own."""
    known = {*SCALES.values(), *(() if layout == Layout.BHSD else DESCALES.values())}
    named = (p for p in signature.parameters.values() if p.name in known)
    return {p.name for p in named if p.name not in options and _is_neutral(p.default)}
