"""Gives a stand-in's functions the signatures that record.py read from the real library."""

import inspect
import json
import os
from functools import wraps
from pathlib import Path

import torch

RECORDED = json.loads(Path(__file__).with_name("signatures.json").read_text())


def release_of(backend):
    """The newest, or with STAND_IN_RELEASE=least, the least."""
    releases = list(RECORDED[backend])
    return releases[0 if os.environ.get("STAND_IN_RELEASE") == "least" else -1]


def version_of(backend):
    return release_of(backend).partition("==")[2]


def signed(backend, name=None):
    """The function gets, by name, the parameters that it lists. No other may be given a value.

    One that it lists with a default may be one that the least release lacks.
    """

    def decorate(function):
        parameters = RECORDED[backend][release_of(backend)][name or function.__qualname__]
        real = inspect.signature(eval(f"lambda {parameters}: None", {"torch": torch}))
        listed = inspect.signature(function).parameters.values()
        own = {p.name for p in listed if p.default is p.empty or p.name in real.parameters}
        assert own <= real.parameters.keys(), own - real.parameters.keys()

        @wraps(function)
        def call(*arguments, **keywords):
            bound = real.bind(*arguments, **keywords)
            assert bound.arguments.keys() <= own, f"it ignores {bound.arguments.keys() - own}"
            bound.apply_defaults()
            return function(**{key: bound.arguments[key] for key in own})

        return call

    return decorate
