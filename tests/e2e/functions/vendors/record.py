"""Records the signatures of the real libraries in signatures.json, which the stand-ins obey.

It downloads some 250 MB and builds nothing. Run it with a Python that has PyTorch, since pip runs
FlashAttention's setup.py to learn its name, and give it a Python 3.10 with NumPy for TT-NN:

    python tests/e2e/functions/vendors/record.py PYTHON_3_10
"""

import ast
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

FLASH = ("flash_attn_func", "flash_attn_varlen_func")
FLASH_2 = {"flash_attn/flash_attn_interface.py": (*FLASH, "flash_attn_with_kvcache")}
FLASH_3 = {
    "hopper/flash_attn_interface.py": (*FLASH, "flash_attn_with_kvcache", "get_scheduler_metadata")
}
SINKS = ("BatchAttentionWithAttentionSinkWrapper.__init__",)


def wrapper(*names):
    return tuple(f"{name}.{method}" for name in names for method in ("__init__", "plan", "run"))


MLA = wrapper("BatchMLAPagedAttentionWrapper")
FLASHINFER = {
    "flashinfer/prefill.py": wrapper(
        "BatchPrefillWithPagedKVCacheWrapper", "BatchPrefillWithRaggedKVCacheWrapper"
    ),
    "flashinfer/decode.py": wrapper("BatchDecodeWithPagedKVCacheWrapper"),
}
# For each backend, the least and the newest release: its files, and the functions of each.
SOURCES = {
    "flash_attn2": {"flash-attn==2.7.0.post2": FLASH_2, "flash-attn==2.8.3.post2": FLASH_2},
    "flash_attn3": {"flash-attn==2.8.0.post2": FLASH_3, "flash-attn==2.8.3.post2": FLASH_3},
    "flash_attn4": {"flash-attn-4==4.0.0b43": {"flash_attn/cute/interface.py": FLASH}},
    "flashinfer": {
        "flashinfer-python==0.6.0": FLASHINFER
        | {"flashinfer/attention.py": SINKS, "flashinfer/mla.py": MLA},
        "flashinfer-python==0.7.8": FLASHINFER
        | {"flashinfer/attention/_core.py": SINKS, "flashinfer/mla/_batch_mla/_wrapper.py": MLA},
    },
    "ttnn": {
        "ttnn==0.81.1": {
            "ttnn/operations/core.py": ("from_torch", "to_torch"),
            "ttnn/device.py": ("close_device",),
        }
    },
}
# Loads TT-NN's compiled module alone, which needs no device, and prints what nanobind knows.
TTNN_BINDINGS = """
import glob, importlib.util, json
spec = importlib.util.spec_from_file_location("_ttnn", glob.glob("ttnn/_ttnn.*.so")[0])
ttnn = importlib.util.module_from_spec(spec)
spec.loader.exec_module(ttnn)
attention = type(ttnn.operations.transformer.scaled_dot_product_attention).__call__
functions = {"scaled_dot_product_attention": attention} | {
    name: getattr(ttnn.device, name) for name in ("synchronize_device", "GetNumAvailableDevices")
}
print(json.dumps({name: f.__nb_signature__[0][::2] for name, f in functions.items()}, default=str))
"""


def unpack(requirement, folder):
    options = ["--no-deps", "--no-build-isolation"]
    if requirement.startswith("ttnn"):
        options += ["--python-version", "3.10", "--platform", "manylinux_2_34_x86_64"]
    subprocess.run(
        [sys.executable, "-m", "pip", "download", "--quiet", *options, "-d", folder, requirement],
        env={**os.environ, "FLASH_ATTENTION_SKIP_CUDA_BUILD": "TRUE"},
        check=True,
    )
    (archive,) = folder.iterdir()
    is_wheel = archive.suffix == ".whl"
    shutil.unpack_archive(archive, folder, "zip" if is_wheel else "gztar")
    return folder if is_wheel else folder / archive.name.removesuffix(".tar.gz")


def parameters(function):
    arguments = function.args
    for argument in ast.walk(arguments):
        if isinstance(argument, ast.arg):
            argument.annotation = None
    return ast.unparse(arguments)


def find(scope, name):
    """The last of that name, which follows its overloads."""
    return [node for node in scope.body if getattr(node, "name", "") == name][-1]


def signature(module, name):
    *outer, inner = name.split(".")
    scope = find(module, *outer) if outer else module
    function = find(scope, inner)
    if inner == "plan" and function.args.kwarg:  # it passes them on
        function = find(scope, "_plan_impl")
    return parameters(function)


def ttnn_bindings(root, python):
    printed = subprocess.check_output([python, "-c", TTNN_BINDINGS], cwd=root, text=True)
    for name, (text, defaults) in json.loads(printed.splitlines()[-1]).items():
        source = re.sub(r"\\(\d+)", lambda n, values=defaults: repr(values[int(n[1])]), text)
        yield name, parameters(ast.parse(f"{source}: ...").body[0]).removeprefix("self, ")


def record(requirement, files, python):
    with tempfile.TemporaryDirectory() as folder:
        root = unpack(requirement, Path(folder))
        found = dict(ttnn_bindings(root, python)) if requirement.startswith("ttnn") else {}
        for file, names in files.items():
            module = ast.parse((root / file).read_text())
            found |= {name: signature(module, name) for name in names}
    return found


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    table = {
        backend: {release: record(release, files, sys.argv[1]) for release, files in each.items()}
        for backend, each in SOURCES.items()
    }
    Path(__file__).with_name("signatures.json").write_text(json.dumps(table, indent=2) + "\n")
