"""What a Python backend implements: the plugin ABI, with objects and exceptions."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable

from sdpa_bench.bridge import abi, dlpack
from sdpa_bench.bridge.exceptions import BadOption, Unsupported
from sdpa_bench.bridge.problem import KV_FEATURES, SCALE_OF, Problem

# Any other tensor has the problem's type, unless it is the mask or is quantised.
_FIXED_DTYPES = {
    abi.Role.LSE: "fp32",
    abi.Role.SINKS: "fp32",
    abi.Role.STATE: "fp32",
    abi.Role.ALIBI_SLOPES: "fp32",
    abi.Role.INDICES: "int32",
    abi.Role.LENGTHS: "int32",
    abi.Role.PAGE_TABLE: "int32",
    **dict.fromkeys(SCALE_OF.values(), "fp32"),
}


def _encode(text: object) -> bytes:
    return str(text).encode(errors="backslashreplace")


def read_flag(key: str, text: str | None) -> bool:
    value = text or "false"
    if value.lower() not in ("true", "yes", "on", "false", "no", "off"):
        raise BadOption(f"option {key} is '{value}', but must be true or false")
    return value.lower() in ("true", "yes", "on")


class Host:
    def __init__(self, address: int) -> None:
        self._host = abi.SdpaHost.from_address(address)
        self.threads: int = self._host.threads
        self.on_cuda: bool = self._host.device.device_type == dlpack.CUDA
        self.device_id: int = self._host.device.device_id

    def option(self, key: str, *allowed: str) -> str | None:
        raw = self._host.option(os.fsencode(key))
        value = None if raw is None else os.fsdecode(raw)
        if allowed and value not in (None, *allowed):
            choices = " or ".join(filter(None, (", ".join(allowed[:-1]), allowed[-1])))
            raise BadOption(f"option {key} is '{value}', but must be {choices}")
        return value

    def flag(self, key: str) -> bool:
        return read_flag(key, self.option(key))

    def options(self) -> dict[str, str]:
        """All that were given. The caller must then refuse those that it does not know."""
        given = {
            key: self.option(key) for key in os.environ.get("SDPA_OPTIONS", "").split("\n")[:-1]
        }
        return {key: value for key, value in given.items() if value is not None}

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

    def replan(self, problem: Problem) -> None:
        """For a backend that `replans`: the inputs besides Q, K and V have changed."""
        return

    def synchronize(self) -> None:
        return None

    def peak_memory(self) -> int:
        return -1


class Backend(ABC):
    """It lists by name what it implements, so that it refuses whatever is added later."""

    description: str
    features: abi.Feature
    dtypes: tuple[str, ...]  # of the output and of an additive mask; `features` has those of codes
    own_device: str | None = None
    replans = False  # otherwise it is prepared again

    def accept(self, problem: Problem) -> None:
        """Raises Unsupported. The tensors have no data yet, and `check_dtypes` comes afterwards."""
        return

    def check_dtypes(self, problem: Problem) -> None:
        mask = problem.tensors.get(abi.Role.MASK)
        if problem.dtype not in self.dtypes or (mask and mask.dtype not in ("bool", *self.dtypes)):
            listed = " and ".join(filter(None, (", ".join(self.dtypes[:-1]), self.dtypes[-1])))
            raise Unsupported(f"it takes {listed} only")
        types = _FIXED_DTYPES | self._types_of_codes(problem)
        # Scales first, since they decide what is wanted of the others.
        for role in sorted(problem.tensors, key=lambda role: role not in SCALE_OF.values()):
            view = problem.tensors[role]
            wanted = types.get(role, problem.dtype)
            if role != abi.Role.MASK and view.dtype != wanted:
                raise Unsupported(f"it needs {role.name} in {wanted}, not in {view.dtype}")

    def _types_of_codes(self, problem: Problem) -> dict[abi.Role, str]:
        """Empty unless it has the feature for them."""
        if problem.is_fp8:
            codes, feature = "fp8_e4m3", abi.Feature.FP8
        else:
            codes, feature = problem.kv_dtype, KV_FEATURES.get(problem.kv_dtype, abi.Feature(0))
        return dict.fromkeys(problem.quantised if feature & self.features else (), codes)

    @abstractmethod
    def prepare(self, problem: Problem) -> Plan: ...

    def newly_loaded_files(self) -> list[str]:
        """The user's files of code that have been loaded since the last call."""
        return []

    def free_memory(self) -> None:
        """Called after each case, once its plan is gone."""
        return


Factory = Callable[[Host], Backend]
