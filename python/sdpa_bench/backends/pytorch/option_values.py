"""An option's text as the value that a Python parameter expects."""

import ast
import types
import typing
from collections.abc import Callable, Sequence
from contextlib import suppress
from enum import Enum
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import torch

from sdpa_bench.bridge.exceptions import BadOption


class _Reader(NamedTuple):
    what: str
    read: Callable[[str], object]  # raises one of _FAILURES


_FAILURES = (ValueError, KeyError, SyntaxError, TypeError)
_TRUTH = {"true": True, "false": False}
_SWITCH = _TRUTH | {"yes": True, "on": True, "1": True, "no": False, "off": False, "0": False}
_NONE = dict.fromkeys(("none", "null"))


def _word(words: dict[str, Any], text: str) -> object:
    return words[text] if text in words else words[text.lower()]


def _sequence(kind: Callable[[Sequence[object]], object], text: str) -> object:
    value = ast.literal_eval(text)
    if not isinstance(value, tuple | list):
        raise ValueError(text)
    return kind(value)


def _dtype(text: str) -> torch.dtype:
    dtype = vars(torch)[text.removeprefix("torch.")]
    if not isinstance(dtype, torch.dtype):
        raise ValueError(text)
    return dtype


# In the order in which a union's types are tried.
_READERS: dict[object, _Reader] = {
    types.NoneType: _Reader("none", partial(_word, _NONE)),
    int: _Reader("a whole number", int),
    float: _Reader("a number", float),
    bool: _Reader("true or false", partial(_word, _SWITCH)),
    tuple: _Reader("a tuple, such as (64,32)", partial(_sequence, tuple)),
    list: _Reader("a sequence, such as (64,32)", partial(_sequence, list)),
    torch.dtype: _Reader("a dtype, such as float16", _dtype),
    Path: _Reader("a path", Path),
    str: _Reader("text", str),
}
_GUESSES = [
    _Reader("true or false", partial(_word, _TRUTH)),
    *(_READERS[kind] for kind in (types.NoneType, int, float, tuple, str)),
]


def _choice(words: dict[str, object]) -> _Reader:
    return _Reader(" or ".join(words), partial(_word, words))


def _readers(annotation: object) -> list[_Reader]:
    """Empty where the annotation says nothing that text can follow."""
    origin, parts = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is typing.Annotated:
        return _readers(parts[0])
    if origin is typing.Literal:
        spelled = (v if isinstance(v, str) else str(v).lower() for v in parts)
        return [_choice(dict(zip(spelled, parts, strict=True)))]
    if origin in (typing.Union, types.UnionType):
        each = [_readers(part) for part in parts]
        order = list(_READERS.values())
        found = [reader for readers in each for reader in readers] if all(each) else []
        return sorted(found, key=lambda reader: order.index(reader) if reader in order else -1)
    if isinstance(annotation, type) and issubclass(annotation, Enum):
        return [_choice({name.lower(): value for name, value in annotation.__members__.items()})]
    return [reader for kind, reader in _READERS.items() if kind is (origin or annotation)]


def option_value(name: str, text: str, annotation: object, default: object) -> object:
    """By the annotation, else by the default's type, else by the text's looks."""
    # A default of 0 need not mean that 0.5 is wrong.
    by_default = (
        [] if default is None else _readers(int | float if type(default) is int else type(default))
    )
    readers = _readers(annotation) or by_default or _GUESSES
    if default is None and _READERS[types.NoneType] not in readers:
        readers = [_READERS[types.NoneType], *readers]
    for reader in readers:
        with suppress(*_FAILURES):
            return reader.read(text)
    wanted = " or ".join(reader.what for reader in readers)
    raise BadOption(f"option {name} is '{text}', but must be {wanted}")
