"""A built-in backend refuses each feature and dtype that it has not listed."""

import json
import os
import re
import subprocess
import sys
from functools import cache
from pathlib import Path

import pytest
from conftest import BUILD, ROOT, execute
from cuda_kernels import NO_TOOLKIT, environment
from mock_host import MOCK
from python_side import PACKAGE, module
from test_vendor_adapters import installed

ROWS = module("backends.catalog").BACKENDS.values()
NATIVE = [(device, row.name) for row in ROWS if not row.module for device in row.devices]
# One backend of each adapter, and a user's function.
ADAPTERS = [*{row.module: row.name for row in reversed(ROWS) if row.module}.values()]
FUNCTION = f"{ROOT}/examples/pytorch/plain.py:attention"
BACKENDS = [
    *(
        pytest.param(pair, id="-".join(pair), marks=NO_TOOLKIT if pair[0] == "cuda" else ())
        for pair in NATIVE
    ),
    *(pytest.param(("python", use), id=Path(use).name) for use in (*ADAPTERS, FUNCTION)),
]


@cache
def offer(device, *backends, **env):
    env["PYTHONPATH"] = ":".join(filter(None, (str(PACKAGE), env.get("PYTHONPATH"))))
    command = [sys.executable, Path(__file__).with_name("later_harness.py"), device, *backends]
    done = subprocess.run(command, env=os.environ | env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@pytest.fixture(scope="module")
def stand_ins(tmp_path_factory):
    return installed(tmp_path_factory.mktemp("libraries"))


@pytest.fixture(params=BACKENDS)
def answers(request, stand_ins):
    kind, name = request.param
    if kind == "python":
        return offer("cpu", *ADAPTERS, FUNCTION, **stand_ins)[name]
    plugin = f"{BUILD}/lib/sdpa-bench/backends/{kind}/{name}.so"
    if name == "cudnn":  # the library itself needs a real driver
        plugin = f"{MOCK}/cudnn_on_math.so"
    if name == "onednn" and execute("backends", "--backend", name).status != 0:
        pytest.skip("built without oneDNN")
    return offer(kind, plugin, **(environment() if kind == "cuda" else {}))[plugin]


def assert_refused(steps, words):
    """`accept` may have found another reason first."""
    assert [status for status, _ in steps.values()] == ["UNSUPPORTED"] * 2, steps
    assert re.search(words, steps["prepare"][1]), steps


def test_it_claims_no_feature_that_is_yet_to_come(answers):
    header = (ROOT / "kernels/include/sdpa_bench/backend.h").read_text()
    known = sum(1 << int(bit) for bit in re.findall(r"SDPA_FEATURE_\w+ = 1 << (\d+)", header))
    assert answers["features"] & known == answers["features"] != 0


def test_longer_structs_and_a_new_role_change_nothing(answers):
    assert answers["new role"] == ["OK", ""]


def test_an_unknown_dtype_is_refused_in_any_tensor(answers):
    for tensors in answers["unknown"].values():
        for steps in tensors.values():
            assert_refused(steps, "does not know the DLPack type")


def test_a_dtype_that_is_not_listed_is_refused_in_any_tensor(answers):
    for steps in answers["unlisted"].values():
        assert_refused(steps, "in int32$|^it takes .* only$")
    assert_refused(answers["mixed"], "in fp32$")
