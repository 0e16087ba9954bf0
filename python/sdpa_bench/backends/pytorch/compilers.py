"""Options `compile` and `export`: torch.compile, and torch.export with AOTInductor."""

import ctypes
import os
import sys
import tempfile
from collections.abc import Callable
from functools import cache
from pathlib import Path

import torch

from sdpa_bench.backends.catalog import TORCH
from sdpa_bench.backends.pytorch.plan import Call
from sdpa_bench.backends.requirements import require_dtype
from sdpa_bench.bridge.backend import Host
from sdpa_bench.bridge.errors import Refusal
from sdpa_bench.bridge.exceptions import BadOption, Unsupported
from sdpa_bench.bridge.problem import Problem

Compiler = Callable[[Call], Call]


def known_refusals() -> tuple[Refusal, ...]:
    """Inductor wraps whatever stopped it, faults too, in one type that quotes it."""
    from torch._dynamo import exc  # takes a second

    lacks = r"NotImplementedError|NYI: |out of resource: |InvalidCxxCompiler|working triton install"
    return Refusal(exc.Unsupported), Refusal(exc.TorchDynamoException, lacks)


def check_dtype(problem: Problem, capability: int | None) -> None:
    """Inductor would skip the function, which would be timed as compiled though it is not."""
    require_dtype(capability, problem.dtype, "compiling bf16")


class CallModule(torch.nn.Module):
    """A call as a module whose inputs are all of its plain tensors."""

    def __init__(self, call: Call) -> None:
        super().__init__()
        tensors = {k: v for k, v in call.keywords.items() if type(v) is torch.Tensor}
        self.function = call.func
        self.names = list(tensors)
        self.constants = {k: v for k, v in call.keywords.items() if k not in tensors}
        self.inputs = (*call.args, *tensors.values())

    def forward(self, *tensors: torch.Tensor) -> torch.Tensor:
        first = len(tensors) - len(self.names)
        named = {name: tensors[first + i] for i, name in enumerate(self.names)}
        return self.function(*tensors[:first], **named, **self.constants)


@cache
def _suit_conda_build() -> None:
    """conda-forge's PyTorch 2.5 compiles only in an environment that has been activated.

    Inductor also expects SLEEF inside libtorch, and that build has it beside it. Its probe for
    vector instructions, a child process, would fail, and it would emit scalar code.
    """
    if Path(sys.prefix, "conda-meta").exists():
        os.environ["CONDA_PREFIX"] = sys.prefix
    library = Path(sys.prefix, "lib/libsleef.so")
    if library.exists():
        ctypes.CDLL(library, mode=os.RTLD_GLOBAL)
        os.environ["LD_PRELOAD"] = f"{os.environ.get('LD_PRELOAD', '')} {library}".strip()


def compiled(call: Call, fullgraph: bool = False) -> Call:
    _suit_conda_build()
    torch.compiler.reset()  # after eight shapes, it would silently run the function uncompiled
    # A backward pass is timed many times on one graph, so it must leave its saved tensors intact.
    torch._functorch.config.donated_buffer = False
    # That cache's key lacks the kernel that sdpa_kernel forces: it would give another's code.
    torch._functorch.config.enable_autograd_cache = False
    # Inductor's cache key lacks the instruction set, and code made for another can be wrong.
    if TORCH.is_at_least("2.7"):
        torch.compiler.config.cache_key_tag = torch.backends.cpu.get_cpu_capability()
    else:
        from torch._inductor import config

        config.fx_graph_cache = False
    function = torch.compile(call.func, dynamic=False, fullgraph=fullgraph)
    return Call(function, *call.args, **call.keywords)


def exported(call: Call) -> Call:
    if call.args[0].requires_grad:
        raise Unsupported("an AOTInductor package has no backward pass")
    _suit_conda_build()
    module = CallModule(call)
    program = torch.export.export(module, module.inputs)
    with tempfile.TemporaryDirectory() as folder:
        if TORCH.is_at_least("2.7"):
            path = str(Path(folder, "attention.pt2"))
            torch._inductor.aoti_compile_and_package(program, package_path=path)
            # Its own threads would wait on events, which a CUDA graph cannot capture.
            function = torch._inductor.aoti_load_package(path, run_single_threaded=True)
        else:
            path = torch._inductor.aot_compile(program.module(), module.inputs)
            function = torch._export.aot_load(path, str(module.inputs[0].device))
    return Call(function, *module.inputs)


def chosen_compiler(host: Host) -> Compiler | None:
    to_compile, to_export = host.flag("compile"), host.flag("export")
    if to_compile and to_export:
        raise BadOption("options compile and export exclude each other")
    return compiled if to_compile else exported if to_export else None
