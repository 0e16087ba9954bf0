"""Chooses a CUDA toolkit and cuDNN to build with. Usage: toolkit.py DEPS [VERSION|none|off] [NVCC]

It prints lines of KEY=VALUE, which tools/setup, tools/build and cmake/Cuda.cmake read:

  nvcc, version, host_compiler    the toolkit, if one fits
  cudnn_include, cudnn_library    a cuDNN for that toolkit, if there is one
  passed_over                     each toolkit or cuDNN that does not fit, and why
  wanted                          the toolkit to install, where a GPU or VERSION calls for one
  host_refused                    set where that one is installed and compiles nothing here
"""

from __future__ import annotations

import hashlib
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from cuda_driver import OLDEST_TOOLKIT, Driver, Version, find_driver, toolkit_for

OLDEST_CUDNN = Version(9, 14)
TRIAL = """#include <cublas_v2.h>
#include <cuda_bf16.h>
#include <span>
__global__ void kernel() {}
int main() { kernel<<<1, 1>>>(); return cublasDestroy(nullptr); }
"""
ASK_CUDNN = """import ctypes, sys
cudnn = ctypes.CDLL(sys.argv[1])
print(cudnn.cudnnGetVersion(), cudnn.cudnnGetCudartVersion())"""


class Unfit(Exception):
    """Why a toolkit or a cuDNN is passed over."""


class CannotCompile(Unfit):
    pass


def tell(key: str, value: object) -> None:
    print(f"{key}={value}")


def output_of(*command: object) -> str:
    """Raises Unfit, with the line that says most, where the command fails."""
    try:
        done = subprocess.run(list(map(str, command)), capture_output=True, errors="replace")
    except OSError as error:
        raise Unfit(f"it cannot be started: {error.strerror}") from error
    if done.returncode == 0:
        return done.stdout + done.stderr
    lines = done.stderr.strip().splitlines() or [f"it exits with status {done.returncode}"]
    telling = (line for line in lines if re.search("error|fatal|cannot", line, re.IGNORECASE))
    raise Unfit(next(telling, lines[-1]).strip())


def programs(names: Iterable[object]) -> list[Path]:
    """Those that exist, each once. The file itself may be a link to ccache, so it stays."""
    paths = (Path(found) for name in names if name and (found := shutil.which(str(name))))
    return list(dict.fromkeys(path.parent.resolve() / path.name for path in paths))


def compilers(deps: Path, preferred: str) -> list[Path]:
    def newest_first(folder: Path) -> list[Path]:
        return sorted(folder.glob("cuda-*/bin/nvcc"), reverse=True)

    homes = [home for home in (os.environ.get("CUDA_HOME"), "/usr/local/cuda") if home]
    system = ["nvcc", *(f"{home}/bin/nvcc" for home in homes), *newest_first(Path("/usr/local"))]
    named = os.environ.get("CUDACXX")
    return programs([preferred, *([named] if named else system), *newest_first(deps)])


def version_of(nvcc: Path) -> Version:
    release = re.search(r"release (\d+)\.(\d+)", output_of(nvcc, "--version"))
    if not release:
        raise Unfit("it does not tell its version")
    return Version(int(release[1]), int(release[2]))


def require_fit(nvcc: Path, version: Version, driver: Driver | None) -> None:
    if version < OLDEST_TOOLKIT:
        raise Unfit(f"CUDA {version} is older than {OLDEST_TOOLKIT}")
    if driver is None:
        return
    if version.major > driver.cuda.major:
        raise Unfit(f"a driver for CUDA {driver.cuda} cannot run CUDA {version}")
    known = output_of(nvcc, "--list-gpu-code").split()
    for chip in driver.chips:
        if f"sm_{chip}" not in known:
            raise Unfit(f"CUDA {version} does not know this GPU, sm_{chip}")


def find_host_compiler(nvcc: Path, deps: Path) -> Path:
    """One with which nvcc builds a program. That is remembered until one of their files changes."""
    names = [os.environ.get("CUDAHOSTCXX"), os.environ.get("CXX"), "g++"]
    errors = []
    for host in programs([*names, *(f"g++-{release}" for release in range(15, 11, -1))]):
        with tempfile.TemporaryDirectory() as folder:
            source = Path(folder, "trial.cu")
            source.write_text(TRIAL)
            command = [nvcc, "-ccbin", host, "-std=c++20", source, "-o", source.with_suffix("")]
            command += ["-lcublas", "-lcudart"]
            try:
                folders = re.findall(r'"-[IL]([^"]+)"', output_of(*command, "--dryrun"))
                files = sorted(
                    {path for path in (nvcc, host, *map(Path, folders)) if path.exists()}
                )
                state = repr([(path, path.stat().st_mtime_ns) for path in files])
                passed = deps / "trials" / hashlib.sha256(state.encode()).hexdigest()
                if not passed.exists():
                    output_of(*command)
            except Unfit as error:
                errors.append(f"with {host.name}, {error}".replace(f"{folder}/", ""))
                continue
        with suppress(OSError):
            passed.parent.mkdir(parents=True, exist_ok=True)
            passed.touch()
        return host
    raise CannotCompile(f"it cannot build a program: {errors[0] if errors else 'there is no g++'}")


def cudnns(nvcc: Path, version: Version, deps: Path) -> Iterator[tuple[Path, Path]]:
    """Each cuDNN 9 as its folder of headers and its library."""
    named = [Path(folder) for folder in [os.environ.get("CUDNN_PATH")] if folder]
    system = f"{os.uname().machine}-linux-gnu"
    ours = deps / f"cudnn-{version.major}/nvidia/cudnn"
    for root in (*named, nvcc.parents[1], Path("/usr/local"), Path("/usr"), ours):
        headers = [root / folder / "cudnn_graph.h" for folder in ("include", f"include/{system}")]
        libraries = [
            root / folder / "libcudnn.so.9" for folder in ("lib", "lib64", f"lib/{system}")
        ]
        header, library = (next(filter(Path.exists, paths), None) for paths in (headers, libraries))
        if header and library:
            yield header.parent, library


def require_cudnn_fit(library: Path, toolkit: Version) -> None:
    number, cuda = map(int, output_of(sys.executable, "-c", ASK_CUDNN, library).split()[:2])
    version = Version(number // 10000, number // 100 % 100)
    if version < OLDEST_CUDNN:
        raise Unfit(f"cuDNN {version} is older than {OLDEST_CUDNN}")
    if cuda // 1000 != toolkit.major:
        raise Unfit(f"this cuDNN is for CUDA {cuda // 1000}, and the toolkit is {toolkit}")


def choose_cudnn(nvcc: Path, version: Version, deps: Path) -> None:
    for headers, library in cudnns(nvcc, version, deps):
        try:
            require_cudnn_fit(library, version)
        except Unfit as why:
            tell("passed_over", f"{library}: {why}")
        else:
            tell("cudnn_include", headers)
            tell("cudnn_library", library)
            return


def choose(deps: Path, asked: Version | None, preferred: str) -> None:
    # A version that is asked for may be meant for another machine.
    driver = None if asked else find_driver()
    wanted = toolkit_for(driver) if driver and driver.chips else asked
    if wanted:
        tell("wanted", wanted)
    for nvcc in compilers(deps, preferred):
        try:
            version = version_of(nvcc)
            if asked and version != asked:
                raise Unfit(f"it is CUDA {version}, and SDPA_CUDA asks for {asked}")
            require_fit(nvcc, version, driver)
            host = find_host_compiler(nvcc, deps)
        except Unfit as why:
            tell("passed_over", f"{nvcc}: {why}")
            if isinstance(why, CannotCompile) and nvcc.parents[1] == deps / f"cuda-{wanted}":
                tell("host_refused", 1)
        else:
            tell("nvcc", nvcc)
            tell("version", version)
            tell("host_compiler", host)
            choose_cudnn(nvcc, version, deps)
            return


def main(deps: str, setting: str = "", preferred: str = "") -> int:
    numbers = re.fullmatch(r"(\d+)\.(\d+)", setting)
    asked = Version(int(numbers[1]), int(numbers[2])) if numbers else None
    if setting not in ("", "none", "off") and (asked is None or asked < OLDEST_TOOLKIT):
        print(
            f"SDPA_CUDA is off, none, or a version from {OLDEST_TOOLKIT} on, not '{setting}'",
            file=sys.stderr,
        )
        return 2
    if setting == "off":
        tell("off", 1)
    elif setting != "none":
        choose(Path(deps).resolve(), asked, preferred)
    return 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
