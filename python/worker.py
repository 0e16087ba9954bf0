"""Serves one Python backend to the harness. Usage: worker.py LIBRARY BACKEND"""

import ctypes
import gc
import io
import os
import sys

from sdpa_bench.backends import loader
from sdpa_bench.bridge import abi
from sdpa_bench.bridge.plugin import Bridge
from sdpa_bench.confinement import confine_imports


def main(library_path: str, use: str) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(line_buffering=True)  # so that a crash loses no line
    confine_imports()
    # The framework comes first, so that it binds to its own C++ and CUDA libraries.
    # Its import makes many objects that last, which the collector would walk again and again.
    gc.disable()
    bridge = Bridge(loader.load(use))
    gc.enable()
    library = ctypes.CDLL(library_path, mode=os.RTLD_LOCAL)
    library.sdpa_worker_main.argtypes = [abi.Entry]
    return library.sdpa_worker_main(abi.Entry(bridge.entry))


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    sys.exit(main(*sys.argv[1:]))
