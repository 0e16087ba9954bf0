"""Refuses a wheel that is not fit to release. Usage: check_wheel.py WHEEL"""

import math
import os
import re
import sys
import tempfile
import zipfile
from collections.abc import Iterator
from pathlib import Path

from bundle import CXX_RUNTIME, GLIBC, NVIDIA, binaries_in, libraries_of, output_of
from licences import MISSING

# The symbol versions of Ubuntu 22.04.
NEWEST = {"GLIBC": (2, 35), "GCC": (12, 0, 0), "GLIBCXX": (3, 4, 30), "CXXABI": (1, 3, 13)}


def faults_of_tree(prefix: Path) -> Iterator[str]:
    """What keeps an installed tree from working on another machine."""
    for binary in binaries_in(prefix):
        section = output_of("readelf", "--dynamic", binary)
        folders = []
        for folder in ":".join(re.findall(r"R(?:UN)?PATH\).*\[(.*)\]", section)).split(":"):
            found = Path(os.path.normpath(folder.replace("$ORIGIN", str(binary.parent))))
            if folder.startswith("$ORIGIN") and found.is_relative_to(prefix):
                folders.append(found)
            elif folder:
                yield f"{binary.name} looks in {folder}"
        for name in re.findall(r"NEEDED\).*\[(.*)\]", section):
            is_hosts = GLIBC.match(name) or NVIDIA.match(name) or name == CXX_RUNTIME
            if not is_hosts and not any((folder / name).exists() for folder in folders):
                yield f"{binary.name} needs {name}"
    if (missing := prefix / "share/doc/sdpa-bench/licences" / MISSING).exists():
        yield missing.read_text().strip()


def faults_of_versions(prefix: Path) -> Iterator[str]:
    """A library that a PyTorch program loads gets that program's libstdc++, and not ours."""
    guests = [
        *prefix.glob("lib/sdpa-bench/backends/*/*.so"),
        prefix / "lib/sdpa-bench/libsdpa_call.so",
    ]
    guests = [path for path in guests if path.name != "onednn.so"]
    guests += [each for path in guests for each in libraries_of(path).values()]
    for binary in binaries_in(prefix):
        needs = output_of("objdump", "--private-headers", binary).partition("Version References")[2]
        for name, version in re.findall(r"\b([A-Z]+)_([\d.]+)$", needs, re.MULTILINE):
            is_hosts = name in ("GLIBC", "GCC") or binary in guests
            if is_hosts and tuple(map(int, version.split("."))) > NEWEST.get(name, (math.inf,)):
                yield f"{binary.name} needs {name}_{version}, which manylinux_2_35 lacks"


def faults_of_wheel(wheel: Path, folder: Path) -> Iterator[str]:
    if "-py3-none-manylinux" not in wheel.name:
        yield "it is not tagged py3-none-manylinux"
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(folder)
    prefix = folder.resolve() / "sdpa_bench/_native"
    yield from faults_of_tree(prefix)
    yield from faults_of_versions(prefix)
    for part in ("runtime/libdnnl*", "backends/cuda-12.*/flash.so", "backends/cuda-13.*/flash.so"):
        if not any(prefix.glob(f"lib/sdpa-bench/{part}")):
            yield f"it has no {part}"


def main(wheel: str) -> int:
    with tempfile.TemporaryDirectory() as folder:
        faults = list(faults_of_wheel(Path(wheel), Path(folder)))
    for fault in faults:
        print(f"{wheel}: {fault}", file=sys.stderr)
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]) if len(sys.argv) == 2 else __doc__)
