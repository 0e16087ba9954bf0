"""What a Python backend implements: the plugin ABI, with objects and exceptions."""

import os
import shlex
import sys
from abc import ABC, abstractmethod
from typing import TYPE_CHECKING

from sdpa_bench import abi, dlpack

if TYPE_CHECKING:
    from sdpa_bench.problem import Problem


class Unsupported(Exception):
    """Refuses a case or, while a backend starts, all of them. The message says why."""


class WrongDevice(Unsupported):
    """The backend was not made for this device. That alone fails no run that names it."""


class BadOption(Exception):
    """Stops the run before it begins, as any bad input does."""


def require_capability(found: int | None, least: int, what: str) -> None:
    """`found` is 75 on sm_75, and None on any device but NVIDIA's."""
    if found is not None and found < least:
        raise WrongDevice(f"{what} needs sm_{least} or later, and this GPU is sm_{found}")


def require_dtype(found: int | None, dtype: str, what: str = "bf16") -> None:
    """Before sm_80, a GPU has no bf16 arithmetic."""
    if dtype == "bf16":
        require_capability(found, 80, what)


def install_command(packages: str) -> str:
    return f"{shlex.quote(sys.executable)} -m pip install {packages}"


def _encode(text: object) -> bytes:
    return str(text).encode(errors="backslashreplace")


class Host:
    def __init__(self, address: int) -> None:
        self._host = abi.SdpaHost.from_address(address)
        self.threads: int = self._host.threads
        self.on_cuda: bool = self._host.device.device_type == dlpack.CUDA
        self.device_id: int = self._host.device.device_id

    def option(self, key: str, *allowed: str) -> str | None:
        raw = self._host.option(key.encode())
        value = None if raw is None else os.fsdecode(raw)
        if allowed and value not in (None, *allowed):
            raise BadOption(f"option {key} is '{value}', but must be {' or '.join(allowed)}")
        return value

    def flag(self, key: str) -> bool:
        value = self.option(key) or "false"
        if value.lower() not in ("true", "yes", "on", "false", "no", "off"):
            raise BadOption(f"option {key} is '{value}', but must be true or false")
        return value.lower() in ("true", "yes", "on")

    def explain(self, reason: str) -> None:
        self._host.explain(_encode(reason))

    def note(self, key: str, value: object) -> None:
        self._host.note(key.encode(), _encode(value))


class Plan(ABC):
    """A backend's state for one case."""

    reads_in_place = False  # then it needs no `upload` between timed calls

    @abstractmethod
    def run(self, call: abi.SdpaCall) -> None: ...

    def forward(self, call: abi.SdpaCall) -> None:
        raise Unsupported("it has no backward pass")

    def output(self, role: abi.Role) -> object | None:
        """A DLPack capsule, or None where the harness's own buffer is the output."""
        return None

    def upload(self) -> None:
        return None

    def replan(self, problem: "Problem") -> None:
        """For a backend that `replans`: the mask, lengths, page table and sinks have changed."""
        return

    def synchronize(self) -> None:
        return None

    def peak_memory(self) -> int:
        return -1


class Backend(ABC):
    description: str
    features: abi.Feature
    own_device: str | None = None
    replans = False  # otherwise it is prepared again

    def accept(self, problem: "Problem") -> None:
        """Raises Unsupported. The tensors have no data yet."""
        return

    @abstractmethod
    def prepare(self, problem: "Problem") -> Plan: ...

    def newly_loaded_files(self) -> list[str]:
        """The user's files of code that have been loaded since the last call."""
        return []

    def free_memory(self) -> None:
        """Called after each case, once its plan is gone."""
        return
