"""Every CUDA backend on a real GPU."""

import json
import re
import shutil
import subprocess

import pytest
from conftest import PROGRAM, execute

pytestmark = pytest.mark.gpu


@pytest.fixture(params=["math", "efficient", "flash", "cudnn"])
def backend(request):
    listing = execute("backends", "--device", "cuda", "--backend", request.param)
    if listing.status != 0:
        pytest.skip(listing.stdout)
    return request.param


def statuses(outcome):
    return [result["status"] for result in outcome.results]


def unknown_faults(outcome):
    """All but those of cuDNN that docs/backends.md lists."""
    rounds = float(outcome.run["environment"]["capability"]) >= 10

    def is_known(case):
        return (
            case["mask_pattern"] == "lowest_row"
            or (case["values"] == "very_low" and case["pass"] != "forward")
            or (rounds and case["dropout"] * 16 % 1)
        )

    wrong = [result for result in outcome.of("cudnn") if result["status"] == "wrong"]
    known = {result["id"] for result in wrong if is_known(result["case"])}
    return [fault for fault in outcome.faults() if fault[1] not in known]


def test_hard_cases(bench, backend):
    outcome = bench("check", "--backend", backend, device="cuda")
    assert unknown_faults(outcome) == []
    share = {"math": 1, "efficient": 0.9, "flash": 0.4, "cudnn": 0.4}[backend]
    assert statuses(outcome).count("ok") >= share * len(outcome.results)


def test_random_cases(bench, backend):
    config = json.dumps({"sweeps": [{"name": "random", "random": {"count": 150, "seed": 7}}]})
    outcome = bench("support", "--backend", backend, config=config, device="cuda")
    assert unknown_faults(outcome) == []
    assert statuses(outcome).count("ok") >= 15


QUANTISED = """
defaults: {heads: 32, kv_heads: 8, head_dim: 128}
sweeps:
  - name: decode
    seq_q: 1
    seq_kv: 32768
    batch: 2
    kv_dtype: [int8, int4, fp8_e4m3, fp8_e5m2]
    cases: [{dtype: [bf16, fp16, fp32]}, {kv_scale: block32, page_size: 16}]
  - {name: latent, heads: 16, kv_heads: 1, head_dim: 576, head_dim_v: 512, seq_q: 1, seq_kv: 8192,
     kv_dtype: fp8_e4m3, kv_scale: token}
  - {name: prefill, dtype: fp8_e4m3, kv_scale: tensor, seq: 1024, causal: [false, true]}
"""


def test_quantised_cases_are_right_while_they_are_timed(bench, backend):
    outcome = bench("--backend", backend, "--quick", config=QUANTISED, device="cuda")
    assert outcome.faults() == []
    capability = float(outcome.run["environment"]["capability"])
    cudnn_takes_fp8 = 9 <= capability < 11
    for result in outcome.results:
        if backend == "cudnn":
            if result["case"]["dtype"] == "fp8_e4m3" and cudnn_takes_fp8:
                assert (result["status"], result["notes"]["rounds_to"]) == ("ok", "fp8"), result
        elif backend != "flash" or result["case"]["dtype"] != "fp32":
            assert result["status"] == "ok" and "rounds_to" not in result["notes"], result


SANITIZED = """
defaults: {dtype: [bf16, fp32], heads: 4, kv_heads: 2, head_dim: [64, 128]}
measure: {timeout: 300s}
sweeps:
  - name: training
    pass: train
    seq: 264
    cases: [{causal: true}, {mask: bool, dropout: 0.125}]
  - name: serving
    causal: bottom_right
    lengths: [[1, 1500], [70, 133]]
    page_size: 16
  - name: quantised
    causal: bottom_right
    lengths: [[1, 1500], [70, 133]]
    cases: [{kv_dtype: int4, kv_scale: block32, page_size: 16}, {kv_dtype: fp8_e4m3}]
  - {name: fp8, dtype: fp8_e4m3, kv_scale: tensor, seq: 264}
"""


@pytest.mark.parametrize("tool", ["memcheck", "racecheck", "synccheck"])
def test_compute_sanitizer(backend, tool, tmp_path):
    sanitizer = shutil.which("compute-sanitizer")
    if sanitizer is None:
        pytest.skip("no compute-sanitizer on the PATH")
    if backend == "cudnn" and tool != "memcheck":
        pytest.skip("cuDNN's kernels are not ours to check; their arguments are")
    if (backend, tool) == ("math", "racecheck"):
        pytest.skip("racecheck crashes in cuBLAS")
    (tmp_path / "config.yaml").write_text(SANITIZED)
    under = [sanitizer, "--tool", tool, "--target-processes", "all", "--log-file", "%p.log"]
    if tool != "memcheck":
        under += ["--kernel-name", "kns=sdpa"]
    command = [PROGRAM, "support", "config.yaml", "--device", "cuda", "--backend", backend]
    subprocess.run([*under, *command, "--out", "out"], cwd=tmp_path, check=True)
    logs = [log.read_text() for log in tmp_path.glob("*.log")]
    for log in logs:
        # racecheck counts its own crash, in the cuBLAS product that measures the peaks.
        crashes = log.count("Internal Sanitizer Error") if tool == "racecheck" else 0
        assert re.findall(r" SUMMARY: (\d+) ", log) == [str(crashes)], log
    assert logs


@pytest.mark.parametrize("setting", ["timer=cupti", "timer=events", "launch=graph", "cache=warm"])
def test_every_way_of_timing(bench, backend, setting):
    case = ["--shape", "2,8,1024,128", "--causal", "--pass", "forward,train", "--dropout", "0,0.25"]
    flags = ["--backend", backend, "--quick", "--set", f"measure.{setting}"]
    outcome = bench(*case, *flags, device="cuda")
    assert statuses(outcome) == ["ok"] * 4, outcome.faults()
    assert all(result["time_us"]["median"] > 0 for result in outcome.results)
