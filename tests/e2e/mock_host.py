"""Makes a process see one of the hosts of tests/mock_gpu."""

import re
from pathlib import Path

import pytest
from conftest import BUILD, TEST_PLUGINS

MOCK = TEST_PLUGINS / "mock_gpu"
CMAKE_CACHE = BUILD / "CMakeCache.txt"

needs_mock = pytest.mark.skipif(not MOCK.exists(), reason="built without the CUDA device")


def cached(name):
    """The value of one of the build's CMake variables, or None."""
    found = re.search(rf"^{name}:\w+=(.*)", CMAKE_CACHE.read_text(), re.M)
    return found and found[1]


def installed(folder):
    """A folder of tools/setup's."""
    return Path(cached("SDPA_DEPS"), folder)


def cupti_in(folder):
    return next(installed(folder).glob("nvidia/*/lib/libcupti.so.*"))


def host(driver=580, **settings):
    """The environment. `chip="sm_75"` stands for SDPA_MOCK_CHIP, and so on."""
    folders = [MOCK / "driver_535", MOCK] if driver == 535 else [MOCK]
    return {
        "LD_LIBRARY_PATH": ":".join(map(str, folders)),
        "CUDA_VISIBLE_DEVICES": "0,1",
        **{f"SDPA_MOCK_{name.upper()}": str(value) for name, value in settings.items()},
    }
