"""A user's function with its options and its convention: all that decides how it is called."""

import difflib
from collections.abc import Mapping
from typing import Any

from sdpa_bench.backends.pytorch.conventions import Keywords, Needs, case_keywords, convention_of
from sdpa_bench.backends.pytorch.option_values import option_value
from sdpa_bench.backends.pytorch.scale_keywords import scale_keywords
from sdpa_bench.backends.pytorch.signature import Signature, UserFunction
from sdpa_bench.bridge.exceptions import BadOption

# These are the harness's, and never reach the function.
_OWN_OPTIONS = ("accuracy", "compile", "convention", "device", "export", "rocm_fa_library")


def _without_weights(function: UserFunction) -> UserFunction:
    """Under `return_attn_probs`, FlashAttention 2 returns its weights after the log-sum-exp."""

    def call(*qkv: Any, **keywords: Any) -> Any:
        result = function(*qkv, **keywords)
        return result[:2] if type(result) is tuple else result

    return call


def _option_keywords(signature: Signature, options: Mapping[str, str]) -> dict[str, object]:
    decided = case_keywords(signature)
    free = [p for p in signature.parameters if p not in decided and p not in _OWN_OPTIONS]
    keywords = {}
    for name, text in options.items():
        if name in free:
            default = signature.parameters[name].default
            keywords[name] = option_value(name, text, signature.annotation(name), default)
        elif name in decided:
            raise BadOption(
                f"option {name} would override the case, which decides that keyword; "
                "set the axis instead, with its flag or in the config"
            )
        elif name not in _OWN_OPTIONS:
            known = [*free, *_OWN_OPTIONS]
            near = difflib.get_close_matches(name, known, n=1)
            advice = f"did you mean '{near[0]}'?" if near else f"it takes {', '.join(known)}"
            raise BadOption(
                f"unknown option '{name}': {signature.name}() has no such keyword; {advice}"
            )
    return keywords


class ConfiguredFunction:
    """Raises BadOption."""

    def __init__(self, name: str, function: UserFunction, options: Mapping[str, str]) -> None:
        signature = Signature(name, function)
        self.convention = convention_of(function, signature, options.get("convention"))
        self._options = _option_keywords(signature, options)
        self.scale_keywords = scale_keywords(signature, self.convention.layout, options)
        without_default = (n for n, p in signature.parameters.items() if p.default is p.empty)
        self._options |= dict.fromkeys(self.scale_keywords.intersection(without_default))
        for required in signature.required:
            if required not in self._options and required not in self.convention.supplied:
                raise BadOption(self._lack(signature, required))
        weights = signature.parameters.get("return_attn_probs")
        if weights and self._options.get(weights.name, weights.default):
            function = _without_weights(function)
        self.function = function

    def _lack(self, signature: Signature, parameter: str) -> str:
        lack = f"{signature.name}() needs a value for its parameter {parameter}"
        if parameter in case_keywords(signature) or parameter in _OWN_OPTIONS:
            return (
                f"{lack}, which no option can give. {self.convention.hint or 'Give it a default.'}"
            )
        return f"{lack}; give it a default, or set the option {parameter}"

    def keywords(self, needs: Needs) -> Keywords:
        """Those of the case, and the options. Raises Unsupported."""
        values, merges = self.convention.keywords(needs)
        return Keywords(self._options | values, merges)
