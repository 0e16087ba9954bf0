"""Makes an installed tree need only the host's glibc, C++ runtime and NVIDIA's libraries.

The other libraries are copied into lib/sdpa-bench/runtime. Each gets a name of its own there: a
process holds one library of a name, and a user's Python may have loaded another version.
libstdc++ keeps its name, since a process must hold only one. What a Python loads needs no new
one: see cmake/Isolation.cmake.
"""

import argparse
import hashlib
import os
import re
import shutil
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from licences import copy_licences

GLIBC = re.compile(r"ld-linux|lib(c|m|mvec|dl|rt|pthread|util|gcc_s)\.so")
NVIDIA = re.compile(r"lib(cuda|cudart|cublas|cublasLt|cudnn|cupti|nvrtc)\.so")
CXX_RUNTIME = "libstdc++.so.6"


def output_of(*command: object) -> str:
    # What counts is where a binary was linked, not where this shell would send it.
    variables = {name: value for name, value in os.environ.items() if not name.startswith("LD_")}
    return subprocess.check_output(list(map(str, command)), text=True, env=variables)


def binaries_in(folder: Path) -> Iterator[Path]:
    for path in sorted(filter(Path.is_file, folder.rglob("*"))):
        with path.open("rb") as file:
            if file.read(4) == b"\x7fELF":
                yield path


def libraries_of(binary: Path) -> dict[str, Path]:
    """The file behind each name that it loads, directly or not."""
    found = re.findall(r"^\s*(\S+) => (/.*) \(0x", output_of("ldd", binary), re.MULTILINE)
    return {name: Path(path).resolve() for name, path in found}


def has_nvidia_library(folder: str) -> bool:
    return os.path.isabs(folder) and any(NVIDIA.match(p.name) for p in Path(folder).glob("lib*"))


def is_the_systems(library: Path) -> bool:
    return library.match("/usr/lib*/*") or library.match("/usr/lib/*-linux-gnu/*")


@dataclass
class Bundle:
    folder: Path
    patchelf: str
    strip: str
    keeps_toolkit: bool
    copies: dict[Path, str] = field(default_factory=dict)  # each original's new name

    def relink(self, binary: Path, libraries: dict[str, Path]) -> None:
        renamed = []
        for name in output_of(self.patchelf, "--print-needed", binary).split():
            if GLIBC.match(name) or NVIDIA.match(name):
                continue
            if name not in libraries:
                raise SystemExit(f"bundle.py: {binary} needs {name}, which was not found")
            if name != CXX_RUNTIME:
                renamed += ["--replace-needed", name, self.copy(name, libraries)]
            elif not is_the_systems(libraries[name]):
                self.copy(name, libraries)
        if renamed:
            output_of(self.patchelf, *renamed, binary)

        folders = [f"$ORIGIN/{os.path.relpath(self.folder, binary.parent)}"]
        # As in cmake/Targets.cmake, LD_LIBRARY_PATH may choose CUDA's libraries and no others.
        is_cuda = binary.name == "cuda.so" or binary.parent.name.startswith("cuda")
        if is_cuda and self.keeps_toolkit:
            before = output_of(self.patchelf, "--print-rpath", binary).strip().split(":")
            folders += filter(has_nvidia_library, before)
        kind = [] if is_cuda else ["--force-rpath"]
        output_of(self.patchelf, *kind, "--set-rpath", ":".join(folders), binary)

    def copy(self, name: str, libraries: dict[str, Path]) -> str:
        original = libraries[name]
        if original not in self.copies:
            digest = hashlib.sha256(original.read_bytes()).hexdigest()[:8]
            own = name if name == CXX_RUNTIME else name.replace(".so", f"-{digest}.so", 1)
            self.copies[original] = own
            copy = self.folder / own
            if copy != original:
                shutil.copyfile(original, copy)
            output_of(self.strip, "--strip-unneeded", copy)
            if own != name:
                output_of(self.patchelf, "--set-soname", own, copy)
            self.relink(copy, libraries)
        return self.copies[original]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prefix", type=Path)
    parser.add_argument("--patchelf", default="patchelf")
    parser.add_argument("--strip", default="strip")
    parser.add_argument("--deps", type=Path, required=True, help="the folder of tools/setup")
    parser.add_argument("--headers", type=Path, required=True, help="of the libraries compiled in")
    parser.add_argument("--archives", type=Path, nargs="*", default=[], help="those linked in")
    arguments = parser.parse_args()

    prefix = arguments.prefix.resolve()
    runtime = prefix / "lib/sdpa-bench/runtime"
    runtime.mkdir(exist_ok=True)
    onednns = list(runtime.iterdir())
    ours = {path: libraries_of(path) for path in binaries_in(prefix) if path not in onednns}
    # Kernels that were built here go on using this machine's toolkit.
    keeps_toolkit = (prefix / "lib/sdpa-bench/backends/cuda").exists()
    bundle = Bundle(runtime, arguments.patchelf, arguments.strip, keeps_toolkit)
    for binary, libraries in ours.items():
        if binary.parent.name.startswith("cuda-"):  # `cmake --install` strips only its own
            output_of(arguments.strip, binary)
        bundle.relink(binary, libraries)
    for path in onednns:
        if path.name not in bundle.copies.values():
            path.unlink()

    originals = [
        arguments.deps / "onednn/lib" / path.name if path in onednns else path
        for path in bundle.copies
    ]
    copy_licences(
        [*originals, *arguments.archives],
        arguments.headers,
        arguments.deps,
        prefix / "share/doc/sdpa-bench/licences",
    )


if __name__ == "__main__":
    main()
