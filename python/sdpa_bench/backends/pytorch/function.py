"""A user's function as a backend."""

import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

from torch import Tensor

from sdpa_bench.backends.as_mask import MASKABLE, note_masked
from sdpa_bench.backends.pytorch import compilers
from sdpa_bench.backends.pytorch.configured import ConfiguredFunction
from sdpa_bench.backends.pytorch.conventions import MASK_MOD, Keywords, Layout, Needs
from sdpa_bench.backends.pytorch.dequantising import dequantising, note_dequantised
from sdpa_bench.backends.pytorch.flex_masks import lookup
from sdpa_bench.backends.pytorch.mask_mods import users_mask_mod
from sdpa_bench.backends.pytorch.operands import Operands
from sdpa_bench.backends.pytorch.plan import Call, TorchBackend, is_given_as_in_a_model
from sdpa_bench.backends.pytorch.scale_keywords import DESCALES, SCALES
from sdpa_bench.backends.pytorch.script import import_function
from sdpa_bench.backends.pytorch.signature import UserFunction
from sdpa_bench.backends.pytorch.user_modules import UserModules
from sdpa_bench.bridge.abi import Feature, Role
from sdpa_bench.bridge.backend import Factory, Host
from sdpa_bench.bridge.exceptions import Unsupported
from sdpa_bench.bridge.problem import QKV, QUANTISED, Problem


class Function(TorchBackend):
    features = (
        Feature.CAUSAL
        | Feature.BOTTOM_RIGHT
        | Feature.GQA
        | Feature.MASK
        | Feature.DROPOUT
        | MASKABLE
        | Feature.SOFTCAP
        | Feature.BACKWARD
        | Feature.SINKS
        | Feature.RAGGED
        | Feature.PAGED
        | QUANTISED
    )
    dtypes = ("fp32", "fp16", "bf16")

    def __init__(self, name: str, function: UserFunction, modules: UserModules, host: Host) -> None:
        super().__init__(host)
        self._modules = modules
        self._configured = ConfiguredFunction(name, function, host.options())
        self._convention = self._configured.convention
        self._compiler = compilers.chosen_compiler(host)
        self.description = f"the Python function {name}"
        if self._convention.layout != Layout.BHSD:
            self.description += f", in the convention {self._convention.layout.value}"
        # Packed tensors have other shapes under other lengths.
        self.replans = self._convention.layout != Layout.PACKED
        if self._convention.hint:
            host.note("fault_hint", self._convention.hint)

    def newly_loaded_files(self) -> list[str]:
        return self._modules.new_files()

    def _keywords(self, problem: Problem) -> Keywords:
        if not is_given_as_in_a_model(problem):
            return self._configured.keywords(Needs.of(problem))
        try:
            return self._configured.keywords(Needs.of(problem).as_one_mask())._replace(merges=True)
        except Unsupported as refusal:
            advice = "for its own keywords, pass --set caller=harness"
            raise Unsupported(f"{refusal}. A model gives this case as a mask; {advice}") from None

    def accept(self, problem: Problem) -> None:
        self._keywords(problem)
        if self._compiler:
            compilers.check_dtype(problem, self.capability)

    def bind(self, operands: Operands) -> Call:
        problem = operands.problem
        keywords, merges = told = self._keywords(problem)
        own = users_mask_mod(operands) if keywords.get("mask_mod") is MASK_MOD else None
        note_masked(self.host, problem, {*told.native_axes} - (set() if own else {"mask_mod"}))
        if self._convention.layout == Layout.BHSD and keywords.get("lengths") is None:
            operands.note_padding()

        def argument(value: object) -> object:
            if value is MASK_MOD:
                return own or lookup(operands.given(Role.MASK))
            if value is Role.LENGTHS:
                return operands.all_lengths()
            if value is Role.MASK and merges:
                with_alibi = keywords.get("alibi_slopes") is None
                return operands.widened(operands.merged_mask(with_alibi))
            if value is Role.MASK:
                return operands.widened(operands.given(value))
            return operands.given(value) if isinstance(value, Role) else value

        match self._convention.layout:
            case Layout.BHSD:
                is_paged = keywords.get("page_table") is not None
                qkv = operands.as_given() if is_paged else operands.dense()
                scale_of = operands.given_scale if is_paged else operands.dense_scale
            case Layout.BSHD:
                qkv, scale_of = list(map(operands.seq_major, QKV)), operands.seq_major_scale
            case Layout.PACKED:
                qkv, scale_of = list(map(operands.packed, QKV)), operands.packed_scale
                rows, keys = operands.offsets(Role.Q), operands.offsets(Role.K)
                keywords |= self._convention.offsets(rows, keys, problem.seq_q, problem.seq_kv)
        call = Call(
            self._configured.function,
            *qkv,
            **{name: argument(value) for name, value in keywords.items()},
        )
        call = self._with_scales(call, operands, scale_of)
        return self._compiler(call) if self._compiler else call

    def _with_scales(
        self, call: Call, operands: Operands, scale_of: Callable[[Role], Tensor]
    ) -> Call:
        """An operand stays in codes if the function has a keyword for its scale."""
        problem, taken = operands.problem, self._configured.scale_keywords
        if problem.is_fp8 and taken.issuperset(DESCALES.values()):
            return Call(call, **{name: operands.descale(role) for role, name in DESCALES.items()})
        scales = {role: scale_of(role) for role in problem.quantised}
        own = {name: scales.pop(r) for r, name in SCALES.items() if r in scales and name in taken}
        note_dequantised(self.host, problem, scales)
        return dequantising(Call(call, **own), scales, problem)


def load(use: str) -> Factory:
    path, name = use.rsplit(":", 1)
    try:
        modules = UserModules(Path(path).parent)
        sys.path.insert(0, str(Path(path).parent))  # as for a script
        function = import_function(Path(path), name, "sdpa_bench_user")
        return partial(Function, name, function, modules)
    except BaseException as error:
        # Whatever it raised, a file that cannot be imported has neither refused nor gone missing.
        raise ImportError(f"{path}: {type(error).__name__}: {error}") from error
