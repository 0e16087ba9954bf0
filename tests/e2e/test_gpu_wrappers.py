"""Each PTX wrapper alone, so that a fault names its instruction. tests/probes has the kernels."""

import os
import re
import subprocess
from functools import cache

import pytest
from conftest import BUILD, ROOT
from cuda_kernels import NO_TOOLKIT, environment, on_both

PROGRAM = BUILD / "lib/sdpa-bench/probes/wrappers"
HANG_S = 15


@cache
def names():
    if not PROGRAM.exists():
        return ["unbuilt"]
    return subprocess.run([PROGRAM], capture_output=True, text=True, check=True).stdout.split()


@cache
def verdicts(place, **settings):
    """One process runs them all, and a new one those after a probe that fails or hangs."""
    assert PROGRAM.exists(), "run tools/build probes"
    env = {**os.environ, **environment(place, **settings)}
    found = {}
    while rest := [name for name in names() if name not in found]:
        try:
            done = subprocess.run([PROGRAM, *rest], capture_output=True, env=env, timeout=HANG_S)
            output, ending = done.stdout, f"crashed: {done.stderr.decode()}"
        except subprocess.TimeoutExpired as late:
            output, ending = late.stdout or b"", f"hung for {HANG_S} s"
        for name, line in zip(rest, output.decode().splitlines() or [""], strict=False):
            found[name] = line.removeprefix(name).strip() or ending
    return found


@on_both
@pytest.mark.parametrize("name", names())
def test_wrapper(place, name):
    verdict = verdicts(place)[name]
    if place == "gpu" and verdict.startswith("skipped"):
        pytest.skip(verdict)
    assert verdict == "ok"


@NO_TOOLKIT
@pytest.mark.parametrize(
    ("edit", "name", "verdict"),
    [
        ("x4.trans.shared=>x4.shared", "ldmatrix.trans", "wrong: 224 of 256; [1] is 1, not 8"),
        ("bar.arrive=>// ", "bar.arrive", "failed: the kernel: deadlock"),
    ],
)
def test_a_fault_names_its_wrapper_and_spares_the_rest(edit, name, verdict):
    faulty = {key: text for key, text in verdicts("mock", edit=edit).items() if text != "ok"}
    assert list(faulty) == [name]
    assert faulty[name].startswith(verdict)


@NO_TOOLKIT
def test_a_t4_runs_the_wrappers_that_math_uses():
    ran = {
        name: text for name, text in verdicts("mock", chip="sm_75").items() if "skipped" not in text
    }
    assert set(ran.values()) == {"ok"}
    assert {"ex2.approx", "ld.shared"} <= set(ran)


def test_every_wrapper_has_a_probe():
    headers = "".join(path.read_text() for path in ROOT.glob("kernels/cuda/*/ptx/*.cuh"))
    probes = "".join(path.read_text() for path in ROOT.glob("tests/probes/*.cu"))
    wrappers = set(re.findall(r"SDPA_DEVICE [\w:&]+ (\w+)\(", headers))
    assert len(wrappers) > 30
    assert [name for name in wrappers if not re.search(rf"\b{name}[<(]", probes)] == []
