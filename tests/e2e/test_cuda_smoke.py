"""`smoke` with the device module and the kernels as they ship, on each kind of mock host."""

import pytest
from cuda_kernels import NO_TOOLKIT
from mock_host import MOCK, cached, cupti_in, host

pytestmark = NO_TOOLKIT

OURS = ["math", "efficient", "flash"]


def smoke(bench, env, backends):
    """Of our backends, these take the cases and the rest say why not."""
    env = {**env, "SDPA_MOCK_NO_JIT": "1"}
    outcome = bench("smoke", "--backend", ",".join(OURS), "--quick", device="cuda", env=env)
    assert outcome.status == 0, outcome.stderr
    for backend in OURS:
        timed = [r for r in outcome.of(backend) if r["status"] == "ok"]
        assert len(timed) == (0 if backend not in backends else 4 if backend == "flash" else 5)
        assert all(result["time_us"]["timer"] == "cupti" for result in timed)
        if not timed:
            assert all("this is sm_" in result["reason"] for result in outcome.of(backend))
    return outcome


def toolkit_release():
    major, minor = cached("SDPA_TOOLKIT_IN_USE").split()[1].split(".")[:2]
    return int(major), int(minor)


@pytest.mark.parametrize("chip", [75, 80, 89, 100, 120])
def test_a_chip_needs_no_compiler(bench, chip):
    if chip >= 100 and toolkit_release() < (12, 8):
        pytest.skip("the toolkit does not know this chip")
    smoke(bench, host(chip=f"sm_{chip}"), OURS[:1] if chip < 80 else OURS[:2])


def test_hopper_on_the_symbols_of_driver_535_with_cupti_12(bench):
    # No real 535 runs a build for CUDA 13. The mock then only claims to.
    claimed = {"cuda": 13000} if toolkit_release() >= (13, 0) else {}
    outcome = smoke(bench, host(535, cupti=cupti_in("cupti"), **claimed), OURS)
    assert outcome.run["environment"]["cupti"].startswith("12.")


def test_a_backend_that_a_fault_keeps_from_starting_fails_the_run(bench):
    flags = ["--backend", ",".join(OURS), "--backend", f"sound={MOCK}/backend.so", "--quick"]
    outcome = bench("--shape", "1,1,8,8", *flags, device="cuda", env=host(faults="broken_runtime"))
    assert outcome.status == 1
    assert [result["status"] for result in outcome.results] == ["crashed"] * 3 + ["ok"]
    assert "runtime is broken" in outcome.results[0]["reason"]


def test_a_chip_with_no_machine_code_is_noticed(bench):
    flags = ["support", "--shape", "1,1,8,8", "--backend", "efficient"]
    assert bench(*flags, device="cuda", env=host(chip="sm_110")).status == 0
    (result,) = bench(*flags, device="cuda", env=host(chip="sm_110", no_jit=1)).results
    assert result["status"] == "crashed" and "no code for this chip" in result["reason"]
