"""The memory that is free, and a library's peak.

A watch starts once the adapter has made its own masks and buffers.
"""

import ctypes
import re
import sys
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from sdpa_bench.backends import driver

_GROUPS = Path("/sys/fs/cgroup")
# For each version of control groups: the folder, and the files of the limit and of what is in use.
_GROUP_FILES = (
    ("", "memory.max", "memory.current"),
    ("memory", "memory.limit_in_bytes", "memory.usage_in_bytes"),
)


def _counts(file: Path) -> dict[str, int]:
    return {name: int(n) for name, n in re.findall(r"(\w+):? +(\d+)", file.read_text())}


def available_bytes() -> int:
    """Of the host, within the limits of this process's control groups."""
    left, groups = [sys.maxsize], {Path("/")}
    with suppress(OSError, KeyError):
        left.append(_counts(Path("/proc/meminfo"))["MemAvailable"] * 1024)
        lines = Path("/proc/self/cgroup").read_text()
        for own in map(Path, re.findall(r"^\d+:(?:memory)?:(/.*)", lines, re.MULTILINE)):
            groups |= {own, *own.parents}
    for group in groups:
        for version, *names in _GROUP_FILES:
            folder = _GROUPS / version / group.relative_to("/")
            with suppress(OSError, KeyError, ValueError):  # no such group, or no limit
                limit, used = (int((folder / name).read_text()) for name in names)
                counts = _counts(folder / "memory.stat")
                left.append(limit - used + counts.get("total_cache", counts.get("file", 0)))
    return min(left)


class Watch(ABC):
    def __init__(self) -> None:
        self._earlier_peak = 0
        self._held = self._restart()

    @abstractmethod
    def _restart(self) -> int:
        """Forgets the peak so far, and gives the bytes in use."""

    @abstractmethod
    def _highest(self) -> int: ...

    def peak_bytes(self) -> int:
        return max(self._earlier_peak, self._highest() - self._held)

    @contextmanager
    def paused(self) -> Iterator[None]:
        """For work of the adapter's own."""
        self._earlier_peak = self.peak_bytes()
        yield
        self._restart()


class ResidentWatch(Watch):
    """The process's resident memory, without the pages of files, which are libraries' code."""

    _CLEAR_REFS = Path("/proc/self/clear_refs")

    @classmethod
    def start(cls) -> "ResidentWatch | None":
        """None in a sandbox that does not let a process reset its peak."""
        try:
            return cls()
        except (OSError, KeyError):
            return None

    @staticmethod
    def _status_bytes(field: str) -> int:
        status = Path("/proc/self/status").read_text(errors="replace")
        kib = dict(re.findall(r"(\w+):\s+(\d+) kB", status))
        return (int(kib[field]) - int(kib["RssFile"])) * 1024

    def _restart(self) -> int:
        ctypes.CDLL(None).malloc_trim(0)  # or freed memory could be used again unseen
        self._CLEAR_REFS.write_text("5")
        return self._status_bytes("VmRSS")

    def _highest(self) -> int:
        return self._status_bytes("VmHWM")


class ArenaWatch(Watch):
    """The GPU's memory in use, which is the peak of a library that gives none back."""

    def _restart(self) -> int:
        return driver.used_bytes()

    def _highest(self) -> int:
        return driver.used_bytes()
