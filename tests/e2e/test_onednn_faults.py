"""Of oneDNN's errors, only "unimplemented" is a refusal."""

import pytest
from conftest import TEST_PLUGINS, execute

OUT_OF_MEMORY, INVALID_ARGUMENTS, UNIMPLEMENTED, RUNTIME_ERROR = 1, 2, 3, 5  # dnnl_status_t
ONE_FORM = ("--option", "onednn.form=bias")


@pytest.mark.parametrize(
    ("planted", "flags", "status", "reason"),
    [
        (UNIMPLEMENTED, ONE_FORM, "unsupported", "oneDNN"),
        (OUT_OF_MEMORY, ONE_FORM, "out_of_memory", "no memory"),
        (RUNTIME_ERROR, ONE_FORM, "crashed", "runtime_error"),
        (INVALID_ARGUMENTS, ONE_FORM, "crashed", "invalid_arguments"),
        # The second form works. That makes up for a refusal, and does not hide a fault.
        (UNIMPLEMENTED, (), "ok", ""),
        (RUNTIME_ERROR, (), "crashed", "runtime_error"),
    ],
)
def test_an_error_in_compiling(bench, planted, flags, status, reason):
    if execute("backends", "--device", "cpu", "--backend", "onednn").status != 0:
        pytest.skip("built without oneDNN")
    outcome = bench(
        *("support", "--shape", "1,2,32,16", "--dtype", "fp32", "--mask", "bool"),
        *("--backend", "onednn", *flags),
        env={
            "LD_PRELOAD": str(TEST_PLUGINS / "onednn_faults.so"),
            "SDPA_ONEDNN_STATUS": str(planted),
        },
    )
    (result,) = outcome.results
    assert result["status"] == status, result["reason"]
    assert reason in result["reason"]
