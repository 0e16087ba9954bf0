"""onnxruntime: the Attention operator, GroupQueryAttention, or what torch.onnx.export makes."""

import importlib.util
from functools import partial

import numpy as np
import onnx
import onnxruntime as ort
from onnxruntime.capi import onnxruntime_pybind11_state as state

from sdpa_bench.backends import driver
from sdpa_bench.backends.as_mask import (
    MASKABLE,
    TOO_COARSE,
    merged_shape,
    note_masked,
    require_room,
)
from sdpa_bench.backends.catalog import LIBRARIES, TORCH
from sdpa_bench.backends.forms import (
    GATHERED,
    FormChooser,
    note_folding,
    why_not_foldable,
    why_not_gatherable,
)
from sdpa_bench.backends.memory import ArenaWatch, ResidentWatch, Watch
from sdpa_bench.backends.peers import onnx_folding as folding
from sdpa_bench.backends.peers import onnx_graphs as graphs
from sdpa_bench.backends.peers import onnx_group_query as group_query
from sdpa_bench.backends.peers import onnx_quantised as quantised
from sdpa_bench.backends.peers.onnx_graphs import Buffer, Form
from sdpa_bench.backends.peers.onnx_session import CUDA, CUDA_PACKAGE, Session
from sdpa_bench.backends.peers.staging import values_of
from sdpa_bench.backends.requirements import install_command, require_dtype
from sdpa_bench.bridge.abi import Causal, Feature, Role, SdpaCall
from sdpa_bench.bridge.backend import Backend, Factory, Host, Plan
from sdpa_bench.bridge.dlpack import View
from sdpa_bench.bridge.errors import Refusal, refusals
from sdpa_bench.bridge.exceptions import Unsupported
from sdpa_bench.bridge.problem import QKV, Problem

_LIBRARY = LIBRARIES["onnxruntime"]
_ATTENTION, _GROUP_QUERY, _FOLDED = "attention", "group_query", "folded"
# Its errors from `run` are all of one type, and only their words tell them apart.
_REFUSALS = (
    Refusal(state.InvalidGraph, "Type Error"),
    Refusal(state.Fail, "Type Error|fallback to CPU EP has been explicitly disabled"),
    Refusal(RuntimeError, r"is not supported|is not implemented"),
)


def _key_lengths(problem: Problem) -> list[int]:
    """For nonpad_kv_seqlen, at which the diagonal of the last row ends, be that row padding."""
    if problem.causal == Causal.NONE:
        return [kv for _, kv in problem.all_lengths]
    return [kv + problem.seq_q - q for q, kv in problem.all_lengths]


def _best_form(problem: Problem, on_cuda: bool, exports: bool) -> Form:
    """A mask is the last resort: it rules out the flash and cuDNN kernels."""
    mask = problem.tensors.get(Role.MASK)
    is_causal = problem.causal != Causal.NONE
    # Before 1.28, nonpad_kv_seqlen leaves the diagonal at the top left.
    has_lengths = not exports and _LIBRARY.is_at_least("1.28")
    has_window = not exports and not on_cuda and _LIBRARY.is_at_least("1.32")
    if (
        problem.exceeds_window
        or (problem.rules and not has_window)
        or (problem.rules and not is_causal and problem.has_ragged_queries)
        or (mask and (is_causal or mask.shape[2:] != (problem.seq_q, problem.seq_kv)))
    ):
        return Form(merges_mask=True)
    window = (problem.window - 1, -1) if is_causal else problem.window_size
    if problem.causal == Causal.TOP_LEFT:
        sees_padding = any(q > kv for q, kv in problem.lengths)
        return Form(merges_mask=True) if sees_padding else Form(False, True, None, window)
    lengths = _key_lengths(problem)
    # On a GPU, its decode kernels take only a cache that comes with lengths.
    wants_lengths = problem.exceeds_top_left or (on_cuda and problem.seq_q == 1)
    if wants_lengths and has_lengths and max(lengths) <= problem.seq_kv:
        return Form(False, is_causal, lengths, window)
    return Form(merges_mask=problem.exceeds_top_left)


def _why_not_gathered(problem: Problem) -> str:
    is_compact = all(problem.tensors[role].is_compact for role in (*QKV, Role.OUT))
    lacks = "takes no mask" if Role.MASK in problem.tensors else ""
    return (
        why_not_gatherable(problem, 1) or lacks or ("" if is_compact else "needs the layout bhsd")
    )


def _describe(form: Form, has_mask: bool) -> str:
    given = {
        "attn_mask": has_mask or form.merges_mask,
        "is_causal": form.is_causal,
        "nonpad_kv_seqlen": form.nonpad_kv_seqlen,
        "left_window_size": form.window_size[0] >= 0,
        "right_window_size": form.window_size[1] >= 0,
    }
    return " and ".join(name for name, value in given.items() if value) or "no mask"


class OnnxPlan(Plan):
    reads_in_place = True

    def __init__(self, problem: Problem, host: Host, exports: bool, gathers: bool) -> None:
        self._host = host
        joins_heads, views = problem.compact_views(*QKV, Role.OUT)
        *qkv, self._out = (Buffer.of(view, joins_heads) for view in views)
        self._inputs = dict(zip("qkv", qkv, strict=True))
        mask = problem.tensors.get(Role.MASK)
        if isinstance(problem, folding.Folded):
            form, how = problem.form, ", with query heads folded into rows"
        elif gathers:
            form, how = Form(merges_mask=True, gathers=True), ", on keys that the graph gathers"
        else:
            form, how = _best_form(problem, host.on_cuda, exports), ""
        host.note("form", _describe(form, has_mask=mask is not None) + how)
        self.native = {*problem.rules} - {"alibi"} if gathers or not form.merges_mask else set()
        if form.merges_mask:
            shape = (
                *merged_shape(problem)[:2],
                problem.seq_q,
                problem.topk if gathers else problem.seq_kv,
            )
            self._inputs["mask"] = Buffer(graphs.TYPES[problem.dtype], shape, 0)
        elif mask:
            self._inputs["mask"] = Buffer.of(mask)
        if gathers:
            self._inputs["keys"] = self._places_of_keys(problem)
        self._model = (graphs.exported if exports else graphs.operator)(problem, self._inputs, form)
        if form.merges_mask:
            Session(host, self._model, {})  # it may refuse, before gigabytes go on a mask
            self._inputs["mask"] = self._merged_mask(problem, mask, gathers)
        # The harness's own watch has seen our mask, and on the CPU the trials of other forms.
        self._watch: Watch | None = None
        if not host.on_cuda:
            self._watch = ResidentWatch.start()
        elif form.merges_mask:
            self._watch = ArenaWatch()
        self._open(stream=None)
        self._session.run()  # some refusals come only now

    def peak_memory(self) -> int:
        return self._watch.peak_bytes() if self._watch else -1

    def _on_host(self, problem: Problem, role: Role) -> np.ndarray | None:
        if role not in problem.tensors:
            return None
        inputs = {"x": Buffer.of(problem.tensors[role])}
        session = Session(self._host, graphs.identity(inputs["x"]), inputs, is_timed=False)
        session.binding.bind_output("out", "cpu")
        session.run()
        return session.binding.copy_outputs_to_cpu()[0]

    def _places_of_keys(self, problem: Problem) -> Buffer:
        """For GatherND: the batch entry, head and key of each of [batch, kv_heads, topk]."""
        entries, heads = np.ogrid[: problem.batch, : problem.kv_heads]
        keys = np.maximum(values_of(problem, Role.INDICES), 0)
        places = np.broadcast_arrays(entries[..., None], heads[..., None], keys)
        self._places = np.stack(places, axis=3, dtype=np.int64)
        return Buffer(onnx.TensorProto.INT64, self._places.shape, self._places.ctypes.data)

    def _merged_mask(self, problem: Problem, mask: View | None, gathers: bool) -> Buffer:
        require_room(problem, 9)
        inputs = {"mask": Buffer.of(mask)} if mask else {}
        indices, slopes = (self._on_host(problem, r) for r in (Role.INDICES, Role.ALIBI_SLOPES))
        keys = indices[:, None] if gathers and indices is not None else None
        visible = problem.visible(np, indices) if keys is None else keys >= 0
        bias = np.zeros((problem.seq_q, 1), np.float32)
        if slopes is not None:
            bias = problem.alibi_bias(np, slopes, keys)
        on_host = {
            "visible": Buffer(graphs.TYPES["bool"], visible.shape, 0),
            "bias": Buffer(graphs.TYPES["fp32"], bias.shape, 0),
        }
        model = graphs.merged_mask(problem, inputs | on_host)
        session = Session(self._host, model, inputs, is_timed=False)
        session.binding.bind_cpu_input("visible", visible)
        session.binding.bind_cpu_input("bias", bias)
        session.binding.bind_output("out", *session.device)
        session.run()
        merged = session.binding.get_outputs()[0]
        self._mask_owners = (session, merged)
        return Buffer(graphs.TYPES[problem.dtype], tuple(merged.shape()), merged.data_ptr())

    def _open(self, stream: int | None) -> None:
        self._stream = stream
        self._session = Session(self._host, self._model, self._inputs, stream)
        self._session.binding.bind_output("out", *self._session.device, *self._out)

    def run(self, call: SdpaCall) -> None:
        if call.stream != self._stream:  # a session is tied to its stream
            self._open(call.stream)
        self._session.run()


class OnnxRuntime(Backend):
    features = (
        Feature.CAUSAL
        | Feature.BOTTOM_RIGHT
        | Feature.GQA
        | Feature.MASK
        | MASKABLE
        | Feature.SOFTCAP
        | Feature.RAGGED
        | Feature.KV_INT8
        | Feature.KV_INT4
        | Feature.KV_FP8_E4M3
    )
    dtypes = ("fp32", "fp16", "bf16")

    def __init__(self, host: Host) -> None:
        self._host = host
        self._exports = host.flag("export")
        self._forms = FormChooser(host, _ATTENTION, _GROUP_QUERY, _FOLDED, GATHERED)
        self.description = "ONNX Runtime, with its Attention operator or GroupQueryAttention"
        host.note("onnxruntime", ort.__version__)
        self._capability: int | None = None
        if host.on_cuda:
            self._start_cuda()
        if self._exports:
            self.description = "ONNX Runtime, with the graph that torch.onnx.export makes"
            self.features &= ~Feature.SOFTCAP  # PyTorch's function has none
            if not all(map(importlib.util.find_spec, ("torch", "onnxscript"))):
                raise Unsupported(f"option export needs: {install_command('torch onnxscript')}")
            TORCH.require("2.6", "option export")

    def _start_cuda(self) -> None:
        if CUDA not in ort.get_available_providers():
            command = install_command(CUDA_PACKAGE)
            raise Unsupported(f"this ONNX Runtime lacks CUDA. Replace it with: {command}")
        ort.preload_dlls()  # NVIDIA's wheels are not on the loader's path
        Session(
            self._host, graphs.identity(Buffer(graphs.TYPES["fp32"], (1,), 0)), {}, is_timed=False
        )
        self._capability = driver.capability(self._host.device_id)

    def accept(self, problem: Problem) -> None:
        problem.compact_views(*QKV, Role.OUT)
        if problem.scale <= 0 and not self._exports:
            raise Unsupported("its operators need a scale above 0")
        require_dtype(self._capability, problem.dtype)
        mask = problem.tensors.get(Role.MASK)
        if mask and (mask.dtype not in ("bool", problem.dtype) or not mask.is_compact):
            raise Unsupported("ONNX takes a compact mask, of bool or the query's dtype")
        if problem.has_alibi and problem.dtype != "fp32":
            raise Unsupported(TOO_COARSE.format(problem.dtype))
        self._allowed_forms(problem)
        self._forms.begin_case()

    def _allowed_forms(self, problem: Problem) -> list[str]:
        if problem.quantised:
            return self._quantised_form(problem)
        if self._exports or self._host.on_cuda:
            why = "is not what torch.onnx.export makes" if self._exports else "is for the CPU only"
            others = dict.fromkeys((_GROUP_QUERY, _FOLDED, GATHERED), why)
        else:
            others = {
                _GROUP_QUERY: group_query.obstacle(problem),
                _FOLDED: why_not_foldable(problem) or folding.obstacle(problem),
                GATHERED: _why_not_gathered(problem),
            }
        return self._forms.allowed({_ATTENTION: "", **others})

    def _quantised_form(self, problem: Problem) -> list[str]:
        self.check_dtypes(problem)
        if self._exports:
            raise Unsupported("the graph that torch.onnx.export makes has no quantised cache")
        if why := quantised.obstacle(problem, self._host.on_cuda):
            raise Unsupported(f"its quantised GroupQueryAttention {why}")
        others = dict.fromkeys((_ATTENTION, _FOLDED, GATHERED), "has no quantised cache")
        return self._forms.allowed({_GROUP_QUERY: "", **others})

    def prepare(self, problem: Problem) -> Plan:
        if problem.lengths:
            self._host.note("padded", "sequences are padded to the longest")
        planners = {f: partial(self._plan, problem, f) for f in self._allowed_forms(problem)}
        plan = self._forms.plan(self._host, planners)
        if self._forms.chosen == _FOLDED:
            note_folding(self._host)
        if isinstance(plan, OnnxPlan):
            note_masked(self._host, problem, plan.native)
        return plan

    def _plan(self, problem: Problem, form: str) -> Plan:
        with refusals(*_REFUSALS):
            try:
                if problem.quantised:
                    return quantised.QuantisedPlan(problem, self._host)
                if form == _GROUP_QUERY:
                    return group_query.GroupQueryPlan(problem, self._host)
                given = folding.Folded.of(problem) if form == _FOLDED else problem
                return OnnxPlan(given, self._host, self._exports, form == GATHERED)
            except state.NotImplemented as error:
                detail = str(error).split(" : ")[-1]
                raise Unsupported(f"it lacks a kernel in {problem.dtype}: {detail}") from error


def load(use: str) -> Factory:
    return OnnxRuntime
