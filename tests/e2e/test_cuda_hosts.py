"""Old drivers, other CUPTIs, and GPUs that cannot be used, on the mock GPU."""

import platform
import shutil
import subprocess
import sys

import pytest
from conftest import BUILD, PROGRAM, execute
from mock_host import MOCK, cupti_in, host, installed, needs_mock

CASE = ("--shape", "1,2,16,16", "--dtype", "bf16", "--quick")
BACKEND = ("--backend", f"mock={MOCK}/backend.so")

pytestmark = needs_mock
on_x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="the oldest wheels are x86's")


@pytest.fixture
def run(tmp_path):
    """Leaves the choice of the device to the program."""
    return lambda *arguments, env: execute(*CASE, *arguments, folder=tmp_path / "out", env=env)


@pytest.fixture
def framework(tmp_path):
    """Makes an interpreter whose every backend is the mock's, after it has loaded `libraries`. It
    leaves its memory map in tmp_path/maps."""

    def make(*libraries):
        script = tmp_path / "python"
        script.write_text(f"""#!{sys.executable}
import ctypes, shutil, sys
for library in {list(map(str, libraries))}:
    ctypes.CDLL(library)
ctypes.CDLL(sys.argv[2]).sdpa_worker_main(ctypes.CDLL("{MOCK}/backend.so").sdpa_backend)
shutil.copyfile("/proc/self/maps", "{tmp_path}/maps")
""")
        script.chmod(0o755)
        return "--backend", "torch.auto", "--python", script

    return make


def words(text):
    return " ".join(text.split())


def test_driver_535_times_by_cupti(run):
    outcome = run(*BACKEND, env=host(535))
    assert outcome.status == 0, outcome.stderr
    environment = outcome.run["environment"]
    assert (environment["device_id"], environment["cuda"]) == ("cuda:0", "12.2")
    assert environment["cupti"].startswith("12.")
    (result,) = outcome.results
    assert (result["time_us"]["timer"], result["time_us"]["median"]) == ("cupti", 25)


def test_driver_535_times_another_stream_in_full_by_events(run):
    options = ("--option", "mock.stream=own", "--option", "mock.us=3000")
    (result,) = run(*BACKEND, *options, env=host(535, faults="cupti_taken")).results
    assert result["time_us"]["timer"] == "events"
    assert min(result["time_us"]["rounds"]) >= 3005
    assert "include the host's launch" in result["cautions"][0]["detail"]


@pytest.mark.parametrize(
    ("cupti", "version", "executed"),
    [pytest.param("cupti-oldest", "12.0 or 12.1", None, marks=on_x86), ("cupti", "12.9", 131072)],
)
def test_a_frameworks_own_cupti_times_and_counts(
    run, framework, tmp_path, cupti, version, executed
):
    outcome = run(*framework(cupti_in(cupti)), "--counters", env=host())
    assert outcome.run["backends"][0]["notes"]["cupti"] == version
    (result,) = outcome.results
    assert (result["time_us"]["timer"], result["time_us"]["median"]) == ("cupti", 25)
    assert result["flops"]["executed"] == executed
    assert ("has no range profiler" in words(outcome.stdout)) == (executed is None)
    mapped = {line.split()[-1] for line in (tmp_path / "maps").open() if "libcupti" in line}
    assert mapped == {str(cupti_in(cupti).resolve())}


@pytest.mark.parametrize("cupti", [pytest.param("device", marks=on_x86), "cupti"])
def test_cupti_12_takes_a_users_metrics_of_each_type(run, cupti):
    known = ["dram__bytes_read.sum", "lts__t_sector_hit_rate.pct"]
    known.append("sm__throughput.avg.pct_of_peak_sustained_elapsed")
    metrics = f"measure.metrics={[*known, 'dram__bytes_read']}"
    (result,) = run(*BACKEND, "--set", metrics, env=host(cupti=cupti_in(cupti))).results
    assert sorted(result["counters"]["metrics"]) == known
    assert "dram__bytes_read.sum" in result["counters"]["refused_metrics"]["dram__bytes_read"]


@on_x86
def test_a_cupti_that_a_framework_has_yet_to_load_is_taken(run, framework, tmp_path):
    wheels = tmp_path / "site-packages/nvidia"
    wheels.mkdir(parents=True)
    (wheels / "cuda_runtime").symlink_to(installed("device/nvidia/cuda_runtime"))
    (wheels / "cuda_cupti").symlink_to(installed("cupti-oldest/nvidia/cuda_cupti"))
    outcome = run(*framework(wheels / "cuda_runtime/lib/libcudart.so.12"), env=host())
    assert outcome.run["backends"][0]["notes"]["cupti"] == "12.0 or 12.1"


def test_the_newest_cupti_is_taken_unless_the_driver_is_behind(framework):
    flags = framework(cupti_in("cupti-newest"))
    assert "; CUPTI 13" in words(execute("backends", *flags, env=host()).stdout)
    said = words(execute("backends", *flags, env=host(535)).stdout)
    assert "libcupti.so.13), which a driver for CUDA 12.2 cannot run" in said


def test_cupti_11_is_refused_by_name(run, framework, tmp_path):
    old = tmp_path / "libcupti.so.11.8"
    source = "int cuptiGetVersion(unsigned* to) { *to = 18; return 0; }"
    subprocess.run(["cc", "-shared", "-xc", "-", "-o", old], input=source, text=True, check=True)
    (result,) = run(*framework(old), env=host()).results
    assert result["time_us"]["timer"] == "events"
    assert f"CUPTI 11 ({old}), and sdpa-bench needs 12 or 13" in result["cautions"][0]["detail"]


def test_the_peaks_come_from_a_frameworks_cublas_or_are_missed_aloud(run, framework, tmp_path):
    cublas = next(MOCK.glob("libcublas.so.*"), None) or pytest.skip("built without a toolkit")
    (tmp_path / "libcuda.so.1").symlink_to(MOCK / "libcuda.so.1")
    env = {**host(), "LD_LIBRARY_PATH": str(tmp_path)}
    peaks = run(*framework(cublas), env=env).run["peaks"]
    assert peaks["flops_per_s"]["bf16"] == pytest.approx(800e12, rel=1e-3)
    outcome = run(*framework(), "--force", env=env)
    assert (outcome.status, outcome.run["peaks"]) == (0, None)
    assert "no roofline" in outcome.stderr


def test_an_idle_clock_is_raised_and_a_stuck_one_flagged(run):
    backends = ("--backend", f"idle={MOCK}/backend.so,stuck={MOCK}/backend.so")
    faults = ("--option", "idle.faults=idle_clock", "--option", "stuck.faults=stuck_clock")
    outcome = run(*backends, *faults, env=host())
    idle, stuck = outcome.results
    assert (set(idle["time_us"]["rounds"]), idle["cautions"]) == ({25}, [])
    assert [caution["kind"] for caution in stuck["cautions"]] == ["low_clock"]
    assert "495 MHz" in words(outcome.stdout)


@pytest.mark.parametrize(
    ("settings", "cause", "cure"),
    [
        ({"faults": "old_driver"}, "serves CUDA 11.8", "driver 535 or later"),
        ({"faults": "driver_mismatch"}, "different versions", "reboot"),
        ({"faults": "no_fabric"}, "not ready", "nvidia-fabricmanager"),
        ({"faults": "wrong_compat"}, "forward-compatibility", "remove cuda-compat"),
        ({"faults": "exclusive"}, "admits no further process", "nvidia-smi -c DEFAULT"),
        ({"faults": "full_memory"}, "no memory left", "--device cuda:N"),
        ({"faults": "no_jit"}, "cannot compile", "libnvidia-ptxjitcompiler"),
        ({"chip": "sm_70"}, "this GPU is sm_70", "sm_75 (Turing) or later"),
    ],
    ids=str,
)
def test_a_gpu_that_cannot_be_used_is_no_cpu_run(run, tmp_path, settings, cause, cure):
    env = host(log=tmp_path / "log", **settings)
    outcome = run(*BACKEND, env=env)
    assert outcome.status == 2
    assert cause in outcome.stderr and cure in outcome.stderr
    assert not (outcome.folder / "results.json").exists()
    listed = execute("backends", *BACKEND, "--device", "cuda", env=env)
    assert listed.status == 2
    assert cause in words(listed.stdout + listed.stderr)
    assert run("--backend", "math", "--device", "cpu", env=env).status == 0


def test_a_build_without_the_device_is_no_cpu_run(tmp_path):
    library = tmp_path / "lib/sdpa-bench"
    library.mkdir(parents=True)
    for name in ("sdpa-worker", "libsdpa_worker.so"):
        (library / name).symlink_to(BUILD / "lib/sdpa-bench" / name)
    (tmp_path / "bin").mkdir()
    program = shutil.copy(PROGRAM, tmp_path / "bin")
    done = subprocess.run([program, *CASE], env=host(), capture_output=True, cwd=tmp_path)
    assert done.returncode == 2
    assert b"there is a GPU, but this build has no" in done.stderr


@pytest.mark.parametrize("visible", ["", "-1"])
def test_hidden_gpus_leave_the_cpu(run, visible):
    env = {**host(faults="driver_mismatch"), "CUDA_VISIBLE_DEVICES": visible}
    assert run("--backend", "math", env=env).run["environment"]["device_id"] == "cpu"


@pytest.mark.parametrize(
    ("fault", "cure"), [("stub_library", "'stubs' out of"), ("no_gpu", "CUDA_VISIBLE_DEVICES")]
)
def test_a_driver_without_a_gpu_is_a_fault_only_beside_a_gpus_file(tmp_path, fault, cure):
    if subprocess.run(["unshare", "--mount", "true"], capture_output=True).returncode:
        pytest.skip("needs a mount namespace")
    # A /dev and a bus of this process's own.
    script = """mount -t tmpfs none /dev && cd /dev && touch null $0 && cd - &&
        { [ ! -d /sys/bus/pci ] || mount -t tmpfs none /sys/bus/pci; } && exec "$@" """

    def run_with(file):
        command = ["unshare", "--mount", "sh", "-c", script, file, PROGRAM, "backends"]
        env = {**host(faults=fault), "PATH": "/usr/bin:/bin"}
        return subprocess.run(
            [*command, "--backend", "math"], env=env, capture_output=True, text=True, cwd=tmp_path
        )

    without, beside = run_with("nvidiactl"), run_with("nvidia0")
    assert (without.returncode, beside.returncode) == (0, 2), without.stderr + beside.stderr
    assert "cpu: " in without.stdout
    assert "there is a GPU at /dev/nvidia0" in beside.stderr and cure in beside.stderr


def test_backends_shows_the_libraries_and_a_build_that_does_not_fit(run):
    listed = words(execute("backends", *BACKEND, env=host(535)).stdout)
    assert "driver 535.0, for CUDA 12.2 runtime " in listed
    assert " CUPTI 12." in listed and " cuDNN " in listed
    runtime = run(*BACKEND, env=host()).run["environment"]["runtime"]
    if runtime.startswith("12."):
        assert f"runtime {runtime} " in listed
        return
    why = (
        "built without a CUDA toolkit" if runtime == "none" else f"built for CUDA {runtime}, which"
    )
    assert f"runtime does not fit: {why}" in listed
    alone = run("--backend", "math", "--force", env=host(535))
    assert alone.status == 2 and why in alone.stderr and "tools/build" in alone.stderr
    beside = run("--backend", "math", *BACKEND, "--force", env=host(535))
    assert [result["status"] for result in beside.results] == ["unsupported", "ok"]
    assert why in beside.stderr


@pytest.mark.parametrize(
    ("torch", "why"),
    [
        ("raise ImportError('no cuptiX')", "ImportError: no cuptiX"),
        ("import os; os.abort()", "died of SIGABRT"),
    ],
)
def test_a_pytorch_that_does_not_load_is_reported(run, tmp_path, torch, why):
    (tmp_path / "torch.py").write_text(torch)
    outcome = run("--device", "cpu", env={"PYTHONPATH": str(tmp_path)})
    assert outcome.status == 0
    assert why in outcome.stderr.partition("torch.auto is left out: ")[2]
