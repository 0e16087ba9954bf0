"""What every backend on PyTorch tensors shares: devices, streams, seeds and autograd."""

import os
import time
from abc import abstractmethod
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial

import torch

from sdpa_bench.backends.catalog import TORCH
from sdpa_bench.backends.pytorch import devices
from sdpa_bench.backends.pytorch.operands import Operands
from sdpa_bench.backends.pytorch.small_layer import SmallLayer
from sdpa_bench.bridge.abi import Pass, Role, SdpaCall
from sdpa_bench.bridge.backend import Backend, Host, Plan
from sdpa_bench.bridge.exceptions import BadOption, Unsupported
from sdpa_bench.bridge.problem import GRADIENTS, Problem

# An attention function with its arguments bound, Q, K and V first.
# It returns the output, or that and the log-sum-exp.
Call = partial


def _split(result: object) -> tuple[torch.Tensor, torch.Tensor | None]:
    items = tuple(tuple.__iter__(result)) if isinstance(result, tuple) else ()
    parts = items if len(items) == 2 else (result, None)
    if not isinstance(parts[0], torch.Tensor) or not isinstance(parts[1], torch.Tensor | None):
        raise TypeError(
            f"the function returned {type(result).__name__}, not a tensor or a pair (out, lse)"
        )
    for part in parts:
        # A subclass can put its work off until it is read, which is after the timed call.
        if part is not None and type(part) not in (torch.Tensor, torch.nn.Parameter):
            raise TypeError(f"the function returned a {type(part).__name__}, not a plain tensor")
    return parts[0], parts[1]


def _finished(tensor: torch.Tensor) -> torch.Tensor:
    """Refuses one whose memory does not yet hold its values."""
    _split(tensor)
    tensor = torch.Tensor.detach(tensor)
    if tensor.layout != torch.strided or tensor.is_nested or tensor.is_meta or tensor.is_neg():
        raise TypeError("the function returned a sparse, nested, meta or lazily negated tensor")
    return tensor


def check_mask_dtype(problem: Problem) -> None:
    mask = problem.tensors.get(Role.MASK)
    if mask and mask.dtype not in ("bool", "fp32", problem.dtype):
        raise Unsupported("PyTorch takes a mask of bool, fp32 or the query's dtype")


def is_given_as_in_a_model(problem: Problem) -> bool:
    """Whether its rules must reach a backend as one mask, as `use` will pass them on."""
    needs_more = problem.topk or problem.softcap or problem.lengths or problem.page_size
    has_more = problem.tensors.keys() & {Role.MASK, Role.SINKS}
    is_called = os.environ.get("SDPA_CALLER") == "pytorch"
    return bool(is_called and problem.rules and not needs_more and not has_more)


class TorchBackend(Backend):
    def __init__(self, host: Host) -> None:
        self.host = host
        torch.set_num_threads(host.threads)
        host.note("torch", torch.__version__)
        rocm_library = host.option("rocm_fa_library", "ck", "aotriton")
        own = host.option("device") or ("cuda" if rocm_library else None)
        if rocm_library:
            if not torch.version.hip:
                raise Unsupported("option rocm_fa_library needs PyTorch's build for ROCm")
            TORCH.require("2.7", "option rocm_fa_library")
            torch.backends.cuda.preferred_rocm_fa_library(rocm_library)
        if own and host.on_cuda:
            raise BadOption("option device names a device of its own, and needs --device cpu")
        try:
            self.device = torch.device(own or (f"cuda:{host.device_id}" if host.on_cuda else "cpu"))
        except RuntimeError as error:
            raise BadOption(f"option device is '{own}': {error}") from error
        self.own_device = own
        self.device = devices.start(self.device, host)
        self.capability = devices.capability(self.device)
        if own and self.device.type == "cuda":
            self.own_device = torch.cuda.get_device_name(self.device)

    @abstractmethod
    def bind(self, operands: Operands) -> Call:
        """The backend's best form of the case."""

    def plan(self, problem: Problem) -> "TorchPlan":
        if problem.dropout and os.environ.get("SDPA_LAUNCH") == "graph":
            raise Unsupported("PyTorch draws random numbers only in graphs that it captures itself")
        devices.synchronize(self.device)
        torch.set_grad_enabled(problem.needs_gradients)
        operands = Operands(problem, self.host, self.device, copies=bool(self.own_device))
        began = time.perf_counter()
        call = self.bind(operands)
        self._binding_s = time.perf_counter() - began
        return TorchPlan(call, operands, to_host=bool(self.own_device))

    def note_first_call(self, seconds: float) -> None:
        """What a program would spend on a new shape, without this adapter's own work."""
        self.host.note("first_call_us", 1e6 * seconds)

    def prepare(self, problem: Problem) -> Plan:
        plan = self.plan(problem)
        began = time.perf_counter()
        plan.rehearse()
        self.note_first_call(self._binding_s + time.perf_counter() - began)
        return plan

    def free_memory(self) -> None:
        if self.device.type == "cuda":
            torch.cuda.empty_cache()


class TorchPlan(Plan):
    def __init__(self, call: Call, operands: Operands, to_host: bool) -> None:
        self.call = call
        self.untimed: list[Callable[[], None]] = []  # done once, and not charged to preparation
        self._uploads = 0
        self._operands = operands
        self._to_host = to_host
        self._device = operands.device
        self._pass = operands.problem.pass_
        self._is_forward = self._pass == Pass.FORWARD
        self._drops = operands.problem.dropout > 0
        self._leaves = call.args[:3]
        self._grad_out = None if self._is_forward else operands.grad_out()
        is_in_model = os.environ.get("SDPA_CACHE") == "model" and self._device.type == "cpu"
        self._layer = SmallLayer() if is_in_model else None
        self.reads_in_place = not (operands.has_copies or is_in_model)
        self._stream: int | None = None
        self._result: object = None
        self._gradients: tuple[torch.Tensor, ...] = ()
        self._watch = devices.watch_memory(self._device, to_host)

    def rehearse(self) -> None:
        """Runs once, so that compiling and refusing are part of preparation."""
        try:
            self._result = self.call()
            _split(self._result)
            if not self._is_forward:
                self._backward()
        finally:
            self._result, self._gradients = None, ()
            self.synchronize()  # a kernel's fault must not hide behind a later refusal

    def _enter(self, call: SdpaCall) -> None:
        if call.stream != self._stream:
            self._stream = call.stream
            torch.cuda.set_stream(torch.cuda.ExternalStream(call.stream or 0, self._device))
        if self._drops and call.seed:
            torch.manual_seed(call.seed)

    def _backward(self) -> None:
        out = _split(self._result)[0]
        if not out.requires_grad:
            raise Unsupported("its output is not differentiable by autograd")
        self._gradients = ()
        self._gradients = torch.autograd.grad(
            out,
            self._leaves,
            self._grad_out,
            retain_graph=self._pass == Pass.BACKWARD,
            materialize_grads=True,
        )

    def forward(self, call: SdpaCall) -> None:
        self._enter(call)
        self._result, self._gradients = None, ()
        self._result = self.call()

    def run(self, call: SdpaCall) -> None:
        if self._is_forward:
            if self._drops or call.stream != self._stream:
                self._enter(call)
            self._result = None  # its memory is free for this call, as in a model
            self._result = self.call()
            return
        if self._pass == Pass.TRAIN:
            self.forward(call)
        self._backward()

    def output(self, role: Role) -> object | None:
        tensors = dict(zip((Role.OUT, Role.LSE), _split(self._result), strict=True))
        tensors.update(zip(GRADIENTS, self._gradients, strict=False))
        tensor = tensors.get(role)
        if tensor is None:
            return None
        tensor = self._operands.restore(role, _finished(tensor))
        self.synchronize()
        return torch.utils.dlpack.to_dlpack(tensor.cpu() if self._to_host else tensor)

    def upload(self) -> None:
        self.synchronize()
        self._uploads += 1
        with self._watch.paused() if self._watch and self._uploads == 1 else nullcontext():
            self._operands.refresh()
        while self.untimed and self._uploads > 1:  # memory is watched during the first
            self.untimed.pop()()
        if self._layer and self._uploads > 1:
            self._layer()
        self.synchronize()

    def replan(self, problem: Problem) -> None:
        self._operands.replan(problem)

    def synchronize(self) -> None:
        devices.synchronize(self._device)

    def peak_memory(self) -> int:
        if not self._watch:
            return -1
        outputs = (_split(self._result)[0], *self._gradients)
        return max(0, self._watch.peak_bytes() - sum(tensor.nbytes for tensor in outputs))
