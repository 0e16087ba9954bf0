"""Runs the built CUDA backends: on the mock GPU, whose runtime interprets them, and on a GPU."""

import json

import pytest
from mock_host import MOCK, host

NO_TOOLKIT = pytest.mark.skipif(
    not (MOCK / "libcudart.so").exists(), reason="built without a CUDA toolkit"
)
PLACES = [pytest.param("mock", marks=NO_TOOLKIT), pytest.param("gpu", marks=pytest.mark.gpu)]
on_both = pytest.mark.parametrize("place", PLACES)


def environment(place="mock", **settings):
    """A GPU takes none of the mock's settings."""
    return {} if place == "gpu" else host(**settings)


def supported(bench, place, backend, sweeps, *, mock=None, **options):
    """The outcome of `support`. `mock` has the mock's settings."""
    config = {
        "backends": [{"name": "tested", "use": str(backend), "options": options}],
        "sweeps": [{"name": f"sweep{index}", **sweep} for index, sweep in enumerate(sweeps)],
    }
    env = environment(place, **(mock or {}))
    return bench("support", "--allow-code", config=json.dumps(config), device="cuda", env=env)


def verified(*arguments, **options):
    """The same, where every result is right."""
    outcome = supported(*arguments, **options)
    assert outcome.results
    faults = [(r["id"], r["reason"]) for r in outcome.results if r["status"] != "ok"]
    assert not faults, faults
    return outcome


def never_run(log, family):
    """The kernels that the mock's `kernels` log lists in a namespace, and that were not run."""
    events = [line.split() for line in log.read_text().splitlines()]
    listed = {name for event, name in events if event == "has" and family in name}
    assert listed
    return listed - {name for event, name in events if event == "ran"}
