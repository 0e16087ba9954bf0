"""No file includes or imports against the layers of docs/architecture.md, or in a circle."""

import ast
import graphlib
import os
import re
from pathlib import PurePosixPath

import pytest
from conftest import ROOT

LAYERS = "base tensor problem results config device verify run analysis gate report cli"
# What a folder may use besides itself. The longest that matches a file counts.
MAY_USE = {
    **{
        f"bench/{layer}/": [f"bench/{lower}/" for lower in LAYERS.split()[:place]]
        + ["kernels/common/philox.h", "kernels/cpu/common/tile_permission.h"]
        + ["kernels/cpu/common/parts.h", "kernels/cpu/common/thread_pool.h"]
        for place, layer in enumerate(LAYERS.split())
    },
    "kernels/": [],
    "examples/": [],
    "python/": [],
    "python/sdpa_bench/bridge/": [],
    "python/sdpa_bench/backends/": ["python/sdpa_bench/bridge/", "python/sdpa_bench/mask_mod.py"],
    "python/sdpa_bench/backends/pytorch/native.py": [
        f"python/sdpa_bench/{folder}/" for folder in ("backends", "bridge", "calls")
    ],
    "python/sdpa_bench/calls/": ["python/sdpa_bench/bridge/", "python/sdpa_bench/installation.py"],
    "python/sdpa_bench/capture.py": [],
    "python/sdpa_bench/tools/": [],
    "python/sdpa_bench/tools/gate/commands.py": [
        "python/sdpa_bench/tools/",
        "python/sdpa_bench/installation.py",
    ],
}


def includes(path, text):
    for name in re.findall(r'^\s*#\s*include\s*["<]([^">]+)', text, re.MULTILINE):
        yield name
        yield os.path.normpath(PurePosixPath(path).parent / name)


def imports(path, text):
    """Also those inside functions, and those for type checking."""
    for node in ast.walk(ast.parse(text)):
        if not isinstance(node, ast.Import | ast.ImportFrom):
            continue
        level = getattr(node, "level", 0)
        start = PurePosixPath(path).parents[level - 1] if level else PurePosixPath("python")
        start /= (getattr(node, "module", "") or "").replace(".", "/")
        yield f"{start}.py"
        yield from (f"{start / alias.name.replace('.', '/')}.py" for alias in node.names)


def faults(files):
    """`files` has the text of each path. A header and its source file count as one."""
    found, graph = [], {}
    for path, text in files.items():
        folder = max(filter(path.startswith, MAY_USE), key=len, default=None)
        if folder is None:
            found.append(f"{path} is in no layer")
            continue
        for used in files.keys() & (imports if path.endswith(".py") else includes)(path, text):
            if not used.startswith((folder, *MAY_USE[folder])):
                found.append(f"{path} uses {used}")
            user, used = (re.sub(r"\.(c|cpp|cu)$", ".h", name) for name in (path, used))
            graph.setdefault(user, set()).update({used} - {user})
    try:
        graphlib.TopologicalSorter(graph).prepare()
    except graphlib.CycleError as error:
        found.append("a circle: " + " ← ".join(error.args[1]))
    return found


def test_the_project_keeps_to_its_layers():
    files = {
        str(path.relative_to(ROOT)): path.read_text()
        for top in ("bench", "kernels", "examples", "python")
        for path in (ROOT / top).rglob("*")
        if path.suffix in (".h", ".c", ".cpp", ".cu", ".cuh", ".py")
    }
    assert {path.name for path in (ROOT / "bench").iterdir() if path.is_dir()} == {*LAYERS.split()}
    assert faults(files) == []


BRIDGE, BACKENDS = "python/sdpa_bench/bridge", "python/sdpa_bench/backends"


@pytest.mark.parametrize(
    ("files", "fault"),
    [
        ({"bench/run/a.cpp": '#include "bench/gate/b.h"', "bench/gate/b.h": ""}, "uses"),
        ({"bench/run/a.cpp": '#include "../gate/b.h"', "bench/gate/b.h": ""}, "uses"),
        ({"kernels/a.cu": "#include <bench/base/b.h>", "bench/base/b.h": ""}, "uses"),
        ({"bench/extra/a.h": ""}, "no layer"),
        (
            {"kernels/a.h": "", "kernels/a.cpp": '#include "b.h"', "kernels/b.h": '#include "a.h"'},
            "circle",
        ),
        ({f"{BRIDGE}/a.py": "import sdpa_bench.backends.b", f"{BACKENDS}/b.py": ""}, "uses"),
        (
            {
                f"{BRIDGE}/a.py": "from sdpa_bench.bridge.b import c",
                f"{BRIDGE}/b.py": "def late(): from . import a",
            },
            "circle",
        ),
    ],
)
def test_a_planted_fault_is_found(files, fault):
    (found,) = faults(files)
    assert fault in found
