"""Which CUDA toolkit the set-up and the build take, on mock drivers, with stand-ins for nvcc and
for the installers."""

import os
import re
import shutil
import subprocess
import sys

import pytest
from conftest import ROOT
from mock_host import cached, host, needs_mock

pytestmark = needs_mock

# A toolkit's version is in the name of its folder.
NVCC = """#!/bin/sh
home=$(dirname "$(dirname "$0")")
version=${home##*-}
case $1 in
  --version) echo "Cuda compilation tools, release $version, V$version.1" ;;
  --list-gpu-code)
    echo sm_75 sm_80 sm_90
    case $version in 12.8) echo sm_100 sm_120 ;; 12.9 | 13.*) echo sm_100 sm_103 sm_120 ;; esac ;;
  *) if [ -e "$home/broken" ] || { [ "$REFUSES" ] && [ "${2#*toolchain}" = "$2" ]; }; then
       echo "host_config.h: error: unsupported GNU version" >&2 && exit 1
     fi ;;
esac
"""
CONDA = """#!/bin/sh
mkdir -p "$5/bin"
case $5 in
  */cuda-*) [ ! "$OFFLINE" ] && cp "$(dirname "$0")/../nvcc" "$5/bin" ;;
  */toolchain) touch "$5/bin/g++" && chmod +x "$5/bin/g++" ;;
esac
"""
PIP = '#!/bin/sh\nmkdir -p "$5"\n'


class Machine:
    """Has every package but CUDA's, and no toolkit until one is added."""

    def __init__(self, folder):
        self.folder, self.deps = folder, folder / "deps"
        self.script("nvcc", NVCC)
        self.script("bin/micromamba", CONDA)
        self.script(
            "bin/dpkg-query", f"#!/bin/sh\nsed 's/^/installed /' {ROOT}/tools/packages/*.apt"
        )
        self.script("bin/apt-get", "#!/bin/sh\nexit 1")
        self.script("deps/pip/bin/pip", PIP)
        self.script("deps/pip/bin/python", "#!/bin/sh\n")
        (folder / "bin/python3").symlink_to(sys.executable)
        self.env = {
            "PATH": f"{folder}/bin:{os.environ['PATH']}",
            "SDPA_DEPS": str(self.deps),
            "CUDACXX": "no-such-nvcc",
        }

    def script(self, name, text):
        (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        (self.folder / name).write_text(text)
        (self.folder / name).chmod(0o755)

    def add_toolkit(self, version, broken=False):
        self.script(f"system-{version}/bin/nvcc", NVCC)
        self.env["CUDACXX"] = str(self.folder / f"system-{version}/bin/nvcc")
        if broken:
            (self.folder / f"system-{version}/broken").touch()

    def run(self, *command, **env):
        return subprocess.run(command, env={**self.env, **env}, capture_output=True, text=True)

    def set_up(self, **env):
        done = self.run(ROOT / "tools/setup", **env)
        assert done.returncode == 0, done.stderr
        return done.stderr


@pytest.fixture
def machine(tmp_path):
    return Machine(tmp_path)


def toolkits_in(said):
    return re.findall(r"Installing into .*: cuda-version=(\S+) ", said)


@pytest.mark.parametrize(
    ("cuda", "chip", "version"),
    [
        (12020, "sm_80", "12.4"),
        (12060, "sm_90", "12.4"),
        (12080, "sm_75", "12.8"),
        (12090, "sm_120", "12.8"),
        (13000, "sm_100", "13.0"),
        (13020, "sm_90", "13.0"),
    ],
)
def test_a_driver_without_a_toolkit_gets_one_that_it_can_run(machine, cuda, chip, version):
    gpu = host(cuda=cuda, chip=chip)
    said = machine.set_up(**gpu)
    assert toolkits_in(said) == [version]
    assert "libcublas-dev" in said and "cuda-cupti" in said
    assert "Installing" not in machine.set_up(**gpu)


def test_cudnn_is_installed_for_the_toolkits_major_version(machine):
    machine.add_toolkit("99.0")  # for which this machine surely has none
    assert "nvidia-cudnn-cu99==" in machine.set_up(**host(cuda=99000))


@pytest.mark.parametrize(
    ("toolkit", "broken", "gpu", "why", "installed"),
    [
        ("12.0", False, {"cuda": 12040}, "CUDA 12.0 is older than 12.4", "12.4"),
        ("13.0", False, {"driver": 535}, "a driver for CUDA 12.2 cannot run CUDA 13.0", "12.4"),
        ("12.6", False, {"cuda": 12080, "chip": "sm_120"}, "not know this GPU, sm_120", "12.8"),
        ("13.0", True, {}, "unsupported GNU version", "13.0"),
    ],
)
def test_a_toolkit_that_does_not_fit_is_passed_over(machine, toolkit, broken, gpu, why, installed):
    machine.add_toolkit(toolkit, broken)
    said = machine.set_up(**host(**gpu))
    assert why in said
    assert toolkits_in(said) == [installed]


def test_nothing_large_is_installed_needlessly(machine):
    for gpu in (host(faults="no_gpu"), host(chip="sm_70"), host(faults="old_driver")):
        assert toolkits_in(machine.set_up(**gpu)) == []
    assert toolkits_in(machine.set_up(**host(), SDPA_CUDA="none")) == []
    assert toolkits_in(machine.set_up(**host(), SDPA_PACKAGES="none")) == []
    machine.add_toolkit("12.8")
    assert toolkits_in(machine.set_up(**host(535))) == []


def test_a_version_can_be_asked_for(machine):
    machine.add_toolkit("13.0")
    assert toolkits_in(machine.set_up(SDPA_CUDA="12.8")) == ["12.8"]
    for bad in ("11.8", "twelve"):
        done = machine.run(ROOT / "tools/setup", SDPA_CUDA=bad)
        assert done.returncode == 2
        assert f"a version from 12.4 on, not '{bad}'" in done.stderr


def test_a_failed_install_stops_only_a_version_that_was_asked_for(machine):
    said = machine.set_up(**host(535), OFFLINE="1")
    assert "CUDA 12.4 could not be set up" in said and "put its nvcc on the PATH" in said
    assert machine.run(ROOT / "tools/setup", SDPA_CUDA="12.4", OFFLINE="1").returncode == 2
    assert toolkits_in(machine.set_up(**host(535))) == ["12.4"]


def test_an_nvcc_that_refuses_the_systems_compiler_gets_conda_forges(machine):
    said = machine.set_up(**host(535), REFUSES="1")
    assert "gxx=13" in said and "could not be set up" not in said


def test_the_build_notices_toolkits_and_survives_bad_ones(machine):
    """With the project's scripts and search for CUDA, around no sources."""
    project = machine.folder / "project"
    for name in ("tools", "cmake"):
        shutil.copytree(ROOT / name, project / name)
    shutil.copy(ROOT / "CMakePresets.json", project)
    (project / "CMakeLists.txt").write_text("""
        cmake_minimum_required(VERSION 3.25)
        project(empty C CXX)
        include(cmake/Options.cmake)
        include(cmake/Cuda.cmake)
        file(WRITE found "${CUDAToolkit_VERSION}|${SDPA_NO_TOOLKIT}|${MY_OPTION}")
    """)

    def build(**env):
        done = machine.run(project / "tools/build", **host(faults="no_gpu"), **env)
        assert done.returncode == 0, done.stderr
        return (project / "found").read_text().split("|")

    assert build() == ["", "no nvcc was found", ""]
    machine.run("cmake", project / "build", "-DMY_OPTION=kept")
    machine.add_toolkit("11.8")
    assert "CUDA 11.8 is older than 12.4" in build()[1]
    machine.add_toolkit("12.8", broken=True)
    assert "unsupported GNU version" in build()[1]
    nvcc = cached("CMAKE_CUDA_COMPILER") or pytest.skip("built without a toolkit")
    version, reason, option = build(CUDACXX=nvcc)
    assert version in machine.run(nvcc, "--version").stdout
    assert (bool(version), reason, option) == (True, "", "kept")
    assert build(CUDACXX="removed") == ["", "no nvcc was found", "kept"]
