"""A user's function with the signature of scaled_dot_product_attention."""

import importlib.util
import inspect
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch

from sdpa_bench.backends.pytorch import compilers
from sdpa_bench.backends.pytorch.operands import Operands
from sdpa_bench.backends.pytorch.plan import Call, TorchBackend
from sdpa_bench.backends.pytorch.user_modules import UserModules
from sdpa_bench.bridge.abi import Causal, Feature, Role
from sdpa_bench.bridge.backend import Factory, Host
from sdpa_bench.bridge.exceptions import Unsupported
from sdpa_bench.bridge.problem import Problem

# What a keyword is in a case that does not need it: PyTorch's parameters, and ours.
_STANDARD = {
    "attn_mask": None,
    "dropout_p": 0.0,
    "is_causal": False,
    "scale": None,
    "enable_gqa": False,
}
_NEUTRAL = {
    **_STANDARD,
    "bottom_right": False,
    "window": 0,
    "softcap": 0.0,
    "sinks": None,
    "lengths": None,
    "page_table": None,
}
# A function that lacks one of these gets its meaning in `attn_mask`.
_MASKABLE = {"bottom_right", "window", "lengths"}
_TENSORS = {
    "attn_mask": Role.MASK,
    "sinks": Role.SINKS,
    "lengths": Role.LENGTHS,
    "page_table": Role.PAGE_TABLE,
}


def _import(path: Path, name: str) -> Callable[..., torch.Tensor]:
    spec = importlib.util.spec_from_file_location("sdpa_bench_user", path)
    if spec is None or spec.loader is None:
        raise ImportError(f"{path} is not a Python file")
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    sys.path.insert(0, str(path.parent))  # as for a script
    spec.loader.exec_module(module)
    function = getattr(module, name, None)
    if not callable(function):
        raise ImportError(f"{path} has no function '{name}'")
    return function


def _defaults(function: Callable[..., torch.Tensor]) -> dict[str, object]:
    """The keywords that the function takes, with their defaults."""
    target = function.forward if isinstance(function, torch.nn.Module) else function
    try:
        parameters = inspect.signature(target).parameters.values()
    except ValueError:  # a built-in, such as scaled_dot_product_attention itself
        return dict(_STANDARD)
    takes_any = any(p.kind == p.VAR_KEYWORD for p in parameters)
    return (_STANDARD if takes_any else {}) | {p.name: p.default for p in parameters}


def _needs(problem: Problem) -> dict[str, object]:
    """The keywords that the case needs, with a role standing for its tensor."""
    flags = {
        "dropout_p": problem.dropout,
        "is_causal": problem.causal != Causal.NONE,
        "enable_gqa": problem.heads != problem.kv_heads,
        "bottom_right": problem.causal == Causal.BOTTOM_RIGHT,
        "window": problem.window,
        "softcap": problem.softcap,
    }
    needs: dict[str, object] = {name: value for name, value in flags.items() if value}
    needs |= {name: role for name, role in _TENSORS.items() if role in problem.tensors}
    if not problem.has_default_scale:
        needs["scale"] = problem.scale
    return needs


class Function(TorchBackend):
    features = (
        Feature.CAUSAL
        | Feature.BOTTOM_RIGHT
        | Feature.GQA
        | Feature.MASK
        | Feature.DROPOUT
        | Feature.WINDOW
        | Feature.SOFTCAP
        | Feature.BACKWARD
        | Feature.SINKS
        | Feature.RAGGED
        | Feature.PAGED
    )
    dtypes = ("fp32", "fp16", "bf16")
    replans = True

    def __init__(
        self, name: str, function: Callable[..., torch.Tensor], modules: UserModules, host: Host
    ) -> None:
        super().__init__(host)
        self._modules = modules
        self.description = f"the Python function {name}"
        self._name = name
        self._function = function
        self._defaults = _defaults(function)
        self._compiler = compilers.chosen_compiler(host)

    def _keywords(self, problem: Problem) -> tuple[dict[str, object], bool]:
        """What the function is given, and whether `attn_mask` says all that is hidden."""
        needs, taken = _needs(problem), self._defaults.keys()
        if "page_table" not in taken:
            needs.pop("page_table", None)
        elif problem.page_size:
            needs["lengths"] = Role.LENGTHS  # a table does not tell how full its last page is
        # PyTorch's signature allows a mask or the causal flag, but not both.
        merges = bool((needs.keys() & _MASKABLE) - taken) or (
            {"attn_mask", "is_causal"} <= needs.keys() and not taken & _MASKABLE
        )
        if merges:
            needs = {k: v for k, v in needs.items() if k not in (*_MASKABLE, "is_causal")}
            needs["attn_mask"] = Role.MASK
        missing = sorted(needs.keys() - taken)
        if missing:
            raise Unsupported(f"{self._name}() has no parameter {' or '.join(missing)}")
        # A default that is not PyTorch's, such as is_causal=True, must not decide the case.
        overrides = {
            name: problem.scale if name == "scale" else neutral
            for name, neutral in _NEUTRAL.items()
            if self._defaults.get(name, neutral) != neutral
        }
        return overrides | needs, merges

    def newly_loaded_files(self) -> list[str]:
        return self._modules.new_files()

    def accept(self, problem: Problem) -> None:
        self._keywords(problem)
        if self._compiler:
            compilers.check_dtype(problem, self.capability)

    def bind(self, operands: Operands) -> Call:
        keywords, merges = self._keywords(operands.problem)

        def tensor(role: Role) -> torch.Tensor:
            if role == Role.LENGTHS:
                return operands.all_lengths()
            if role == Role.MASK:
                return operands.widened(operands.merged_mask() if merges else operands.given(role))
            return operands.given(role)

        is_paged = keywords.get("page_table") is not None
        call = Call(
            self._function,
            *(operands.as_given() if is_paged else operands.dense()),
            **{k: tensor(v) if isinstance(v, Role) else v for k, v in keywords.items()},
        )
        return self._compiler(call) if self._compiler else call


def load(use: str) -> Factory:
    path, name = use.rsplit(":", 1)
    try:
        modules = UserModules(Path(path).parent)
        function = _import(Path(path), name)
        return partial(Function, name, function, modules)
    except BaseException as error:
        # Whatever it raised, a file that cannot be imported has neither refused nor gone missing.
        raise ImportError(f"{path}: {type(error).__name__}: {error}") from error
