"""PyTorch's devices: whether one can be used, waiting for it, and watching its memory."""

import re
import warnings

import torch

from sdpa_bench.backends.memory import ResidentWatch, Watch
from sdpa_bench.bridge.backend import Host
from sdpa_bench.bridge.errors import Refusal, refusals
from sdpa_bench.bridge.exceptions import Unsupported


def capability(device: torch.device) -> int | None:
    """75 for sm_75; None on any device but NVIDIA's."""
    if device.type != "cuda" or torch.version.hip:
        return None
    major, minor = torch.cuda.get_device_capability(device)
    return 10 * major + minor


def cudnn_version() -> int:
    """Refuses where PyTorch has no cuDNN, or has loaded an older one than it was built for."""
    with refusals(Refusal(RuntimeError, "cuDNN version incompatibility")):
        version = torch.backends.cudnn.version()
    if version is None:
        raise Unsupported(f"PyTorch {torch.__version__} was built without cuDNN")
    return version


def _has_code_for(found: int) -> bool:
    """Machine code runs on later chips of its own generation, and PTX on any later chip."""
    built = re.findall(r"(sm|compute)_(\d+)", " ".join(torch.cuda.get_arch_list()))
    return any(
        int(number) <= found and (kind == "compute" or int(number) // 10 == found // 10)
        for kind, number in built
    )


def _start_gpu(device: torch.device, host: Host) -> None:
    cure = "Install a build for this GPU and its driver's CUDA version, from pytorch.org"
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        available = torch.cuda.is_available()
    if not available and torch.version.cuda and host.on_cuda:
        said = "".join(f" {str(warning.message).partition('. ')[0]}." for warning in caught)
        raise Unsupported(
            f"PyTorch {torch.__version__} is built for CUDA {torch.version.cuda}, and cannot use "
            f"this GPU.{said} {cure}"
        )
    if not available and not (torch.version.cuda or torch.version.hip):
        raise Unsupported(f"PyTorch {torch.__version__} is built for the CPU only. {cure}")
    if not available:
        raise Unsupported(f"PyTorch {torch.__version__} finds no GPU")
    torch.cuda.set_device(device)
    found = capability(device)
    if found is None:
        host.note("rocm", torch.version.hip)
        return
    if not _has_code_for(found):
        raise Unsupported(f"PyTorch {torch.__version__} has no code for sm_{found}. {cure}")
    host.note("cuda", torch.version.cuda)
    try:
        host.note("cudnn", cudnn_version())
    except Unsupported as refusal:  # only torch.cudnn needs it
        host.note("cudnn", f"unusable: {refusal}")


def start(device: torch.device, host: Host) -> torch.device:
    if device.type == "cuda":
        device = torch.device("cuda", device.index or 0)
        _start_gpu(device, host)
    elif device.type != "cpu":
        module = getattr(torch, device.type, None)
        if module is None or not module.is_available():
            raise Unsupported(f"PyTorch {torch.__version__} finds no device of type {device.type}")
    return device


def synchronize(device: torch.device) -> None:
    if device.type != "cpu":
        wait = getattr(torch, device.type).synchronize
        wait() if device.index is None else wait(device)


class _AllocatorWatch(Watch):
    """Of the current GPU."""

    def _restart(self) -> int:
        torch.cuda.reset_peak_memory_stats()
        return torch.cuda.memory_allocated()

    def _highest(self) -> int:
        return torch.cuda.max_memory_allocated()


def watch_memory(device: torch.device, is_own_device: bool) -> Watch | None:
    if device.type == "cuda":
        return _AllocatorWatch()
    return None if is_own_device else ResidentWatch.start()
