"""The two ways to run a case on OpenVINO: a stateless model, and one whose state is the cache."""

from collections.abc import Callable, Mapping

import numpy as np
import openvino as ov
from openvino._pyopenvino import InferRequest

from sdpa_bench.backends.memory import ResidentWatch
from sdpa_bench.backends.peers import openvino_graphs as graphs
from sdpa_bench.backends.peers import openvino_masks as masks
from sdpa_bench.backends.peers.staging import StagedPlan, aligned_zeros, bits_of
from sdpa_bench.bridge.abi import Causal, Role, SdpaCall
from sdpa_bench.bridge.exceptions import Unsupported
from sdpa_bench.bridge.problem import QKV, Problem

Compiler = Callable[[ov.Model], ov.CompiledModel]
Tensors = Mapping[str, ov.Tensor]


def _tensor(bits: np.ndarray, dtype: str) -> ov.Tensor:
    """Shares the array's memory. This object keeps the array alive, but a request does not."""
    return ov.Tensor(bits, ov.Shape(bits.shape), graphs.TYPES[dtype])


def _mask_tensor(problem: Problem, mask: np.ndarray, arithmetic: str) -> ov.Tensor:
    """In bf16 where the kernel wants that and nothing is lost, so that no call converts it."""
    given = problem.tensors.get(Role.MASK)
    bits = np.ascontiguousarray(mask, np.float32).view(np.uint32)
    if arithmetic == "bf16" and (not given or given.dtype in ("bool", "bf16")):
        return _tensor((bits >> 16).astype(np.uint16), "bf16")
    return _tensor(bits, "fp32")


class _Plan(StagedPlan):
    description: str

    def __init__(self, problem: Problem) -> None:
        super().__init__()
        self._out = self._staging.output(problem.tensors[Role.OUT], is_seq_major=False)

    def _start(self, name: str, is_causal: bool, has_mask: bool) -> None:
        """Once the adapter's own buffers are made."""
        given = "attention_mask" if has_mask else "causal" if is_causal else "no mask"
        self.description = f"{name}, {given}"
        self._watch = ResidentWatch.start()

    def _open(self, compiled: ov.CompiledModel) -> None:
        self._request = compiled.create_infer_request()

    def _bind(self, inputs: Tensors, out: ov.Tensor) -> None:
        self._bound = (inputs, out)
        for name, tensor in inputs.items():
            self._request.set_tensor(name, tensor)
        self._request.set_output_tensor(out)

    def _infer(self) -> None:
        # With no new inputs and no copy of the output. The public method adds 4 µs of Python.
        InferRequest.infer(self._request, {}, True, False)


class Stateless(_Plan):
    """Each key head is an entry of the batch, with one head that its query heads broadcast."""

    def __init__(
        self, problem: Problem, compile_model: Compiler, arithmetic: str, gathers: bool = False
    ) -> None:
        super().__init__(problem)
        self._problem = problem
        arrays = (self._staging.input(bits_of(problem.tensors[role])) for role in QKV)
        inputs = {
            name: _tensor(self._by_key_head(array), problem.dtype)
            for name, array in zip("qkv", arrays, strict=True)
        }
        is_causal, mask = masks.flag_or_mask(problem, flag_fits=problem.causal == Causal.TOP_LEFT)
        if gathers:
            keys, mask = masks.of_chosen_keys(problem)
            entries = inputs["k"].shape[0]
            inputs["keys"] = ov.Tensor(keys[:, 0, 0].repeat(entries // problem.batch, 0))
        if mask is not None:
            inputs["mask"] = _mask_tensor(problem, self._by_key_head(mask), arithmetic)
        self.reads_in_place = not self._staging.has_copies
        self._start("stateless, gathered" if gathers else "stateless", is_causal, mask is not None)
        self._open(compile_model(graphs.stateless(problem, inputs, is_causal)))
        self._bind(inputs, _tensor(self._by_key_head(self._out), problem.dtype))

    def _by_key_head(self, array: np.ndarray) -> np.ndarray:
        """[batch, heads, ...] as [batch * kv_heads, group, ...]. Only a mask's may be a copy."""
        problem = self._problem
        if problem.heads == problem.kv_heads or array.shape[:2] == (1, 1):
            return array
        heads, rest = max(array.shape[1], problem.kv_heads), array.shape[2:]
        if array.shape[:2] != (problem.batch, heads):
            array = np.broadcast_to(array, (problem.batch, heads, *rest))
        return array.reshape(problem.batch * problem.kv_heads, -1, *rest)

    def run(self, call: SdpaCall) -> None:
        self._infer()


class Stateful(_Plan):
    """The timed call is one step of a model: it appends the last seq_q keys to the cache.

    The cache can only grow, so `upload` builds it anew, which comes before every timed call.
    Setting the state would leave no room for a key, and the timed call would then copy the cache.
    So it is reset, and filled by the steps before the timed one.
    """

    _LEADING_STEPS = 2  # the first copies the cache in, and the second is like any of a model's

    def __init__(self, problem: Problem, compile_model: Compiler, arithmetic: str) -> None:
        super().__init__(problem)
        self._problem = problem
        self._q, self._k, self._v = (bits_of(problem.tensors[role]) for role in QKV)
        is_causal, mask = masks.flag_or_mask(problem, flag_fits=problem.fits_bottom_right)
        if mask is None and not is_causal and not problem.has_default_scale:
            mask = masks.additive(problem)  # the fused node takes a scale only after a mask
        self._mask = None if mask is None else _mask_tensor(problem, mask, arithmetic)
        past = problem.seq_kv - problem.seq_q
        first = max(past - self._LEADING_STEPS, 0)
        self._leading = [self._leading_step(key, key == first) for key in range(first, past)]
        inputs = self._inputs(self._q, slice(past, None), slice(0), self._mask)
        self._timed = (inputs, _tensor(self._out, problem.dtype))
        self._is_rewound = False

        self._start("stateful", is_causal, mask is not None)
        mask_type = None if self._mask is None else self._mask.element_type
        compiled = compile_model(graphs.stateful(problem, mask_type, is_causal))
        nodes = compiled.get_runtime_model().get_ops()
        if not any(n.get_rt_info()["layerType"] == "ScaledDotProductAttention" for n in nodes):
            raise Unsupported("its CPU plugin does not fuse this case with its cache")
        self._open(compiled)
        self._request.set_tensor("beam_idx", ov.Tensor(np.arange(problem.batch, dtype=np.int32)))

    def _inputs(self, q: np.ndarray, new: slice, past: slice, mask: ov.Tensor | None) -> Tensors:
        arrays = {"q": q}
        for name, keys in (("k", self._k), ("v", self._v)):
            arrays |= {name: keys[:, :, new], f"past_{name}": keys[:, :, past]}
        dtype = self._problem.dtype
        inputs = {name: _tensor(self._staging.input(x), dtype) for name, x in arrays.items()}
        return inputs if mask is None else inputs | {"mask": mask}

    def _leading_step(self, key: int, is_first: bool) -> tuple[Tensors, ov.Tensor]:
        """Appends one key. Its query is zeros, and nothing reads its output."""
        q, out = (aligned_zeros(x[:, :, :1].shape, x.dtype) for x in (self._q, self._out))
        mask = None
        if self._mask is not None:
            zeros = np.zeros((1, 1, 1, key + 1), f"u{self._mask.element_type.size}")
            mask = ov.Tensor(zeros, ov.Shape(zeros.shape), self._mask.element_type)
        inputs = self._inputs(q, slice(key, key + 1), slice(key if is_first else 0), mask)
        return inputs, _tensor(out, self._problem.dtype)

    def _rewind(self) -> None:
        self._request.reset_state()
        for step in self._leading:
            self._bind(*step)
            self._infer()
        self._bind(*self._timed)

    def upload(self) -> None:
        super().upload()
        self._rewind()
        self._is_rewound = True

    def run(self, call: SdpaCall) -> None:
        if not self._is_rewound:  # only in untimed calls that follow each other
            self._rewind()
        self._is_rewound = False
        self._infer()
