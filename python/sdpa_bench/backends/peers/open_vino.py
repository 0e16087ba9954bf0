"""openvino: ScaledDotProductAttention on OpenVINO's CPU plugin."""

from functools import partial

import openvino as ov

from sdpa_bench.backends.as_mask import MASKABLE, note_masked, note_widened
from sdpa_bench.backends.catalog import LIBRARIES
from sdpa_bench.backends.forms import GATHERED, FormChooser, why_not_gatherable
from sdpa_bench.backends.peers.openvino_graphs import TYPES
from sdpa_bench.backends.peers.openvino_masks import hides_a_whole_row
from sdpa_bench.backends.peers.openvino_plans import Stateful, Stateless
from sdpa_bench.bridge.abi import Feature, SdpaCall
from sdpa_bench.bridge.backend import Backend, Factory, Host, Plan
from sdpa_bench.bridge.exceptions import WrongDevice
from sdpa_bench.bridge.problem import Problem

_STATEFUL, _STATELESS = "stateful", "stateless"


def _stateful_obstacle(problem: Problem) -> str:
    if problem.seq_q > problem.seq_kv:
        return "needs a key for each query"
    return "would replace a scale of 0 with the default" if problem.scale == 0 else ""


class OpenVino(Backend):
    description = "OpenVINO's ScaledDotProductAttention, stateless or with its cache as state"
    features = (
        Feature.CAUSAL
        | Feature.BOTTOM_RIGHT
        | Feature.GQA
        | Feature.MASK
        | MASKABLE
        | Feature.RAGGED
    )
    dtypes = ("fp32", "fp16", "bf16")

    def __init__(self, host: Host) -> None:
        self._host = host
        self._forms = FormChooser(host, _STATEFUL, _STATELESS, GATHERED)
        if host.on_cuda:
            raise WrongDevice("it runs on the CPU only")
        host.note("openvino", LIBRARIES["openvino"].version())
        self._core = ov.Core()
        self._has_bf16 = "BF16" in self._core.get_property("CPU", "OPTIMIZATION_CAPABILITIES")

    def _allowed_forms(self, problem: Problem) -> list[str]:
        obstacles = {_STATELESS: "", _STATEFUL: _stateful_obstacle(problem)}
        forms = self._forms.allowed(obstacles | {GATHERED: why_not_gatherable(problem, 1)})
        return forms[::-1] if problem.reads_cache else forms

    def accept(self, problem: Problem) -> None:
        self._allowed_forms(problem)
        self._forms.begin_case()

    def prepare(self, problem: Problem) -> Plan:
        if problem.lengths:
            self._host.note("padded", "sequences are padded to the longest, under a mask")
        forms = self._allowed_forms(problem)
        if not self._forms.chosen and _STATEFUL in forms and hides_a_whole_row(problem):
            forms = [_STATEFUL]  # the other gives NaN there
        planners = {form: partial(self._plan, problem, form) for form in forms}
        plan = self._forms.plan(self._host, planners)
        is_gathered = self._forms.chosen == GATHERED
        note_masked(self._host, problem, {*problem.rules} - {"alibi"} if is_gathered else ())
        return plan

    def _plan(self, problem: Problem, form: str) -> Plan:
        # Left alone, it would keep the cache in 8 bits, and compute fp32 in bf16 where it can.
        arithmetic = "bf16" if problem.dtype == "bf16" and self._has_bf16 else "fp32"
        if arithmetic == "bf16" and problem.has_alibi:  # its kernel would round the mask
            arithmetic = "fp32"
            note_widened(self._host, problem)
        cache = "fp16" if problem.dtype == "fp16" else arithmetic
        settings = {
            "INFERENCE_PRECISION_HINT": TYPES[arithmetic],
            "KV_CACHE_PRECISION": TYPES[cache],
            "PERFORMANCE_HINT": "LATENCY",
            "INFERENCE_NUM_THREADS": self._host.threads,
            # It would pin to the first cores, whoever else is on them.
            "ENABLE_CPU_PINNING": False,
        }
        compile_model = partial(self._compile, settings=settings)
        plan = (
            Stateful(problem, compile_model, arithmetic)
            if form == _STATEFUL
            else Stateless(problem, compile_model, arithmetic, gathers=form == GATHERED)
        )
        plan.run(SdpaCall())  # it compiles kernels for a shape as it meets one
        self._host.note("form", plan.description)
        self._host.note("precision", arithmetic + (f", cache {cache}" if form == _STATEFUL else ""))
        return plan

    def _compile(self, model: ov.Model, settings: dict[str, object]) -> ov.CompiledModel:
        compiled = self._core.compile_model(model, "CPU", settings)
        self._host.note("threads", compiled.get_property("INFERENCE_NUM_THREADS"))
        return compiled


def load(use: str) -> Factory:
    return OpenVino
