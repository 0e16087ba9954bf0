"""The parameters of a user's function."""

import inspect
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from inspect import Parameter
from typing import Any

import torch

UserFunction = Callable[..., Any]

_BY_NAME = (Parameter.POSITIONAL_OR_KEYWORD, Parameter.KEYWORD_ONLY)
_BY_PLACE = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)


def _after_qkv(parameters: Iterable[Parameter]) -> list[Parameter]:
    return [p for place, p in enumerate(parameters) if place >= 3 or p.kind not in _BY_PLACE]


class Signature:
    """All but Q, K and V, which are the first three whatever their names."""

    def __init__(self, name: str, function: UserFunction) -> None:
        self.name = name
        self._target = function.forward if isinstance(function, torch.nn.Module) else function
        try:
            inner = _after_qkv(inspect.signature(self._target).parameters.values())
            outer = inspect.signature(self._target, follow_wrapped=False).parameters.values()
        except ValueError:  # a built-in, such as scaled_dot_product_attention itself
            inner = [Parameter("keywords", Parameter.VAR_KEYWORD)]
            outer = inspect.Signature().parameters.values()
        self.parameters = {p.name: p for p in inner if p.kind in _BY_NAME}
        self.takes_any = any(p.kind == Parameter.VAR_KEYWORD for p in inner)
        # A decorator may supply what the function inside it requires.
        self.required = [
            p.name for p in _after_qkv(outer) if p.default is p.empty and p.kind in _BY_NAME
        ]

    def annotation(self, name: str) -> object:
        """Evaluated, if it was written as a string and can be."""
        annotation = self.parameters[name].annotation
        if not isinstance(annotation, str):
            return annotation
        inner = self._target.func if isinstance(self._target, partial) else self._target
        with suppress(Exception):  # such as a name that is imported only for type checking
            return eval(annotation, dict(getattr(inspect.unwrap(inner), "__globals__", {})))
        return Parameter.empty
