"""Copies the licences of what a wheel bundles, from the packages that it was built with."""

import json
import re
import shutil
import subprocess
from functools import cache
from pathlib import Path

# One header of each library that is compiled in.
HEADERS = (
    "CLI/CLI.hpp",
    "boost/version.hpp",
    "dlpack/dlpack.h",
    "eigen3/Eigen/Core",
    "fmt/core.h",
    "hwy/highway.h",
    "nlohmann/json.hpp",
)
# The same for what tools/setup takes from wheels, below its folder.
WHEELS = (
    "cuda/nvidia_cudnn_frontend-*.dist-info",
    "device/nvidia_nvtx*.dist-info",
)
LICENCE = re.compile(r"licen[cs]e|notice|thirdparty", re.IGNORECASE)
MISSING = "MISSING.txt"


@cache
def conda_packages(environment: Path) -> list[dict]:
    return [json.loads(path.read_text()) for path in environment.glob("conda-meta/*.json")]


def from_conda(file: Path) -> tuple[str, list[Path]] | None:
    for environment in file.parents:
        for package in conda_packages(environment):
            if str(file.relative_to(environment)) in package["files"]:
                unpacked = Path(package.get("link", {}).get("source", "/nonexistent"))
                texts = [
                    *unpacked.glob("info/licenses/**/*"),
                    *unpacked.glob("share/licenses/**/*"),
                ]
                # Such a package leaves its licence to that of the shared library.
                return package["name"].partition("-devel")[0], texts
    return None


def from_debian(file: Path) -> tuple[str, list[Path]] | None:
    if not shutil.which("dpkg-query"):
        return None
    names = [
        str(file),
        str(file).removeprefix("/usr"),
    ]  # /lib is a link, which dpkg does not follow
    found = subprocess.run(["dpkg-query", "--search", *names], capture_output=True, text=True)
    package = found.stdout.partition(":")[0]
    notice = Path("/usr/share/doc", package, "copyright")
    if not package or not notice.exists():
        return None
    cited = re.findall(r"/usr/share/common-licenses/[\w.-]*\w", notice.read_text(errors="replace"))
    return package, [notice, *map(Path, set(cited))]


def copy_licences(libraries: list[Path], headers: Path, deps: Path, folder: Path) -> None:
    """A local install may lack some, so those are listed for a release to refuse."""
    files = [path.resolve() for path in (*libraries, *(headers / name for name in HEADERS))]
    packages = [from_conda(file) or from_debian(file) or (file.name, []) for file in files]
    for wheel in (path for pattern in WHEELS for path in deps.glob(pattern)):
        texts = [path for path in wheel.rglob("*") if LICENCE.search(path.name)]
        packages.append((wheel.name.partition("-")[0], texts))
    packages.append(("vega", [Path(__file__).with_name("vega-licences.txt")]))

    folder.mkdir(parents=True, exist_ok=True)
    for name, texts in packages:
        for text in filter(Path.is_file, texts):
            (folder / name).mkdir(exist_ok=True)
            shutil.copyfile(text, folder / name / text.name)
    if missing := sorted({name for name, _ in packages if not (folder / name).exists()}):
        (folder / MISSING).write_text(f"No licence was found for: {', '.join(missing)}\n")
