"""Where the native half of sdpa-bench is, and how to start or load it."""

from __future__ import annotations

import os
import sys
from pathlib import Path

from sdpa_bench import nvidia

_PACKAGE = Path(__file__).resolve().parent


def prefix() -> Path:
    """The folder that has bin/, lib/ and include/. It serves as a CMAKE_PREFIX_PATH."""
    if (_PACKAGE / "_native").is_dir():
        found, cure = _PACKAGE / "_native", "install the package again"
    elif _PACKAGE.match("lib/sdpa-bench/python/sdpa_bench"):
        found, cure = _PACKAGE.parents[3], "build or install it again"
    else:
        checkout = _PACKAGE.parents[1]
        found, cure = checkout / "build", f"run {checkout / 'tools/build'}"
    if not (found / "bin/sdpa-bench").is_file():
        raise FileNotFoundError(f"there is no {found / 'bin/sdpa-bench'}: {cure}")
    return found


def program() -> Path:
    return prefix() / "bin/sdpa-bench"


def environment() -> dict[str, str]:
    """All the variables to start the program with: this process's, and what it knows besides."""
    variables = dict(os.environ)
    if sys.executable and not variables.get("SDPA_PYTHON"):
        variables["SDPA_PYTHON"] = sys.executable
    variables.pop("SDPA_NVIDIA_PATH", None)
    if (_libraries() / "devices/cuda.so").exists() and nvidia.driver_major():
        runtime = _cuda_runtime()
        if runtime:
            variables["SDPA_CUDA_RUNTIME"] = runtime
        major = _major_of(runtime) if runtime else nvidia.choose_major(nvidia.MAJORS)
        variables["SDPA_NVIDIA_PATH"] = ":".join(map(str, nvidia.wheel_folders(major)))
    return variables


def plugin(device: str, name: str) -> Path:
    """A built-in backend's library, for "cpu" or "cuda". NVIDIA's that it needs are then loaded."""
    if device not in ("cpu", "cuda"):
        raise ValueError(f"the device is 'cpu' or 'cuda', not {device!r}")
    runtime = _cuda_runtime() if device == "cuda" else None
    folder = _libraries() / "backends" / (f"cuda-{runtime}" if runtime else device)
    built = {path.stem: path for path in folder.glob("*.so")}
    if name not in built:
        raise FileNotFoundError(
            f"this build of sdpa-bench has no backend {name!r} for {device}; "
            f"it has {', '.join(sorted(built)) or 'none'}"
        )
    if runtime:
        nvidia.load_for(name, _major_of(runtime))
    return built[name]


def _libraries() -> Path:
    return prefix() / "lib/sdpa-bench"


def _major_of(runtime: str) -> int:
    return int(runtime.partition(".")[0])


def _cuda_runtime() -> str | None:
    """Which of a wheel's builds of the CUDA backends to use, as "12.8". Others have only one."""
    built = [path.name.removeprefix("cuda-") for path in _libraries().glob("backends/cuda-*")]
    if not built:
        return None
    asked = os.environ.get("SDPA_CUDA_RUNTIME")
    if asked in built:
        return asked
    if asked:
        raise ValueError(f"SDPA_CUDA_RUNTIME is {' or '.join(sorted(built))}, not {asked!r}")
    by_major = {_major_of(runtime): runtime for runtime in built}
    return by_major[nvidia.choose_major(by_major)]
