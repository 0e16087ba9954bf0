"""Finds NVIDIA's libraries among this interpreter's wheels, without importing PyTorch."""

from __future__ import annotations

import ctypes
import os
import re
import sys
from collections.abc import Iterable
from functools import cache
from pathlib import Path

MAJORS = (12, 13)
# The wheels for CUDA 12 have a folder each. Later ones share one, but for cuDNN.
_FOLDERS_OF_12 = ("cuda_runtime", "cublas", "cuda_cupti", "cuda_nvrtc")
# What each backend links besides the runtime, in an order in which they load.
_LINKED = {
    "math": ("libcublas.so.{}",),
    "cudnn": ("libcublasLt.so.{}", "libnvrtc.so.{}", "libcudnn.so.9"),
}


@cache
def driver_major() -> int:
    """The newest major version of CUDA that the driver serves, or 0. It starts no GPU."""
    version = ctypes.c_int()
    try:
        ctypes.CDLL("libcuda.so.1").cuDriverGetVersion(ctypes.byref(version))
    except (OSError, AttributeError):
        return 0
    return version.value // 1000


def wheel_folders(major: int) -> list[Path]:
    """Those with libraries for that version of CUDA, in the order of `sys.path`."""
    folders = []
    for site in _sites():
        names = list(_FOLDERS_OF_12) if major == 12 else [f"cu{major}"]
        if any(site.glob(f"nvidia_cudnn_cu{major}-*.dist-info")):  # all versions share the folder
            names.append("cudnn")
        folders += [site / "nvidia" / name / "lib" for name in names]
    return [folder for folder in folders if folder.is_dir()]


def choose_major(offered: Iterable[int]) -> int:
    """Of those that the driver serves: PyTorch's, else the newest with a runtime in the wheels,
    else the newest with one in the system, else the newest."""
    newest_first = sorted(offered, reverse=True)
    served = [major for major in newest_first if major <= driver_major()] or newest_first[-1:]
    if len(served) == 1:
        return served[0]
    for is_there in (_is_pytorchs, _is_in_wheels, _is_in_system):
        for major in filter(is_there, served):
            return major
    return served[0]


def load_for(backend: str, major: int) -> None:
    """Loads what a built-in backend links: the process's copy, the wheels', or the system's."""
    for pattern in ("libcudart.so.{}", *_LINKED.get(backend, ())):
        name = pattern.format(major)
        if _loads(name, os.RTLD_NOLOAD):
            continue
        try:
            ctypes.CDLL(_in_wheels(name, major) or name)
        except OSError as error:
            package = f"nvidia-cudnn-cu{major}" if "cudnn" in name else f"'sdpa-bench[cu{major}]'"
            raise OSError(f"{backend} needs {name} ({error}): pip install {package}") from error


def _sites() -> list[Path]:
    return [Path(entry) for entry in dict.fromkeys(sys.path) if os.path.isabs(entry)]


def _loads(name: str, mode: int = 0) -> bool:
    try:
        ctypes.CDLL(name, mode)
    except OSError:
        return False
    return True


def _in_wheels(name: str, major: int) -> str | None:
    files = (folder / name for folder in wheel_folders(major))
    return next((str(file) for file in files if file.exists()), None)


def _is_pytorchs(major: int) -> bool:
    for file in (site / "torch/version.py" for site in _sites()):
        if file.is_file():
            return bool(re.search(rf"^cuda\b.*= *['\"]{major}\.", file.read_text(), re.MULTILINE))
    return False


def _is_in_wheels(major: int) -> bool:
    return _in_wheels(f"libcudart.so.{major}", major) is not None


def _is_in_system(major: int) -> bool:
    return _loads(f"libcudart.so.{major}")
