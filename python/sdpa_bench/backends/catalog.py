"""The rows of catalog.json. The program embeds the same file, for its names and devices."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from sdpa_bench.backends.versions import Library


class Row(NamedTuple):
    name: str
    devices: list[str]  # the values of --device that it runs with: "cpu" and "cuda"
    # The rest is for Python backends. A row without a module is backends/DEVICE/NAME.so.
    module: str = ""  # in this package; its `load(use)` returns a Factory
    libraries: Sequence[str] = ()  # keys of LIBRARIES, whose versions are checked in this order
    packages: str = ""  # what pip must install
    cuda_packages: str = ""  # where that differs on CUDA
    call: str = ""  # for any backend that `use` cannot call: what a program calls instead


_CATALOG = json.loads(Path(__file__).with_suffix(".json").read_text())

BACKENDS = {row["name"]: Row(**row) for row in _CATALOG["backends"]}
LIBRARIES = {row["package"]: Library(**row) for row in _CATALOG["libraries"]}
TORCH = LIBRARIES["torch"]
