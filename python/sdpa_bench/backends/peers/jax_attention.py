"""jax: jax.nn.dot_product_attention, jitted."""

import importlib.util
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from sdpa_bench.backends import driver
from sdpa_bench.backends.as_mask import MASKABLE, TOO_COARSE, WINDOWS, note_masked, require_room
from sdpa_bench.backends.forms import gathering_pays, why_not_gatherable
from sdpa_bench.backends.requirements import install_command, require_capability, require_dtype
from sdpa_bench.bridge.abi import Causal, Feature, Pass, Role, SdpaCall
from sdpa_bench.bridge.backend import Backend, Factory, Host, Plan
from sdpa_bench.bridge.errors import NO_CUDNN_ENGINE, Refusal, refusals
from sdpa_bench.bridge.exceptions import Unsupported
from sdpa_bench.bridge.problem import GRADIENTS, QKV, Problem

Masks = dict[str, jax.Array]  # keywords of dot_product_attention, and any `keys` to gather
# What JAX itself adds for cuDNN where a mask hides a key.
_HIDDEN = {"fp16": (-(2.0**15), jnp.float16), "bf16": (-(2.0**41), jnp.bfloat16)}
_REFUSALS = (
    NO_CUDNN_ENGINE,
    Refusal(NotImplementedError),
    Refusal(RuntimeError, r"^UNIMPLEMENTED: |^cuDNN is not detected"),
)


class _Form(NamedTuple):
    is_causal: bool
    window: tuple[int, int] | None
    needs_mask: bool
    gathers: bool  # a single row's chosen keys, inside the call
    native: set[str]  # the rules that need no mask

    @staticmethod
    def of(problem: Problem, implementation: str) -> "_Form":
        """Its flag and its window have their diagonal at the top left, and no word for a prefix."""
        if not why_not_gatherable(problem, 1) and gathering_pays(problem):
            return _Form(False, None, True, True, {*problem.rules} - {"alibi"})
        is_causal = problem.causal == Causal.TOP_LEFT and not problem.prefix
        has_sides = problem.causal == Causal.NONE and problem.is_square and not problem.prefix
        window = None
        if problem.window_size != (-1, -1) and (
            is_causal or (has_sides and implementation == "xla")
        ):
            left, right = (problem.seq_kv if side < 0 else side for side in problem.window_size)
            window = (left, right)
        native = set(WINDOWS if window else ())
        has_more = {*problem.rules} - native - {"alibi"}
        needs_mask = bool(has_more) or (problem.causal != Causal.NONE and not is_causal)
        return _Form(is_causal, window, needs_mask, False, native)


def _on_host(problem: Problem, role: Role) -> np.ndarray | None:
    return np.asarray(jnp.from_dlpack(problem.tensors[role])) if role in problem.tensors else None


def _of_chosen_keys(masks: Masks, indices: jax.Array, seq_kv: int) -> Masks:
    keys = jnp.maximum(indices, 0)[:, None]
    whole = {name: jnp.broadcast_to(x, (*x.shape[:3], seq_kv)) for name, x in masks.items()}
    chosen = {name: jnp.take_along_axis(x, keys, 3) for name, x in whole.items()}
    return chosen | {"mask": chosen["mask"] & (indices[:, None] >= 0), "keys": keys[:, 0, 0]}


def _masks(problem: Problem, implementation: str, form: _Form) -> Masks:
    masks = {}
    if Role.MASK in problem.tensors:
        view = problem.tensors[Role.MASK]
        masks["mask" if view.dtype == "bool" else "bias"] = jnp.from_dlpack(view)
    if form.needs_mask or problem.has_alibi:
        require_room(problem, 9 if problem.has_alibi else 3)
    if form.needs_mask:
        visible = problem.visible(np, _on_host(problem, Role.INDICES))
        masks["mask"] = jnp.asarray(visible) & masks.get("mask", True)
    if (slopes := _on_host(problem, Role.ALIBI_SLOPES)) is not None:
        masks["bias"] = jnp.asarray(problem.alibi_bias(np, slopes)) + masks.get("bias", 0)
    if form.gathers:
        indices = jnp.from_dlpack(problem.tensors[Role.INDICES])
        masks = _of_chosen_keys(masks, indices, problem.seq_kv)
    elif problem.lengths:
        lengths = jnp.asarray(problem.lengths, dtype=jnp.int32)
        masks |= {"query_seq_lengths": lengths[:, 0], "key_value_seq_lengths": lengths[:, 1]}
    if implementation != "cudnn":
        return masks
    # cuDNN takes only an additive mask, with every row and key. JAX would convert ours in each
    # call, but a bias that it is given gets a gradient.
    if masks.keys() & {"mask", "bias"} == {"mask"} and not problem.needs_gradients:
        masks["bias"] = jnp.where(masks.pop("mask"), 0, jnp.asarray(*_HIDDEN[problem.dtype]))
    for name in masks.keys() & {"mask", "bias"}:
        shape = (
            *masks[name].shape[:2],
            problem.seq_q,
            problem.topk if form.gathers else problem.seq_kv,
        )
        masks[name] = jnp.broadcast_to(masks[name], shape)
    return masks


def _compile(function: Callable[..., Any], *arguments: object) -> Any:
    with refusals(Refusal(ValueError)):  # tracing checks shapes and types, and runs nothing
        lowered = jax.jit(function).lower(*arguments)
    return lowered.compile()


def _attention(
    problem: Problem, seq_major: bool, implementation: str, form: _Form
) -> Callable[..., jax.Array]:
    def reorder(x: jax.Array) -> jax.Array:
        return x if seq_major else x.swapaxes(1, 2)  # XLA folds this into its products

    gather = jax.vmap(lambda cache, keys: cache.take(keys, 0 if seq_major else 1, mode="clip"))

    def attention(q: jax.Array, k: jax.Array, v: jax.Array, masks: Masks) -> jax.Array:
        if form.gathers:
            k, v = gather(k, masks["keys"]), gather(v, masks["keys"])
        out = jax.nn.dot_product_attention(
            *map(reorder, (q, k, v)),
            scale=problem.scale,
            is_causal=form.is_causal,
            local_window_size=form.window,
            implementation=implementation,
            **{name: value for name, value in masks.items() if name != "keys"},
        )
        return reorder(out)

    return attention


class JaxPlan(Plan):
    def __init__(self, problem: Problem, implementation: str) -> None:
        self._pass = problem.pass_
        roles = (*QKV, Role.GRAD_OUT) if problem.needs_gradients else QKV
        self._seq_major, self._views = problem.compact_views(*roles)
        # XLA cannot fold a transposition into a call of cuDNN, whose users keep this order.
        self.transposes_beforehand = implementation == "cudnn" and not self._seq_major
        self._seq_major |= self.transposes_beforehand
        self.form = _Form.of(problem, implementation)
        self._masks = _masks(problem, implementation, self.form)
        self._out: jax.Array | None = None
        self._gradients: tuple[jax.Array, ...] = ()
        self._pullback: Any = None
        self.upload()
        attention = _attention(problem, self._seq_major, implementation, self.form)

        def forward(inputs: list[jax.Array], masks: Masks) -> tuple[jax.Array, Any]:
            return jax.vjp(lambda *qkv: attention(*qkv, masks), *inputs[:3])

        def train(inputs: list[jax.Array], masks: Masks) -> tuple[jax.Array, Any]:
            out, pullback = forward(inputs, masks)
            return out, pullback(inputs[3])

        steps = {
            Pass.FORWARD: lambda inputs, masks: (attention(*inputs, masks), ()),
            Pass.BACKWARD: forward,
            Pass.TRAIN: train,
        }
        self._step = _compile(steps[self._pass], self._inputs, self._masks)
        if self._pass == Pass.BACKWARD:
            pullback = self._step(self._inputs, self._masks)[1]
            self._backward = _compile(lambda back, grad: back(grad), pullback, self._inputs[3])

    def peak_memory(self) -> int:
        # Its allocator's peak cannot be reset, but XLA plans every buffer of a step beforehand.
        step = self._step.memory_analysis()
        peak = step.output_size_in_bytes + step.temp_size_in_bytes
        if self._pass == Pass.BACKWARD:
            backward, held = self._backward.memory_analysis(), step.output_size_in_bytes
            peak = max(peak, held + backward.output_size_in_bytes + backward.temp_size_in_bytes)
        outputs = (array for array in (self._out, *self._gradients) if array is not None)
        return max(0, peak - sum(array.nbytes for array in outputs))

    def upload(self) -> None:
        # JAX takes arrays to be immutable, so new values need new arrays, on the same memory.
        self._inputs = [jnp.from_dlpack(view) for view in self._views]
        if self.transposes_beforehand:
            self._inputs = [array.swapaxes(1, 2) for array in self._inputs]
        jax.block_until_ready((self._inputs, self._masks))

    def forward(self, call: SdpaCall) -> None:
        self._out = self._pullback = None
        self._out, self._pullback = jax.block_until_ready(self._step(self._inputs, self._masks))

    def run(self, call: SdpaCall) -> None:
        # JAX queues work on its own threads and streams, so a call must wait for it.
        self._gradients = ()
        if self._pass == Pass.BACKWARD:
            self._gradients = self._backward(self._pullback, self._inputs[3])
        else:
            self._out = None
            self._out, self._gradients = self._step(self._inputs, self._masks)
            self._out.block_until_ready()
        for gradient in self._gradients:
            gradient.block_until_ready()

    def output(self, role: Role) -> object | None:
        outputs = {Role.OUT: self._out, **dict(zip(GRADIENTS, self._gradients, strict=False))}
        array = outputs.get(role)
        if array is None:
            return None
        return (array.swapaxes(1, 2) if self._seq_major else array).block_until_ready().__dlpack__()


class Jax(Backend):
    description = "jax.nn.dot_product_attention, jitted"
    features = (
        Feature.CAUSAL
        | Feature.BOTTOM_RIGHT
        | Feature.GQA
        | Feature.MASK
        | MASKABLE
        | Feature.BACKWARD
        | Feature.RAGGED
    )
    dtypes = ("fp32", "fp16", "bf16")

    def __init__(self, host: Host) -> None:
        self._host = host
        chosen = host.option("implementation", "xla", "cudnn")
        if host.on_cuda and not importlib.util.find_spec("jax_plugins"):
            command = install_command("'jax[cuda12]'")
            raise Unsupported(f"this JAX lacks CUDA. Add it with: {command}")
        self._capability = driver.capability(host.device_id) if host.on_cuda else None
        if chosen == "cudnn":
            require_capability(self._capability, 80, "cuDNN's attention")
        has_cudnn = self._capability is not None and self._capability >= 80
        self._implementations = [chosen] if chosen else ["cudnn", "xla"] if has_cudnn else ["xla"]
        jax.config.update("jax_cpu_enable_async_dispatch", False)
        jax.config.update("jax_default_device", jax.devices()[host.device_id])
        host.note("jax", jax.__version__)

    def accept(self, problem: Problem) -> None:
        problem.compact_views(*QKV)
        require_dtype(self._capability, problem.dtype)
        if _Form.of(problem, "xla").needs_mask and problem.has_empty_rows:
            raise Unsupported("JAX has no form of this case that leaves a row without keys")

    def prepare(self, problem: Problem) -> Plan:
        if problem.lengths:
            self._host.note("padded", "sequences are padded to the longest, with their lengths")
        # On a GPU, or if its environment says so, JAX would multiply fp32 in fewer bits.
        exact = problem.dtype == "fp32"
        jax.config.update("jax_default_matmul_precision", "highest" if exact else None)
        for implementation in self._implementations[:-1]:
            with suppress(Unsupported):
                return self._plan(problem, implementation)
        return self._plan(problem, self._implementations[-1])

    def _plan(self, problem: Problem, implementation: str) -> Plan:
        if implementation == "cudnn" and problem.dtype not in ("fp16", "bf16"):
            raise Unsupported("cuDNN takes fp16 and bf16 only")
        if implementation == "cudnn" and problem.has_alibi:
            raise Unsupported(TOO_COARSE.format(problem.dtype))
        with refusals(*_REFUSALS):
            plan = JaxPlan(problem, implementation)
        self._host.note("implementation", implementation)
        note_masked(self._host, problem, plan.form.native)
        steps = {
            "Q, K and V are put in the order bshd beforehand, untimed": plan.transposes_beforehand,
            "the chosen keys are gathered in the call": plan.form.gathers,
        }
        if taken := [step for step, is_taken in steps.items() if is_taken]:
            self._host.note("form", "; ".join(taken))
        return plan


def load(use: str) -> Factory:
    return Jax
