"""torch.math, .efficient, .flash, .cudnn and .auto: scaled_dot_product_attention."""

import os
import re
import time
import warnings
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention

from sdpa_bench.backends.as_mask import MASKABLE, TOO_COARSE, WINDOWS, note_masked, note_widened
from sdpa_bench.backends.forms import GATHERED, FormChooser, gathering_pays, note_folding
from sdpa_bench.backends.pytorch import compilers, devices, folding, gathering
from sdpa_bench.backends.pytorch.dequantising import dequantising, note_dequantised, stand_in
from sdpa_bench.backends.pytorch.flop_counter import count_flops
from sdpa_bench.backends.pytorch.operands import Operands, additive
from sdpa_bench.backends.pytorch.plan import (
    Call,
    TorchBackend,
    check_mask_dtype,
    is_given_as_in_a_model,
)
from sdpa_bench.backends.requirements import require_capability
from sdpa_bench.bridge.abi import Causal, Feature, Role
from sdpa_bench.bridge.backend import Factory, Host, Plan
from sdpa_bench.bridge.errors import NO_CUDNN_ENGINE, Refusal, refusals
from sdpa_bench.bridge.exceptions import Unsupported, WrongDevice
from sdpa_bench.bridge.problem import QKV, QUANTISED, Problem

KERNELS = {
    "torch.math": SDPBackend.MATH,
    "torch.efficient": SDPBackend.EFFICIENT_ATTENTION,
    "torch.flash": SDPBackend.FLASH_ATTENTION,
    "torch.cudnn": SDPBackend.CUDNN_ATTENTION,
}
_NAMES = {int(kernel): name for name, kernel in KERNELS.items()}
_NO_KERNEL = Refusal(RuntimeError, r"No available kernel|No viable backend")
_UNFOLDED, _FOLDED = "unfolded", "folded"
_Scales = dict[Role, torch.Tensor]


class Form(NamedTuple):
    call: Call
    kernel: str  # the backend that would run it
    description: str
    native: tuple[str, ...] = ()  # the rules that needed no mask
    repeats: bool = False  # K and V, for each query head


def _on_stand_ins(call: Call, problem: Problem) -> Call:
    """PyTorch is asked for its kernel with tensors like those that dequantising will make."""
    return Call(call.func, *(stand_in(x, problem) for x in call.args), **call.keywords)


def _choice(call: Call) -> str:
    """The kernel that PyTorch would run. Where it has none, its warnings say why."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            with refusals(_NO_KERNEL):
                choice = torch._fused_sdp_choice(*call.args, **call.keywords)
        except Unsupported as error:
            said = (re.sub(r"\s*\(Triggered internally.*", "", str(w.message)) for w in caught)
            reasons = [s for s in said if not re.search(r"because:$|runtime disabled", s)]
            raise Unsupported(" ".join(dict.fromkeys(reasons)) or str(error)) from error
    return _NAMES.get(choice, SDPBackend(choice).name.lower())


def _takes_mask_and_flag() -> bool:
    """Whether a fused kernel may be given a mask beside is_causal: in 2.13, but not in 2.16."""
    one = torch.ones(1, 1, 1, 1)
    try:
        with sdpa_kernel(SDPBackend.FLASH_ATTENTION):
            scaled_dot_product_attention(one, one, one, attn_mask=one, is_causal=True)
    except RuntimeError:
        return False
    return True


def _repeat_heads(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> list[torch.Tensor]:
    group = q.size(1) // k.size(1)
    return [q, *(x[:, :, None].expand(-1, -1, group, -1, -1).flatten(1, 2) for x in (k, v))]


def _attend_repeated(*qkv: torch.Tensor, **keywords: object) -> torch.Tensor:
    return scaled_dot_product_attention(*_repeat_heads(*qkv), **keywords)


def _packed_flash(
    q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, **keywords: object
) -> torch.Tensor:
    """The operator behind torch.nn.attention.varlen, whose own signature is still changing."""
    return torch.ops.aten._flash_attention_forward(q, k, v, return_debug_mask=False, **keywords)[0]


class Sdpa(TorchBackend):
    features = (
        Feature.CAUSAL
        | Feature.BOTTOM_RIGHT
        | Feature.GQA
        | Feature.MASK
        | Feature.DROPOUT
        | MASKABLE
        | Feature.BACKWARD
        | Feature.RAGGED
        | Feature.PAGED
        | QUANTISED
    )
    dtypes = ("fp32", "fp16", "bf16")

    def __init__(self, name: str, host: Host) -> None:
        super().__init__(host)
        self._name = name
        self._compiler = compilers.chosen_compiler(host)
        self._takes_mask_and_flag = _takes_mask_and_flag()
        # These stand for the call that a model makes, which is also the one that `use` passes on.
        is_models_call = name == "torch.auto" or os.environ.get("SDPA_CALLER") == "pytorch"
        on_request = [_FOLDED] if is_models_call else []
        self._forms = FormChooser(host, _UNFOLDED, _FOLDED, GATHERED, on_request=on_request)
        self.description = "PyTorch's scaled_dot_product_attention, " + (
            f"forced to {KERNELS[name].name}" if name in KERNELS else "choosing for itself"
        )
        if self.device.type == "cpu" and name in ("torch.efficient", "torch.cudnn"):
            raise WrongDevice("PyTorch has this kernel on GPUs only")
        if name in ("torch.flash", "torch.cudnn"):
            require_capability(self.capability, 80, "this kernel of PyTorch's")
        if name == "torch.cudnn" and self.capability:
            devices.cudnn_version()
        if name in KERNELS:
            self._forced = sdpa_kernel(KERNELS[name])  # for the life of the worker
            self._forced.__enter__()

    def accept(self, problem: Problem) -> None:
        check_mask_dtype(problem)
        if self._compiler:
            compilers.check_dtype(problem, self.capability)
        self._allowed_forms(problem)
        self._forms.begin_case()

    def _allowed_forms(self, problem: Problem) -> list[str]:
        others = {_FOLDED: folding.obstacle(problem), GATHERED: gathering.obstacle(problem)}
        if self._rounds_alibi(problem):
            others = dict.fromkeys(others, f"has no ALiBi: {TOO_COARSE.format(problem.dtype)}")
        return self._forms.allowed({_UNFOLDED: "", **others})

    def _rounds_alibi(self, problem: Problem) -> bool:
        """On a GPU, a fused kernel's mask has the query's dtype."""
        may_fuse = self.device.type != "cpu" and self._name != "torch.math"
        return may_fuse and problem.has_alibi and problem.dtype != "fp32"

    def prepare(self, problem: Problem) -> Plan:
        plan = self.plan(problem)
        eager = plan.call
        plan.untimed.append(lambda: self.host.note("flop_counter", count_flops(eager, problem)))
        began = time.perf_counter()
        with refusals(NO_CUDNN_ENGINE, *(compilers.known_refusals() if self._compiler else ())):
            if self._compiler:
                plan.call = self._compiler(plan.call)
            if self._compiler or self.device.type != "cpu":  # else there is nothing to prepare
                plan.rehearse()
        self.note_first_call(time.perf_counter() - began)
        return plan

    def bind(self, operands: Operands) -> Call:
        forms = self._candidates(operands)
        planners = {name: partial(folding.Trial, form.call) for name, form in forms.items()}
        chosen = self._forms.choose(planners)
        form = forms[chosen]
        self.host.note("form", form.description)
        note_masked(self.host, operands.problem, form.native)
        note_dequantised(self.host, operands.problem, operands.problem.quantised)
        if chosen == _FOLDED:
            operands.is_folded = True
            note_folding(self.host)
        if self._name == "torch.auto":
            self.host.note("torch_choice", form.kernel)
        return form.call

    def _candidates(self, operands: Operands) -> dict[str, Form]:
        """Only eager calls on the CPU are timed."""
        problem = operands.problem
        allowed = self._allowed_forms(problem)
        is_timed = self.device.type == "cpu" and not self._compiler
        if allowed == [GATHERED]:
            return {GATHERED: self._gathered(operands)}
        if GATHERED in allowed and gathering_pays(problem):
            with suppress(Unsupported):
                return {GATHERED: self._gathered(operands)}
        forms = self._on_all_keys(operands, allowed, is_timed)
        if GATHERED in allowed and is_timed:
            with suppress(Unsupported):
                forms[GATHERED] = self._gathered(operands)
        return forms

    def _on_all_keys(
        self, operands: Operands, allowed: list[str], is_timed: bool
    ) -> dict[str, Form]:
        """A call that is not timed folds where it would copy K and V."""
        problem = operands.problem
        plain = Call(
            scaled_dot_product_attention,
            *operands.dense(),
            dropout_p=problem.dropout,
            scale=problem.scale,
            enable_gqa=problem.heads != problem.kv_heads,
        )
        scales = operands.dense_scales()
        if allowed == [_FOLDED]:
            return {_FOLDED: self._folded(plain, scales, operands)}
        unfolded = self._unfolded(plain, scales, operands)
        repeats = unfolded.repeats or unfolded.kernel == "torch.math"
        if _FOLDED in allowed and (is_timed or repeats):
            with suppress(Unsupported):
                folded = self._folded(plain, scales, operands)
                return {_UNFOLDED: unfolded, _FOLDED: folded} if is_timed else {_FOLDED: folded}
        return {_UNFOLDED: unfolded}

    def _unfolded(self, plain: Call, scales: _Scales, operands: Operands) -> Form:
        problem = operands.problem
        wide = _on_stand_ins(plain, problem)
        if self._has_packed_form(problem):
            return Form(self._packed(operands), _choice(wide), "_flash_attention_forward", WINDOWS)
        if self._rounds_alibi(problem):
            form = self._widened(wide, operands)
        else:
            form = self._fused_if_possible(wide, operands)
        call = Call(form.call.func, *plain.args, **form.call.keywords)
        return form._replace(call=dequantising(call, scales, problem))

    def _widened(self, plain: Call, operands: Operands) -> Form:
        problem = operands.problem
        if self._name in ("torch.flash", "torch.cudnn"):  # neither has fp32
            why = TOO_COARSE.format(problem.dtype)
            raise Unsupported(why if self._name == "torch.cudnn" else "it takes no mask for ALiBi")
        wide = Call(plain.func, *(x.float() for x in plain.args), **plain.keywords)
        form = self._fused_if_possible(wide, operands)
        attend = form.call.func

        def in_fp32(*qkv: torch.Tensor, **keywords: object) -> torch.Tensor:
            return attend(*(x.float() for x in qkv), **keywords).to(qkv[0].dtype)

        note_widened(self.host, problem)
        call = Call(in_fp32, *plain.args, **form.call.keywords)
        return Form(call, form.kernel, f"{form.description}, in fp32")

    def _gathered(self, operands: Operands) -> Form:
        call, inner = gathering.gathered(operands)
        kernel = _choice(inner)
        if operands.problem.lengths:
            self.host.note("reads_padding", "the first slot of an entry, under a mask")
        given = "no mask" if inner.keywords["attn_mask"] is None else "attn_mask"
        native = tuple(rule for rule in operands.problem.rules if rule != "alibi")
        return Form(call, kernel, f"{given}, on keys that are gathered in the call", native)

    @staticmethod
    def _folded(plain: Call, scales: _Scales, operands: Operands) -> Form:
        problem, call = operands.problem, folding.folded(plain, operands)
        kernel = _choice(_on_stand_ins(call, problem))
        given = "no mask" if call.keywords["attn_mask"] is None else "attn_mask"
        call = dequantising(call, folding.folded_scales(scales, problem), problem)
        return Form(call, kernel, f"{given}, with query heads folded into rows")

    def _fused_if_possible(self, plain: Call, operands: Operands) -> Form:
        """Where a fused kernel lacks only GQA, models repeat K and V for it in every call."""
        if not plain.keywords["enable_gqa"] or self._name == "torch.math":
            return self._form(plain, operands)
        grouped = None
        with suppress(Unsupported):
            grouped = self._form(plain, operands)
        if grouped and grouped.kernel != "torch.math":
            return grouped
        call, kernel, description, *_ = self._form(
            Call(plain.func, *_repeat_heads(*plain.args), **plain.keywords | {"enable_gqa": False}),
            operands,
        )
        if grouped and kernel == "torch.math":
            return grouped
        description += ", with K and V repeated in the call"
        repeated = Call(_attend_repeated, *plain.args, **call.keywords)
        return Form(repeated, kernel, description, repeats=True)

    def _form(self, plain: Call, operands: Operands) -> Form:
        return self._with_causal_bias(plain, operands.problem) or self._with_mask(plain, operands)

    def _with_causal_bias(self, plain: Call, problem: Problem) -> Form | None:
        """PyTorch's own bottom-right form, where a kernel has it; others would rebuild a mask."""
        if (
            self.device.type != "cuda"
            or problem.causal != Causal.BOTTOM_RIGHT
            or problem.rules
            or problem.lengths
            or Role.MASK in problem.tensors
            or problem.seq_q > problem.seq_kv  # PyTorch warns of NaN here
            or self._compiler is compilers.exported
        ):
            return None
        from torch.nn.attention.bias import causal_lower_right  # takes over a second

        cuda = torch.backends.cuda
        params = cuda.SDPAParams(
            *plain.args, None, problem.dropout, False, plain.keywords["enable_gqa"]
        )
        for name, usable in (
            ("torch.flash", cuda.can_use_flash_attention),
            ("torch.efficient", cuda.can_use_efficient_attention),
        ):
            if usable(params):
                bias = causal_lower_right(problem.seq_q, problem.seq_kv)
                return Form(Call(plain, attn_mask=bias), name, "causal_lower_right")
        return None

    def _with_mask(self, plain: Call, operands: Operands) -> Form:
        problem = operands.problem
        if is_given_as_in_a_model(problem):
            call = Call(plain, attn_mask=operands.merged_mask())
            return Form(call, _choice(call), "attn_mask")
        is_causal = problem.causal == Causal.TOP_LEFT and not problem.prefix
        if problem.exceeds_top_left or (is_causal and Role.MASK in problem.tensors):
            mask = operands.merged_mask()
            if Role.MASK not in problem.tensors:  # spares PyTorch converting it in every call
                mask = additive(mask, plain.args[0].dtype)
        else:
            mask = operands.optional(Role.MASK)
        is_causal = is_causal and (mask is None or self._takes_mask_and_flag)
        call = Call(plain, attn_mask=mask, is_causal=is_causal)
        choice = _choice(call)
        # Beside a mask, the flag lets fused kernels skip tiles. The math kernel rejects the pair,
        # and the flag alone is to blame for NaN at a scale that is not positive.
        if mask is not None and (choice == "torch.math" or self._compiler or problem.scale <= 0):
            call = Call(call, is_causal=False)
        flag = "is_causal" if call.keywords["is_causal"] else ""
        given = " and ".join(filter(None, ("" if mask is None else "attn_mask", flag)))
        return Form(call, choice, given or "no mask")

    def _has_packed_form(self, problem: Problem) -> bool:
        """Flash on a GPU takes no mask, but has lengths and a window of its own."""
        return (
            self._name == "torch.flash"
            and self.device.type == "cuda"
            and bool(problem.lengths or problem.rules)
            and not (problem.exceeds_window or is_given_as_in_a_model(problem))
            and problem.fits_bottom_right
            and not problem.page_size
            and problem.head_dim % 8 == 0
            and Role.MASK not in problem.tensors
        )

    @staticmethod
    def _packed(operands: Operands) -> Call:
        problem = operands.problem
        left, right = (None if side < 0 else side for side in problem.window_size)
        scale_of = operands.packed_scale if problem.lengths else operands.seq_major_scale
        call = Call(
            _packed_flash,
            *map(operands.packed if problem.lengths else operands.seq_major, QKV),
            cum_seq_q=operands.offsets(Role.Q) if problem.lengths else None,
            cum_seq_k=operands.offsets(Role.K) if problem.lengths else None,
            max_q=problem.seq_q,
            max_k=problem.seq_kv,
            dropout_p=problem.dropout,
            is_causal=problem.causal != Causal.NONE,
            scale=problem.scale,
            window_size_left=left,
            window_size_right=right,
        )
        return dequantising(call, {role: scale_of(role) for role in problem.quantised}, problem)


def load(use: str) -> Factory:
    return partial(Sdpa, use)
