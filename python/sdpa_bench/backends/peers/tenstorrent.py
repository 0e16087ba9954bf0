"""ttnn: ttnn.transformer.scaled_dot_product_attention, on a Tenstorrent device."""

import atexit
from importlib.metadata import version

import torch
import ttnn

from sdpa_bench.backends.as_mask import MASKABLE, TOO_COARSE, note_masked
from sdpa_bench.backends.pytorch.operands import Operands, additive
from sdpa_bench.bridge.abi import Causal, Feature, Role, SdpaCall
from sdpa_bench.bridge.backend import Backend, Factory, Host, Plan
from sdpa_bench.bridge.errors import Refusal, refusals
from sdpa_bench.bridge.exceptions import BadOption, Unsupported, WrongDevice
from sdpa_bench.bridge.problem import Problem

# The operator's own checks of its arguments, and a program too large for a core's memory.
_REFUSAL = Refusal(RuntimeError, r"TT_FATAL @ \S*/sdpa_\w+\.cpp|Statically allocated circular buf")


class TtnnPlan(Plan):
    def __init__(self, problem: Problem, host: Host, device: object) -> None:
        self._device = device
        operands = Operands(problem, host, torch.device("cpu"), copies=False)
        self._on_host = operands.as_given()
        self._out: object = None
        self._keywords: dict[str, object] = {"scale": problem.scale, "is_causal": False}
        # Its causal form and its windows are square, and take no mask beside them.
        has_more = problem.exceeds_window or Role.MASK in problem.tensors
        is_native, (left, right) = problem.is_square and not has_more, problem.window_size
        if is_native and problem.causal != Causal.NONE:
            self._keywords |= {"is_causal": True, "sliding_window_size": problem.window or None}
        elif is_native and left == right > 0:
            self._keywords["sliding_window_size"] = left + right  # centred on the diagonal
        elif problem.causal != Causal.NONE or problem.rules or has_more:
            note_masked(host, problem)
            mask = additive(operands.merged_mask(), torch.bfloat16)
            self._keywords["attn_mask"] = self._send(mask.expand(-1, -1, problem.seq_q, -1))
        self.upload()
        self._attend()  # compiles its kernels, or refuses
        self.synchronize()

    def _send(self, tensor: torch.Tensor) -> object:
        return ttnn.from_torch(
            tensor.contiguous(), dtype=ttnn.bfloat16, layout=ttnn.TILE_LAYOUT, device=self._device
        )

    def _attend(self) -> None:
        self._out = None
        self._out = ttnn.transformer.scaled_dot_product_attention(*self._inputs, **self._keywords)

    def upload(self) -> None:
        self._inputs = [self._send(tensor) for tensor in self._on_host]

    def run(self, call: SdpaCall) -> None:
        self._attend()

    def synchronize(self) -> None:
        ttnn.synchronize_device(self._device)

    def output(self, role: Role) -> object | None:
        return torch.utils.dlpack.to_dlpack(ttnn.to_torch(self._out)) if role == Role.OUT else None


class Ttnn(Backend):
    description = "ttnn.transformer.scaled_dot_product_attention"
    features = Feature.CAUSAL | Feature.BOTTOM_RIGHT | Feature.GQA | Feature.MASK | MASKABLE
    dtypes = ("bf16",)

    def __init__(self, host: Host) -> None:
        self._host = host
        number = host.option("device_id") or "0"
        if not number.isdecimal():
            raise BadOption(f"option device_id is '{number}', but must be a number")
        if host.on_cuda:
            raise WrongDevice("it has a device of its own, and needs --device cpu")
        host.note("ttnn", version("ttnn"))
        if int(number) >= ttnn.GetNumAvailableDevices():
            raise WrongDevice(f"there is no Tenstorrent device {number}")
        self._device = ttnn.open_device(device_id=int(number))
        atexit.register(ttnn.close_device, self._device)
        self.own_device = f"Tenstorrent device {number}"

    def accept(self, problem: Problem) -> None:
        if problem.has_alibi:
            raise Unsupported(TOO_COARSE.format("bf16"))

    def prepare(self, problem: Problem) -> Plan:
        with refusals(_REFUSAL):
            return TtnnPlan(problem, self._host, self._device)


def load(use: str) -> Factory:
    return Ttnn
