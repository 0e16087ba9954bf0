"""Only a refusal is `unsupported`: no fault of a device or a library passes for one."""

import pytest
from python_side import module, patched

FAULTS = [
    "CUDA error: an illegal memory access was encountered",
    "CUDA error: operation not supported",
    "HIP error: invalid device function",
    "Triton Error [CUDA]: unspecified launch failure",
    "cuLaunchKernel gave CUDA_ERROR_LAUNCH_FAILED",
    "CUDA failure 719: unspecified launch failure ; GPU=0",
    "cuDNN error: CUDNN_STATUS_EXECUTION_FAILED",
    "No valid engine configs: CUDNN_STATUS_INTERNAL_ERROR",
    "INTERNAL: Failed to launch a kernel",
    "CUDA error: an illegal memory access was encountered; maybe out of memory",
    "no kernel image is available for execution on the device",
]
OUT_OF_MEMORY = [
    "CUDA error: out of memory",
    "HIP out of memory. Tried to allocate 2 GiB",
    "CUDA_ERROR_OUT_OF_MEMORY",
    "CUBLAS_STATUS_ALLOC_FAILED",
    "RESOURCE_EXHAUSTED: 2 GiB",
]
# Makes a function of a framework fail as a case's seq says.
FAIL_IN = """
import {owner}
errors = {{2: "CUDA_ERROR_OUT_OF_MEMORY", 3: "HIP error: invalid device function"}}
real = {function}
def failing(*arguments, **keywords):
    if (seq := {seq}) in errors: raise RuntimeError(errors[seq])
    return real(*arguments, **keywords)
{function} = failing
"""
INJECTIONS = {
    "torch.flash": ("torch", "torch._fused_sdp_choice", "arguments[0].size(2)"),
    "torch.flex": (
        "sdpa_bench.backends.pytorch.flex_masks as m",
        "m.block_mask",
        "arguments[0].problem.seq_q",
    ),
    "jax": ("jax", "jax.nn.dot_product_attention", "arguments[0].shape[1]"),
    "onnxruntime": (
        "onnxruntime",
        "onnxruntime.InferenceSession.run_with_iobinding",
        "arguments[0].get_inputs()[0].shape[2]",
    ),
}


def status_through_refusals(error, words=""):
    errors = module("bridge.errors")
    with pytest.raises(Exception) as caught, errors.refusals(errors.Refusal(RuntimeError, words)):
        raise error
    return errors.diagnose(caught.value)[0].name


@pytest.mark.parametrize("message", FAULTS)
def test_a_fault_is_one_even_in_the_type_of_a_refusal(message):
    assert status_through_refusals(RuntimeError(message)) == "ERROR"
    assert status_through_refusals(NotImplementedError(message)) == "ERROR"


def test_a_fault_does_not_pass_for_a_lack_of_memory():
    diagnose = module("bridge.errors").diagnose
    for message in ("my kernel wrote out of memory bounds", "Out of memory access at index 4"):
        assert diagnose(RuntimeError(message))[0].name == "ERROR"
    fallback = MemoryError()
    fallback.__context__ = RuntimeError(FAULTS[0])
    assert diagnose(fallback)[0].name == "ERROR"


@pytest.mark.parametrize("message", OUT_OF_MEMORY)
def test_out_of_memory_stays_so(message):
    assert status_through_refusals(RuntimeError(message)) == "OUT_OF_MEMORY"


def test_a_refusal_needs_its_type_and_its_words():
    assert status_through_refusals(RuntimeError("only even dims"), "only") == "UNSUPPORTED"
    assert status_through_refusals(RuntimeError("it broke"), "only") == "ERROR"
    assert status_through_refusals(ValueError("only even dims"), "only") == "ERROR"


@pytest.mark.parametrize("backend", INJECTIONS)
def test_a_fault_in_a_framework_fails_the_run(bench, tmp_path, backend):
    owner, function, seq = INJECTIONS[backend]
    env = patched(tmp_path, FAIL_IN.format(owner=owner, function=function, seq=seq))
    cases = ("--heads", 1, "--head-dim", 8, "--dtype", "fp32", "--seq", "2,3")
    outcome = bench("support", *cases, "--backend", backend, env=env)
    assert [r["status"] for r in outcome.results] == ["out_of_memory", "crashed"]
    assert outcome.status == 1


def test_a_backend_that_fails_to_start_fails_the_run(bench, tmp_path):
    (tmp_path / "torch.py").write_text("raise RuntimeError('CUDA error: unknown error')")
    arguments = ("--backend", "math,torch.auto", "--option", "torch.auto.compile=true")
    outcome = bench("support", "--shape", "1,1,8,8", *arguments, env={"PYTHONPATH": str(tmp_path)})
    assert (outcome.status, [r["status"] for r in outcome.results]) == (1, ["ok", "crashed"])
    assert "RuntimeError: CUDA error: unknown" in outcome.results[1]["reason"]


def test_a_backend_that_fails_to_start_again_has_not_refused(bench, tmp_path):
    (tmp_path / "mine.py").write_text(f"""
import os, pathlib
mark = pathlib.Path("{tmp_path}/has-crashed")
if mark.exists(): raise RuntimeError("CUDA error: unknown error")
def attention(q, k, v):
    mark.touch()
    os.abort()
""")
    cases = ("--heads", 1, "--head-dim", 8, "--seq", "2,3")
    outcome = bench("support", *cases, "--backend", "mine=./mine.py:attention")
    assert [result["status"] for result in outcome.results] == ["crashed"] * 2
    assert "CUDA error: unknown" in outcome.results[1]["reason"]


def test_a_function_cannot_refuse_a_fault_away(bench, tmp_path):
    (tmp_path / "mine.py").write_text("""
def attention(q, k, v):
    if q.size(2) == 1: raise NotImplementedError("it would run out of memory")
    try:
        raise [KeyError(64), MemoryError(), RuntimeError("Triton Error [CUDA]")][q.size(2) - 2]
    except Exception:
        raise NotImplementedError("no kernel") from None
""")
    cases = ("--heads", 1, "--head-dim", 8, "--seq", "1,2,3,4")
    outcome = bench("support", *cases, "--backend", "mine=./mine.py:attention")
    statuses = [result["status"] for result in outcome.results]
    assert statuses == ["unsupported", "unsupported", "out_of_memory", "crashed"]
    assert "Triton Error" in outcome.results[3]["reason"]
