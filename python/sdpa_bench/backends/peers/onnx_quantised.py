"""ONNX Runtime's GroupQueryAttention on a quantised cache, which is both its past and its present.

As in a model, a call is given the last keys unquantised, and quantises them into the cache. They
are the dequantised codes, so it writes the codes that were there. An untimed graph makes them, and
whatever else the operator wants in another form, on the device where the case is.
"""

import math
from dataclasses import replace

import numpy as np
import onnx
import onnxruntime as ort
from onnx import TensorProto
from onnxruntime.capi import onnxruntime_pybind11_state as state

from sdpa_bench.backends.memory import ArenaWatch, ResidentWatch
from sdpa_bench.backends.peers import onnx_graphs as graphs
from sdpa_bench.backends.peers import onnx_group_query as group_query
from sdpa_bench.backends.peers.onnx_graphs import TYPES, Buffer
from sdpa_bench.backends.peers.onnx_session import Session
from sdpa_bench.bridge.abi import KvScale, Role, SdpaCall
from sdpa_bench.bridge.backend import Host, Plan
from sdpa_bench.bridge.problem import QKV, SCALE_OF, Problem

_CACHE_TYPES = {
    "int8": TensorProto.INT8,
    "int4": TensorProto.UINT8,
    "fp8_e4m3": TensorProto.FLOAT8E4M3FN,
}
_PLUS_EIGHT = 0x88  # by exclusive or: it stores each half of a byte as its value plus 8
_CACHES = {Role.K: "past_key", Role.V: "past_value"}


def _has_cpu_kernel(problem: Problem) -> bool:
    """An older one would accept the graph, and take the codes for floats."""
    name = TensorProto.DataType.Name(_CACHE_TYPES[problem.kv_dtype]).lower()
    return any(
        f"tensor({name})" in kernel.type_constraints.get("T_CACHE", ())
        for kernel in state.get_all_opkernel_def()
        if (kernel.op_name, kernel.provider) == ("GroupQueryAttention", "CPUExecutionProvider")
    )


def obstacle(problem: Problem, on_cuda: bool) -> str:
    """Why the operator cannot say a quantised case, or else ""."""
    if not on_cuda and not _has_cpu_kernel(problem):
        return f"has no kernel for {problem.kv_dtype} on the CPU in version {ort.__version__}"
    if problem.has_key_scales:
        return "has no scale per token or block; it takes kv_scale: tensor or head"
    return group_query.obstacle(problem)


def _values_of_bytes(kv_dtype: str) -> np.ndarray:
    """fp32 [256, values in a byte]. The two NaNs of e4m3 never lie within a length."""
    byte = np.arange(256)[:, None]
    if kv_dtype == "fp8_e4m3":
        exponent, fraction = byte >> 3 & 15, byte & 7
        size = (fraction + 8 * (exponent > 0)) * 2.0 ** (np.maximum(exponent, 1) - 10)
        return np.where(byte < 128, size, -size).astype(np.float32)
    fields, sign = (np.hstack((byte & 15, byte >> 4)), 8) if kv_dtype == "int4" else (byte, 128)
    return ((fields ^ sign) - sign).astype(np.float32)


def _new_keys(problem: Problem, is_seq_major: bool) -> np.ndarray:
    """For GatherND: where the keys that a call appends are, as [batch, seq_q, kv_heads, 3]."""
    entries, rows, heads = np.ogrid[: problem.batch, : problem.seq_q, : problem.kv_heads]
    seq_q, seq_kv = np.array(problem.all_lengths).T[:, :, None, None]
    keys = np.minimum(seq_kv - seq_q + rows, seq_kv - 1)
    places = (entries, keys, heads) if is_seq_major else (entries, heads, keys)
    return np.stack(np.broadcast_arrays(*places), axis=3, dtype=np.int64)


class _Conversion:
    """The nodes that make the operator's inputs, by their names, from the harness's tensors."""

    def __init__(self, problem: Problem, is_seq_major: bool, made: dict[str, Buffer]) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self._problem, self._is_seq_major, self._made = problem, is_seq_major, made
        if "q" in made:
            self._finish("q", self._add("Transpose", Role.Q.name, perm=(0, 2, 1, 3)))
        for role, cache in _CACHES.items():
            self._add_new_keys(role)
            self._add_scale(role)
            if cache in made:
                self._add_cache(role)

    def _add(self, operator: str, *inputs: str | np.ndarray, **attributes: object) -> str:
        names = [each if isinstance(each, str) else self._constant(each) for each in inputs]
        name = f"step{len(self.nodes)}"
        self.nodes.append(onnx.helper.make_node(operator, names, [name], None, **attributes))
        return name

    def _constant(self, value: np.ndarray) -> str:
        return self._add("Constant", value=onnx.numpy_helper.from_array(value))

    def _finish(self, name: str, value: str) -> None:
        self._add("Reshape", value, np.array(self._made[name].shape))
        self.nodes[-1].output[0] = name

    def _add_new_keys(self, role: Role) -> None:
        problem = self._problem
        codes = self._add("GatherND", role.name, _new_keys(problem, self._is_seq_major))
        indices = self._add("Cast", codes, to=TensorProto.INT64)
        values = self._add("Gather", _values_of_bytes(problem.kv_dtype), indices)
        scale = self._add("Reshape", SCALE_OF[role].name, np.array([-1, 1, 1]))
        rounded = self._add("Cast", self._add("Mul", values, scale), to=TYPES[problem.dtype])
        self._finish(role.name.lower(), rounded)

    def _add_scale(self, role: Role) -> None:
        name = SCALE_OF[role].name
        shape = np.array(self._made[name.lower()].shape)
        self._finish(name.lower(), self._add("Expand", name, shape))

    def _add_cache(self, role: Role) -> None:
        codes = role.name
        if self._is_seq_major:
            codes = self._add("Transpose", codes, perm=(0, 2, 1, 3))
        if self._problem.kv_dtype == "int4":
            codes = self._add("BitwiseXor", codes, np.array(_PLUS_EIGHT, np.uint8))
        self._finish(_CACHES[role], codes)


class QuantisedPlan(Plan):
    def __init__(self, problem: Problem, host: Host) -> None:
        self._problem, self._host = problem, host
        self._memory: list[ort.OrtValue] = []
        is_seq_major, views = problem.compact_views(*QKV, Role.OUT)
        given = dict(zip((*QKV, Role.OUT), views, strict=True))
        self._inputs = self._operands(is_seq_major)
        self._has_own_output = not problem.tensors[Role.OUT].seq_major().is_compact
        self._out = self._rows(Role.OUT)
        self._model = graphs.group_query(problem, self._inputs, group_query.is_causal(problem))
        host.note("form", f"GroupQueryAttention, on a shared cache in {problem.kv_dtype}")
        self._open(stream=None)  # it may refuse

        sources = {Role.Q.name: Buffer.of(given[Role.Q])}
        for role in _CACHES:
            sources[role.name] = Buffer(TensorProto.UINT8, given[role].shape, given[role].data)
            sources[SCALE_OF[role].name] = Buffer.of(problem.tensors[SCALE_OF[role]])
        self._converter = self._converter_of(sources, is_seq_major)
        self.upload()
        self._watch = ArenaWatch() if host.on_cuda else ResidentWatch.start()
        self._session.run()  # some refusals come only now

    def _own(self, element_type: int, shape: tuple[int, ...], element_bytes: int) -> Buffer:
        zeros = np.zeros(math.prod(shape) * element_bytes, np.uint8)
        device = ("cuda", self._host.device_id) if self._host.on_cuda else ("cpu", 0)
        memory = ort.OrtValue.ortvalue_from_shape_and_type(zeros.shape, np.uint8, *device)
        memory.update_inplace(zeros)
        self._memory.append(memory)
        return Buffer(element_type, shape, memory.data_ptr())

    def _rows(self, role: Role) -> Buffer:
        """Q or the output as [batch, seq, heads * dim]."""
        view = self._problem.tensors[role].seq_major()
        buffer = Buffer.of(view, joins_heads=True)
        return buffer if view.is_compact else self._own(*buffer[:2], view.element_bytes)

    def _operands(self, is_seq_major: bool) -> dict[str, Buffer]:
        problem, q = self._problem, self._problem.tensors[Role.Q]
        new = (problem.batch, problem.seq_q, problem.kv_heads * problem.head_dim)
        # A scale per head is given as one per channel.
        is_one = problem.kv_scale == KvScale.TENSOR
        scales = (1,) if is_one else (1, problem.kv_heads, 1, problem.head_dim)
        is_usable = not (is_seq_major or problem.kv_dtype == "int4" or problem.is_square)
        operands = {"q": self._rows(Role.Q)}
        for role, cache in _CACHES.items():
            view = problem.tensors[role]
            shared = Buffer(_CACHE_TYPES[problem.kv_dtype], view.shape, view.data)
            operands[role.name.lower()] = self._own(TYPES[q.dtype], new, q.element_bytes)
            operands[cache] = shared if is_usable else self._own(*shared[:2], 1)
            operands[SCALE_OF[role].name.lower()] = self._own(TYPES["fp32"], scales, 4)
        return operands

    def _converter_of(self, sources: dict[str, Buffer], is_seq_major: bool) -> Session:
        own = {memory.data_ptr() for memory in self._memory}
        made = {name: buffer for name, buffer in self._inputs.items() if buffer.data in own}
        for cache in made.keys() & _CACHES.values():
            made[cache] = made[cache]._replace(element_type=TensorProto.UINT8)
            if self._problem.is_square:  # a prompt fills all of it
                del made[cache]
        nodes = _Conversion(self._problem, is_seq_major, made).nodes
        session = Session(self._host, graphs.model(nodes, sources, made), sources, is_timed=False)
        for name, buffer in made.items():
            session.binding.bind_output(name, *session.device, *buffer)
        return session

    def _open(self, stream: int | None) -> None:
        self._stream = stream
        self._session = Session(self._host, self._model, self._inputs, stream)
        outputs = {name.replace("past", "present"): self._inputs[name] for name in _CACHES.values()}
        for name, buffer in {"out": self._out, **outputs}.items():
            self._session.binding.bind_output(name, *self._session.device, *buffer)

    def upload(self) -> None:
        self._converter.run()

    def run(self, call: SdpaCall) -> None:
        if call.stream != self._stream:  # a session is tied to its stream
            self._open(call.stream)
        self._session.run()

    def output(self, role: Role) -> object | None:
        if role != Role.OUT or not self._has_own_output:
            return None
        out = self._problem.tensors[role]
        _, heads, rows, dim = out.shape
        strides = (rows * heads * dim, dim, heads * dim, 1)
        return replace(out, data=self._out.data, strides=strides).__dlpack__()

    def peak_memory(self) -> int:
        return self._watch.peak_bytes() if self._watch else -1
