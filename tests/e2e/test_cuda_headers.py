"""The built CUDA device against NVIDIA's own headers, from the oldest supported to the newest."""

import platform
import re
import subprocess

import pytest
from conftest import BUILD, ROOT
from mock_host import MOCK, cupti_in, installed, needs_mock

MODULE = BUILD / "lib/sdpa-bench/devices/cuda.so"
SOURCES = ROOT / "bench/device/cuda"
DRIVER = ("cuda_runtime", "cuda_nvcc", "cuda_profiler_api", "nvml_dev")
# The fields that activity.cpp reads.
WORK = "kind correlationId start end streamId graphId"
READ = {
    "Kernel": f"{WORK} name gridX gridY gridZ blockX blockY blockZ registersPerThread "
    "staticSharedMemory dynamicSharedMemory",
    "Memset": WORK,
    "Memcpy": WORK,
    "Memory": "kind memoryKind memoryOperationType timestamp address bytes",
    "API": "kind correlationId start",
}

pytestmark = needs_mock


def output(*command, **keywords):
    return subprocess.check_output(list(map(str, command)), text=True, **keywords)


def includes(cupti):
    """The flags for driver 12.2's headers, and for the CUPTI in that folder of tools/setup's."""
    (header,) = installed(cupti).glob("nvidia/*/include/cupti.h")
    folders = [header.parent, *(installed(f"device/nvidia/{name}/include") for name in DRIVER)]
    return [f"-I{folder}" for folder in folders]


def preprocessed(cupti, *headers):
    source = "".join(f"#include <{header}>\n" for header in headers)
    return output("c++", "-E", "-P", "-xc++", "-", *includes(cupti), input=source)


def declared(cupti, *headers):
    """The functions that they declare, by the names that a linker sees."""
    return set(re.findall(r"\b((?:cu|nvml)\w+)\s*\(", preprocessed(cupti, *headers)))


def symbols(library, which):
    return set(re.findall(r" (cu\w+|nvml\w+)(?:@|$)", output("nm", "-D", which, library), re.M))


def looked_up(prefix):
    """The module holds the name of each function that it looks up."""
    return set(re.findall(rf"\0({prefix}[A-Z]\w+)(?=\0)", MODULE.read_text("latin-1")))


def oldest_driver():
    assert (
        "CUDA_VERSION 12020" in installed("device/nvidia/cuda_runtime/include/cuda.h").read_text()
    )
    return declared("device", "cuda.h", "cudaProfiler.h")


def test_the_module_needs_only_the_oldest_driver_to_load():
    needed = re.findall(r"NEEDED.*\[(lib(?:cu|nv).*)\]", output("readelf", "--dynamic", MODULE))
    assert needed == ["libcuda.so.1"]
    imported = symbols(MODULE, "--undefined-only")
    assert "cuLaunchKernel" in imported
    assert imported - oldest_driver() == set()
    assert looked_up("cu") - oldest_driver() - {name.removesuffix("_v2") for name in imported} == {
        "cuCtxRecordEvent",
        "cuCtxWaitEvent",
    }


def test_the_mock_535_has_nothing_newer():
    def driver_functions(library):
        return {name for name in symbols(library, "--defined-only") if name[2].isupper()}

    assert driver_functions(MOCK / "driver_535/libcuda.so.1") - oldest_driver() == set()
    assert "cuCtxRecordEvent" in driver_functions(MOCK / "libcuda.so.1")


def test_the_oldest_nvml_has_every_query():
    assert "nvmlDeviceGetClockInfo" in looked_up("nvml")
    assert looked_up("nvml") - declared("device", "nvml.h") == set()


def test_the_oldest_cupti_lacks_only_the_range_profiler():
    headers = ("cupti.h", "cupti_target.h", "cupti_profiler_target.h")
    lacking = looked_up("cupti") - declared("cupti-oldest", *headers)
    assert "cuptiActivityEnable" in looked_up("cupti") - lacking
    assert all(name.startswith(("cuptiRangeProfiler", "cuptiProfilerHost")) for name in lacking)


@pytest.mark.parametrize("cupti", ["device", "cupti", "cupti-newest"])
def test_later_cuptis_export_every_function(cupti):
    assert looked_up("cupti") - symbols(cupti_in(cupti), "--defined-only") == set()


def layout(tmp_path, cupti, records):
    """The offset and size of each field that is read, and the number of each kind."""
    figures = [
        f"{figure}(CUpti_Activity{record}{joint}{field})"
        for kind, record in records.items()
        for field in READ[kind].split()
        for figure, joint in (("offsetof", ", "), ("sizeof", "::"))
    ]
    code = (SOURCES / "activity.cpp").read_text()
    figures += sorted(set(re.findall(r"CUPTI_ACTIVITY_\w+", code)))
    prints = "".join(f'std::printf("%d\\n", int({figure}));' for figure in figures)
    source = f"#include <cupti_activity.h>\n#include <cstdio>\nint main() {{ {prints} }}"
    output("c++", "-xc++", "-", "-o", tmp_path / "layout", *includes(cupti), input=source)
    return output(tmp_path / "layout").split()


@pytest.mark.parametrize("cupti", ["cupti-oldest", "device", "cupti", "cupti-newest"])
def test_each_cuptis_records_have_the_fields_where_they_are_read(tmp_path, cupti):
    def newest_records(text):
        return {
            kind: kind + max(re.findall(rf"CUpti_Activity{kind}(\d*)\b", text), key=number)
            for kind in READ
        }

    def number(digits):
        return int(digits or 0)

    code = (SOURCES / "activity.cpp").read_text()
    assert set(re.findall(r"\b(?:record|api)(?:\.|->)(\w+)", code)) == set(
        " ".join(READ.values()).split()
    )
    written = newest_records(preprocessed(cupti, "cupti_activity.h"))
    assert layout(tmp_path, cupti, written) == layout(tmp_path, "device", newest_records(code))


@pytest.mark.parametrize("cupti", ["cupti", "cupti-newest"])
def test_later_profilers_only_append_to_the_structs_that_are_passed(cupti):
    def structs(folder):
        headers = ["cupti_profiler_host.h", "cupti_range_profiler.h", "cupti_profiler_target.h"]
        text = preprocessed(folder, *headers, "cupti_target.h")
        bodies = re.findall(r"{([^{}]*)}\s*(CUpti_\w+_Params);", text)
        return {name: re.sub(r"\s", "", body) for body, name in bodies}

    ours, theirs = structs("device"), structs(cupti)
    called = {name.removeprefix("cupti") for name in looked_up("cupti")}
    passed = [name for name in ours if name[6:-7].replace("_", "") in called]
    assert "CUpti_RangeProfiler_SetConfig_Params" in passed
    assert {name: ours[name] for name in passed} == {
        name: theirs[name][: len(ours[name])] for name in passed
    }


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the oldest wheels are x86's")
@pytest.mark.parametrize("chip", [75, 80, 86, 89, 90])
def test_the_oldest_drivers_compiler_takes_the_harnesss_kernels(tmp_path, chip):
    ptxas = installed("device/nvidia/cuda_nvcc/bin/ptxas")
    output(ptxas, f"-arch=sm_{chip}", "-Werror", SOURCES / "kernels.ptx", "-o", tmp_path / "cubin")
    assert b"sdpa_bench_read" in (tmp_path / "cubin").read_bytes()
