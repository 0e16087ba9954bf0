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
from machine_code import hazards, kernels_in, prefetch_distances, shortest_path
from mock_host import cached, installed

pytestmark = NO_TOOLKIT

BACKENDS = BUILD / "lib/sdpa-bench/backends/cuda"
MANGLED = {"fp16": "6__half", "bf16": "13__nv_bfloat16"}
each_dtype = pytest.mark.parametrize("dtype", MANGLED)


def output_of(*command, **options):
    return subprocess.run(command, capture_output=True, text=True, check=True, **options).stdout


def cuobjdump(*arguments, cwd=None):
    folder = installed("cuobjdump") / "nvidia/cu13/bin"
    env = {**os.environ, "NVDISASM_PATH": str(folder)}
    return output_of(folder / "cuobjdump", *arguments, env=env, cwd=cwd)


@pytest.mark.parametrize(("backend", "least"), [("efficient", 80), ("math", 75)])
def test_each_chip_that_the_toolkit_knows_has_machine_code(backend, least):
    known = output_of(cached("CMAKE_CUDA_COMPILER"), "--list-gpu-code").split()
    wanted = {f"sm_{chip}" for chip in (75, 80, 86, 90, 100, 120) if chip >= least}
    usage = cuobjdump("--dump-resource-usage", BACKENDS / f"{backend}.so")
    kernels = {}
    for chip, text in re.findall(r"elf code:\n=+\narch = (\w+)(.*?)(?=Fatbin|\Z)", usage, re.S):
        kernels.setdefault(chip, set()).update(re.findall(r"Function (\w+):", text))
    assert set(kernels) == wanted.intersection(known)
    assert all(names == kernels["sm_80"] != set() for names in kernels.values())


def kernels_of(backend, chip, having=""):
    """Those of the source files that have a kernel with `having` in its name."""
    with TemporaryDirectory() as folder:
        cuobjdump("--extract-elf", chip, BACKENDS / f"{backend}.so", cwd=folder)
        cubins = [path for path in Path(folder).iterdir() if having.encode() in path.read_bytes()]
        return kernels_in("".join(cuobjdump("-sass", cubin) for cubin in cubins))


@cache
def hopper_kernels():
    kernels = kernels_of("flash", "sm_90a").items()
    return {name: code for name, code in kernels if any("HGMMA" in one.opcode for one in code)}


@cache
def unrolled_kernels():
    kernels = kernels_of("efficient", "sm_80", "attend_unrolled").items()
    return {name: code for name, code in kernels if "attend_unrolled" in name}


def named(kernels, part):
    (code,) = (code for name, code in kernels.items() if part in name)
    return code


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


@each_dtype
@pytest.mark.parametrize(("dim", "warps", "most"), [(128, 8, 4), (128, 4, 4), (64, 4, 6)])
def test_an_unrolled_step_has_few_instructions_for_each_mma(dtype, dim, warps, most):
    code = named(unrolled_kernels(), f"{MANGLED[dtype]}Li{dim}E")
    products, copies = 2 * dim, dim // (2 * warps)  # of a warp, for 32 rows and 64 keys
    step = shortest_path(code, "BAR", "BAR", HMMA=products, LDGSTS=copies, EX2=68)
    waiting = prefetch_distances(step).count(0)
    print(f"\n{dtype}, dim {dim}, {warps} warps: {len(step)} instructions for {products} HMMA,")
    print(f"{waiting} of {len(prefetch_distances(step))} ldmatrix needed by the next HMMA")
    assert len(step) <= most * products
    assert waiting <= 3  # the first fragments of Q, K and V
    assert not [one for one in code if one.opcode.startswith(("LDL", "STL"))]


@each_dtype
@pytest.mark.parametrize(("dim", "variant", "keys"), [(64, 9, 128), (128, 10, 128), (256, 11, 64)])
def test_softcap_at_most_doubles_the_softmax(dtype, dim, variant, keys):
    code = named(hopper_kernels(), f"flash_forwardI{MANGLED[dtype]}Li{variant}E")
    scores = keys // 2  # of a thread; one vote finds that no maximum rises

    def softmax(**wanted):
        """From the wait for Q K' to that for P V."""
        return len(shortest_path(code, "WARPGROUP.DEPBAR", "WARPGROUP.DEPBAR", HGMMA=0, **wanted))

    plain = softmax(EX2=scores, VOTE=1)
    small_cap = softmax(EX2=2 * scores, VOTE=1)
    large_cap = softmax(EX2=scores, VOTE=2)
    large_scores = softmax(EX2=2 * scores, VOTE=2)
    print(f"\n{dtype}, dim {dim}: {plain=}, {small_cap=}, {large_cap=}, {large_scores=}")
    # Far fewer would mean a path that goes round the softcap.
    assert plain + 3 * scores < small_cap <= 2 * plain
    assert plain + 3 * scores < large_cap <= 2 * plain
