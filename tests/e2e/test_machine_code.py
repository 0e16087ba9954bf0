"""What ptxas made of the kernels, which the interpreter does not see."""

import os
import re
import subprocess
from dataclasses import replace
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest
from conftest import BUILD
from cuda_kernels import NO_TOOLKIT
from machine_code import hazards, kernels_in
from mock_host import cached, installed

pytestmark = NO_TOOLKIT

BACKENDS = BUILD / "lib/sdpa-bench/backends/cuda"


def output_of(*command, **options):
    return subprocess.run(command, capture_output=True, text=True, check=True, **options).stdout


def cuobjdump(*arguments, cwd=None):
    folder = installed("cuobjdump") / "nvidia/cu13/bin"
    env = {**os.environ, "NVDISASM_PATH": str(folder)}
    return output_of(folder / "cuobjdump", *arguments, env=env, cwd=cwd)


@pytest.mark.parametrize(("backend", "least"), [("efficient", 80), ("math", 75)])
def test_each_chip_that_the_toolkit_knows_has_machine_code(backend, least):
    known = output_of(cached("CMAKE_CUDA_COMPILER"), "--list-gpu-code").split()
    wanted = {f"sm_{chip}" for chip in (75, 80, 86, 89, 90, 100, 120) if chip >= least}
    usage = cuobjdump("--dump-resource-usage", BACKENDS / f"{backend}.so")
    kernels = {}
    for chip, text in re.findall(r"elf code:\n=+\narch = (\w+)(.*?)(?=Fatbin|\Z)", usage, re.S):
        kernels.setdefault(chip, set()).update(re.findall(r"Function (\w+):", text))
    assert set(kernels) == wanted.intersection(known)
    assert all(names == kernels["sm_80"] != set() for names in kernels.values())


@cache
def hopper_kernels():
    with TemporaryDirectory() as folder:
        cuobjdump("--extract-elf", "sm_90a", BACKENDS / "flash.so", cwd=folder)
        listing = "".join(cuobjdump("-sass", cubin) for cubin in Path(folder).iterdir())
    kernels = kernels_in(listing).items()
    return {name: code for name, code in kernels if any("HGMMA" in one.opcode for one in code)}


def test_no_register_is_used_while_a_wgmma_has_it_or_after_it_was_given_up():
    assert len(hopper_kernels()) >= 32
    assert {
        name: found for name, code in hopper_kernels().items() if (found := hazards(code))
    } == {}


def test_weaker_waits_and_a_lower_limit_are_noticed():
    code = next(c for c in hopper_kernels().values() if any("MAXREG" in one.opcode for one in c))
    assert any("too soon" in hazard for hazard in hazards(code, slack=1))
    meaner = [replace(one, operands="0x18") if "MAXREG" in one.opcode else one for one in code]
    assert any("past setmaxnreg" in hazard for hazard in hazards(meaner))
