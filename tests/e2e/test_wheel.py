"""A pip install, made from this build. tools/check-install has the routes that compile."""

import json
import os
import shutil
import signal
import subprocess
import sys
import zipfile

import pytest
from conftest import BUILD, ROOT, require
from mock_host import MOCK, cached, cupti_in, host

CASE = ("--shape", "1,2,16,16", "--dtype", "fp32")
RELEASE = ROOT / "tools/release"
needs_kernels = pytest.mark.skipif(
    not any(MOCK.glob("libcudart.so.*")), reason="built without a toolkit"
)


def run(*command, env=None, status=0, cwd="/"):
    variables = {"PATH": os.environ["PATH"], **(env or {})}
    done = subprocess.run(
        list(map(str, command)), capture_output=True, text=True, env=variables, cwd=cwd
    )
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout + done.stderr


def built_major():
    return int(next(MOCK.glob("libcudart.so.*")).suffix[1:])


@pytest.fixture(scope="module")
def venv(tmp_path_factory):
    """Its wheel has the smallest CUDA backend, as if built with two toolkits. One copy is real."""
    require("patchelf")
    folder = tmp_path_factory.mktemp("wheel")
    make = "from scikit_build_core.build import build_wheel; import sys\n"
    make += "build_wheel(sys.argv[1], {'wheel.cmake': 'false', 'wheel.py-api': 'py3'})"
    run(sys.executable, "-c", make, folder, cwd=ROOT)
    (wheel,) = folder.glob("*.whl")
    assert "sdpa_bench/py.typed" in zipfile.ZipFile(wheel).namelist()
    venv = folder / "an environment"
    run(sys.executable, "-m", "venv", "--without-pip", venv)
    pip = (sys.executable, "-m", "pip", "--python", venv / "bin/python")
    run(*pip, "install", "--no-deps", "--no-index", "--no-compile", wheel)

    native = site_of(venv) / "sdpa_bench/_native"
    for component in ("program", "dlpack"):
        run("cmake", "--install", BUILD, "--prefix", native, "--component", component)
    backends = native / "lib/sdpa-bench/backends"
    if (backends / "cuda").exists():
        for version in ("12.8", "13.0"):
            (backends / f"cuda-{version}").mkdir()
            shutil.copy(backends / "cuda/math.so", backends / f"cuda-{version}")
        shutil.rmtree(backends / "cuda")
    sources = ("--deps", cached("SDPA_DEPS"), "--headers", cached("DLPACK_INCLUDE_DIR"))
    run(sys.executable, "-B", RELEASE / "bundle.py", native, *sources)
    yield venv
    shutil.rmtree(folder)


def site_of(venv):
    return next(venv.glob("lib/python*/site-packages"))


@pytest.fixture
def nvidia(venv, tmp_path):
    """Makes a site-packages with a PyTorch for one CUDA, or none, and the mock's libraries in
    NVIDIA's wheels. The mock's folder is then on no search path, but for the driver."""

    def make(driver=580, torch=None, wheels=()):
        site, drivers = tmp_path / "site", tmp_path / "driver"
        drivers.mkdir()
        folder = MOCK / "driver_535" if driver == 535 else MOCK
        (drivers / "libcuda.so.1").symlink_to(folder / "libcuda.so.1")
        if torch:
            (site / "torch").mkdir(parents=True)
            (site / "torch/version.py").write_text(f"cuda: Optional[str] = '{torch}'\n")
        for major in wheels:
            for name, wheel in (("cudart", "cuda_runtime"), ("cublas", "cublas")):
                library = site / "nvidia" / (wheel if major == 12 else "cu13") / "lib"
                library.mkdir(parents=True, exist_ok=True)
                (library / f"lib{name}.so.{major}").symlink_to(next(MOCK.glob(f"lib{name}.so.*")))
        return {**host(), "LD_LIBRARY_PATH": str(drivers), "PYTHONPATH": str(site)}

    return make


def test_the_tree_needs_nothing_of_this_machine(venv):
    native = site_of(venv) / "sdpa_bench/_native"
    check = "import check_wheel, pathlib, sys\n"
    check += "print(*check_wheel.faults_of_tree(pathlib.Path(sys.argv[1])), sep='\\n', end='')"
    assert run(sys.executable, "-Bc", check, native, cwd=RELEASE) == ""
    assert " needs lib" in run(sys.executable, "-Bc", check, BUILD / "bin", cwd=RELEASE)
    assert any(native.glob("lib/sdpa-bench/runtime/libhwy-????????.so.1"))
    assert any(native.glob("share/doc/sdpa-bench/licences/*hwy*/*"))


def test_the_command_runs_our_kernels_with_its_own_python(venv, tmp_path):
    flags = ("--device", "cpu", "--backend", "math,flash", "--out", tmp_path / "out")
    run(venv / "bin/sdpa-bench", "support", *CASE, *flags)
    results = json.loads((tmp_path / "out/results.json").read_text())["results"]
    assert [result["status"] for result in results] == ["ok", "ok"]
    listed = run(venv / "bin/python", "-m", "sdpa_bench", "backends", "--device", "cpu")
    assert f"'{venv}/bin/python' -m pip install torch" in " ".join(listed.split())


def test_the_package_has_the_gate_and_the_plugin_header(venv):
    prefix = run(venv / "bin/sdpa-bench", "--prefix").strip()
    assert prefix == str(site_of(venv) / "sdpa_bench/_native")
    for path in ("include/sdpa_bench/backend.h", "include/dlpack/dlpack.h", "lib/cmake/sdpa-bench"):
        assert os.path.exists(f"{prefix}/{path}")
    run(venv / "bin/python", "-c", "import sdpa_bench.tools.gate.ab, sdpa_bench.tools.gate.nightly")
    assert not (site_of(venv) / "sdpa_bench/tools/hopper").exists()


def test_the_program_inherits_nothing_that_python_changed(tmp_path):
    shutil.copytree(ROOT / "python", tmp_path / "python")
    command = (sys.executable, "-m", "sdpa_bench")
    env = {"PYTHONPATH": str(tmp_path / "python")}
    assert f"run {tmp_path}/tools/build" in run(*command, env=env, status=2)
    program = tmp_path / "build/bin/sdpa-bench"
    program.parent.mkdir(parents=True)
    program.write_text("#!/bin/sh\nenv; grep SigIgn /proc/$$/status\n")
    program.chmod(0o755)
    seen = run(*command, env=env)
    assert "LC_CTYPE" not in seen and f"SDPA_PYTHON={sys.executable}\n" in seen
    ignored = int(seen.split()[-1], 16)
    assert ignored & (1 << signal.SIGPIPE - 1 | 1 << signal.SIGXFSZ - 1) == 0
    seen = run(*command, env={**env, "LC_CTYPE": "C", "SDPA_PYTHON": "mine"})
    assert "LC_CTYPE=C\n" in seen and "SDPA_PYTHON=mine\n" in seen


@needs_kernels
@pytest.mark.parametrize(
    ("machine", "runtime"),
    [
        ({"torch": "12.6", "wheels": (12, 13)}, "12.8"),
        ({"torch": "13.0", "wheels": (12, 13)}, "13.0"),
        ({"torch": "13.0", "wheels": (12, 13), "driver": 535}, "12.8"),
        ({"wheels": (12,)}, "12.8"),
    ],
    ids=str,
)
def test_the_runtime_suits_the_driver_and_pytorch(venv, nvidia, machine, runtime):
    ask = (
        "from sdpa_bench import installation as i; import json; print(json.dumps(i.environment()))"
    )
    env = nvidia(**machine)
    variables = json.loads(run(venv / "bin/python", "-c", ask, env=env))
    assert variables["SDPA_CUDA_RUNTIME"] == runtime
    assert ("cu13" in variables["SDPA_NVIDIA_PATH"]) == (runtime == "13.0")
    assert variables["LD_LIBRARY_PATH"] == env["LD_LIBRARY_PATH"]


@needs_kernels
def test_a_cuda_backend_and_cupti_come_from_nvidias_wheels(venv, nvidia, tmp_path):
    env = nvidia(wheels=[built_major()])
    cupti = cupti_in("cupti" if built_major() == 12 else "cupti-newest")
    folder = next((tmp_path / "site").glob("nvidia/*/lib"))
    (folder / cupti.name).symlink_to(cupti)
    run(venv / "bin/sdpa-bench", "support", *CASE, "--backend", "math", "--out", tmp_path, env=env)
    outcome = json.loads((tmp_path / "results.json").read_text())
    assert [result["status"] for result in outcome["results"]] == ["ok"]
    assert outcome["environment"]["runtime"] == {12: "12.8", 13: "13.0"}[built_major()]
    assert outcome["environment"]["cupti"].startswith(f"{built_major()}.")


@needs_kernels
def test_only_our_cuda_backends_get_the_wheels_on_their_search_path(venv, nvidia, tmp_path):
    python = tmp_path / "python"
    python.write_text(f'#!/bin/sh\nprintf %s "$LD_LIBRARY_PATH" >"{tmp_path}/path"\n')
    python.chmod(0o755)
    env = nvidia(wheels=[built_major()])
    flags = ("--backend", "torch.auto", "--python", python)
    run(venv / "bin/sdpa-bench", "backends", *flags, env=env, status=1)
    assert (tmp_path / "path").read_text() == env["LD_LIBRARY_PATH"]


@needs_kernels
def test_a_plugin_is_ready_to_load(venv, nvidia):
    load = """import ctypes; from sdpa_bench.installation import plugin
for device, name in ("cpu", "flash"), ("cuda", "math"):
    ctypes.CDLL(plugin(device, name)).sdpa_backend
print(open("/proc/self/maps").read())
plugin("cpu", "../cpu/math")"""
    env = nvidia(wheels=[built_major()])
    said = run(venv / "bin/python", "-c", load, env=env, status=1)
    assert f"{MOCK}/libcudart.so" in said
    assert "has no backend '../cpu/math' for cpu; it has flash, math, onednn" in said


@needs_kernels
def test_a_runtime_that_the_wheel_lacks_is_refused(venv):
    env = {**host(), "SDPA_CUDA_RUNTIME": "11.8"}
    said = run(venv / "bin/sdpa-bench", "backends", env=env, status=2)
    assert "SDPA_CUDA_RUNTIME is 12.8 or 13.0, not '11.8'" in said
