"""The Python backends by name."""

import importlib
import os
from functools import partial
from typing import NamedTuple, NoReturn

from sdpa_bench import versions
from sdpa_bench.backend import Host, Unsupported, install_command
from sdpa_bench.bridge import Factory
from sdpa_bench.versions import TORCH, Library


class _Entry(NamedTuple):
    module: str  # its `load(use)` returns a Factory
    libraries: tuple[Library, ...]
    packages: str  # what pip must install
    cuda_packages: str = ""  # where that differs on CUDA


_FUNCTION = _Entry("pytorch.function", (TORCH,), "torch")
_ENTRIES = {
    **{
        f"torch.{name}": _Entry("pytorch.sdpa", (TORCH,), "torch")
        for name in ("math", "efficient", "flash", "cudnn", "auto")
    },
    "torch.flex": _Entry("pytorch.flex", (TORCH,), "torch"),
    "onnxruntime": _Entry(
        "peers.onnx_runtime",
        (versions.ONNX, versions.ONNX_RUNTIME),
        "onnx onnxruntime",
        "onnx 'onnxruntime-gpu[cuda,cudnn]'",
    ),
    "jax": _Entry("peers.jax_attention", (versions.JAX,), "jax", "'jax[cuda12]'"),
    "flash_attn2": _Entry(
        "peers.flash_attention2",
        (versions.FLASH_ATTN2, TORCH),
        "torch flash-attn --no-build-isolation",
    ),
    "flash_attn3": _Entry(
        "peers.flash_attention3",
        (TORCH,),
        "--no-build-isolation ./hopper  # with torch, in a clone of Dao-AILab/flash-attention",
    ),
    "flash_attn4": _Entry(
        "peers.flash_attention4", (versions.FLASH_ATTN4, TORCH), "--pre flash-attn-4"
    ),
    "flashinfer": _Entry(
        "peers.flash_infer", (versions.FLASHINFER, TORCH), "torch flashinfer-python"
    ),
    "ttnn": _Entry("peers.tenstorrent", (versions.TTNN, TORCH), "torch ttnn"),
}


def _fail(error: Exception, _: Host) -> NoReturn:
    raise error


def _configure_jax(on_cuda: bool) -> None:
    """JAX reads these as it is imported."""
    os.environ["JAX_PLATFORMS"] = "cuda" if on_cuda else "cpu"
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # backends share the GPU
    if "SDPA_THREADS" in os.environ:
        os.environ["PJRT_NPROC"] = os.environ["SDPA_THREADS"]


def load(use: str) -> Factory:
    """Imports a backend's framework. A failure waits in the factory, until it can be told."""
    entry = _FUNCTION if ":" in use else _ENTRIES.get(use)
    if entry is None:
        return partial(_fail, Unsupported(f"there is no Python backend '{use}'"))
    on_cuda = os.environ.get("SDPA_DEVICE", "cpu").startswith("cuda")
    if use == "jax":
        _configure_jax(on_cuda)
    try:
        for library in entry.libraries:
            library.require()
        return importlib.import_module(f"sdpa_bench.{entry.module}").load(use)
    except ModuleNotFoundError as error:
        command = install_command((on_cuda and entry.cuda_packages) or entry.packages)
        return partial(_fail, Unsupported(f"{error}. Install it with: {command}"))
    except Exception as error:
        return partial(_fail, error)
