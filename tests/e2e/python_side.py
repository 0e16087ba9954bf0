"""Reaches into the Python backends: in this process, or in their workers."""

import importlib
import sys
from pathlib import Path

from conftest import BUILD

PACKAGE = BUILD / "lib/sdpa-bench/python"
STAND_INS = Path(__file__).parent / "functions/vendors"

sys.path.append(str(PACKAGE))


def module(name):
    return importlib.import_module(f"sdpa_bench.{name}")


def patched(folder, source):
    """An environment in which each Python worker first runs `source`."""
    (folder / "sitecustomize.py").write_text(source)
    return {"PYTHONPATH": f"{folder}:{PACKAGE}"}


class Host:
    """Keeps a backend's notes."""

    threads, device_id = 1, 0

    def __init__(self, on_cuda=False, **options):
        self.on_cuda, self.given, self.notes = on_cuda, options, {}
        self.note = self.notes.__setitem__

    def option(self, key, *allowed):
        return self.given.get(key)

    def options(self):
        return self.given

    def flag(self, key):
        return self.option(key) == "true"


def problem_of(q, k, v, out=None, **axes):
    """A forward case on PyTorch tensors, which must outlive it."""
    abi, view = module("bridge.abi"), module("bridge.dlpack").View
    given = {abi.Role.Q: q, abi.Role.K: k, abi.Role.V: v, abi.Role.OUT: out}
    capsules = {role: x.__dlpack__() for role, x in given.items() if x is not None}
    defaults = {"window": 0, "page_size": 0, "dropout": 0.0, "softcap": 0.0, "lengths": []}
    defaults |= {"causal": abi.Causal.NONE, "pass_": abi.Pass.FORWARD, "scale": q.size(3) ** -0.5}
    extents = *q.shape[:2], k.size(1), q.size(2), k.size(2), q.size(3), v.size(3)
    tensors = {role: view.of_capsule(capsule) for role, capsule in capsules.items()}
    return module("bridge.problem").Problem(*extents, **defaults | axes, tensors=tensors)
