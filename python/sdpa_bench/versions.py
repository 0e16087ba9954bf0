"""The least version of each library."""

import importlib
import importlib.metadata
import math
import re
from typing import NamedTuple

from sdpa_bench.backend import Unsupported, install_command


def is_at_least(version: str, least: str) -> bool:
    """Compares the numbers that `least` has. NVIDIA's 2.5.0a0+e000cf0 thus counts as 2.5."""
    parts = re.match(r"(\d+)\.(\d+)(?:\.(\d+))?(?:b(\d+))?", version)
    if not parts:
        return False
    major, minor, patch, beta = parts.groups()
    found = [int(major), int(minor), int(patch or 0), int(beta) if beta else math.inf]
    return found >= [int(number) for number in re.findall(r"\d+", least)]


class Library(NamedTuple):
    name: str
    package: str  # as pip knows it
    least: str
    module: str = ""  # whose __version__ to read; else the package's metadata tells

    def version(self) -> str:
        if self.module:
            return str(importlib.import_module(self.module).__version__)
        return importlib.metadata.version(self.package)

    def is_at_least(self, least: str) -> bool:
        return is_at_least(self.version(), least)

    def require(self, least: str = "", user: str = "this backend") -> None:
        least = least or self.least
        if not self.is_at_least(least):
            command = install_command(f"'{self.package}>={least}'")
            raise Unsupported(
                f"{self.name} {self.version()} is too old: {user} needs {least} or later. "
                f"Upgrade it with: {command}"
            )


TORCH = Library("PyTorch", "torch", "2.5", "torch")
JAX = Library("JAX", "jax", "0.6", "jax")
ONNX = Library("ONNX", "onnx", "1.18", "onnx")
ONNX_RUNTIME = Library("ONNX Runtime", "onnxruntime", "1.25", "onnxruntime")
FLASH_ATTN2 = Library("FlashAttention", "flash-attn", "2.7")
FLASH_ATTN4 = Library("FlashAttention", "flash-attn-4", "4.0.0b43")
FLASHINFER = Library("FlashInfer", "flashinfer-python", "0.6", "flashinfer")
TTNN = Library("TT-NN", "ttnn", "0.81")
