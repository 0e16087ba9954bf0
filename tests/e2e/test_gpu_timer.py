"""The device and its timers, against a kernel whose length the GPU's own clock sets."""

import pytest
from conftest import BUILD
from cuda_kernels import environment, on_both

KNOWN = BUILD / "lib/sdpa-bench/probes/known_kernel.so"
LENGTHS_US = [50, 1000]


def timed(bench, place, *settings):
    """The run, with a result for each length."""
    flags = ["--shape", "1,1,1,32", "--dtype", "fp32", "--quick"]
    for us in LENGTHS_US:
        flags += ["--backend", f"us{us}={KNOWN}", "--option", f"us{us}.us={us}"]
    for setting in settings:
        flags += ["--set", f"measure.{setting}"]
    outcome = bench(*flags, device="cuda", env=environment(place))
    print(outcome.stdout, outcome.stderr)
    assert [result["status"] for result in outcome.results] == ["ok"] * len(LENGTHS_US)
    return outcome.run


def check_times(run, timer, overhead_us):
    # Some GPUs' clocks tick only once a microsecond.
    for us, result in zip(LENGTHS_US, run["results"], strict=True):
        assert result["time_us"]["timer"] == timer, result["cautions"]
        assert us - 2 <= result["time_us"]["median"] <= us + overhead_us


@on_both
def test_cupti_and_the_peaks(bench, place):
    run = timed(bench, place)
    check_times(run, "cupti", overhead_us=8)
    for result in run["results"]:
        (kernel,) = result["kernels"]
        assert "known_kernel" in kernel["name"]
    # From a T4 to beyond any GPU of today.
    assert 1e11 < run["peaks"]["bytes_per_s"] < 3e13
    assert 1e13 < run["peaks"]["flops_per_s"]["fp16"] < 1e16
    rates = run["peaks"]["flops_per_s"]
    assert ("fp8_e4m3" in rates) == (float(run["environment"]["capability"]) >= 8.9)
    if "fp8_e4m3" in rates:
        assert 1.2 < rates["fp8_e4m3"] / rates["fp16"] < 4.5


@on_both
def test_cupti_on_a_graph(bench, place):
    check_times(timed(bench, place, "launch=graph"), "cupti", overhead_us=8)


# On the mock, events would time the interpreter.
@pytest.mark.gpu
def test_events(bench):
    check_times(timed(bench, "gpu", "timer=events"), "events", overhead_us=30)
