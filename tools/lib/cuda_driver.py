"""This machine's NVIDIA driver and GPUs, and the toolkit that suits them.

As a script it prints the major version of CUDA to use, or nothing without a GPU.
"""

from __future__ import annotations

import ctypes
import os
from typing import NamedTuple

OLDEST_CHIP = 75
CAPABILITY_MAJOR, CAPABILITY_MINOR = 75, 76  # of CUdevice_attribute


class Version(NamedTuple):
    major: int
    minor: int

    def __str__(self) -> str:
        return f"{self.major}.{self.minor}"


OLDEST_DRIVER = Version(12, 2)
OLDEST_TOOLKIT = Version(12, 4)
TESTED_TOOLKITS = (OLDEST_TOOLKIT, Version(12, 8), Version(13, 0))
# The first toolkit that knows each chip after Hopper.
FIRST_TOOLKIT = {
    100: Version(12, 8),
    103: Version(12, 9),
    110: Version(13, 0),
    120: Version(12, 8),
    121: Version(12, 9),
}


class Driver(NamedTuple):
    cuda: Version  # the newest that it serves
    chips: list[int]  # of the GPUs that sdpa-bench supports: 90 is sm_90


def find_driver() -> Driver | None:
    """None where there is no driver that sdpa-bench supports."""
    os.environ.pop("CUDA_VISIBLE_DEVICES", None)  # a build serves every later run
    try:
        library = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return None
    if not hasattr(library, "cuDriverGetVersion"):
        return None

    def ask(function: str, *arguments: int) -> int:
        value = ctypes.c_int()
        return 0 if getattr(library, function)(ctypes.byref(value), *arguments) else value.value

    number = ask("cuDriverGetVersion")
    cuda = Version(number // 1000, number % 1000 // 10)
    if cuda < OLDEST_DRIVER:
        return None
    count = 0 if library.cuInit(0) else ask("cuDeviceGetCount")
    chips = {
        10 * ask("cuDeviceGetAttribute", CAPABILITY_MAJOR, device)
        + ask("cuDeviceGetAttribute", CAPABILITY_MINOR, device)
        for device in (ask("cuDeviceGet", index) for index in range(count))
    }
    return Driver(cuda, sorted(chip for chip in chips if chip >= OLDEST_CHIP))


def toolkit_for(driver: Driver) -> Version:
    """The newest tested toolkit that is not ahead of the driver, unless a GPU needs a later one."""
    behind = [version for version in TESTED_TOOLKITS if version <= driver.cuda]
    needed = [FIRST_TOOLKIT.get(chip, driver.cuda) for chip in driver.chips if chip > 90]
    return max([OLDEST_TOOLKIT, *behind, *needed])


if __name__ == "__main__":
    found = find_driver()
    if found and found.chips:
        print(min(found.cuda, TESTED_TOOLKITS[-1]).major)
