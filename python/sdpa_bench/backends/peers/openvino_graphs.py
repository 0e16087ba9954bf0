"""OpenVINO's models of a case. Like an exported model's, the graph is fp32 between its ports."""

from collections.abc import Mapping, Sequence

import numpy as np
import openvino as ov
from openvino import opset13 as ops
from openvino.op.util import Variable, VariableInfo

from sdpa_bench.bridge.problem import Problem

TYPES = {"fp32": ov.Type.f32, "fp16": ov.Type.f16, "bf16": ov.Type.bf16}
_ANY = -1


def _cast(node: ov.Node, to: ov.Type) -> ov.Node:
    return node if node.get_element_type() == to else ops.convert(node, to)


def _attention(problem: Problem, operands: Sequence[ov.Node], is_causal: bool) -> ov.Node:
    """`operands` are Q, K, V and any mask."""
    wide = [_cast(node, ov.Type.f32) for node in operands]
    scale = None if problem.has_default_scale else ops.constant(np.float32(problem.scale))
    out = ops.scaled_dot_product_attention(*wide, scale=scale, causal=is_causal)
    return ops.result(_cast(out, TYPES[problem.dtype]))


def stateless(problem: Problem, inputs: Mapping[str, ov.Tensor], is_causal: bool) -> ov.Model:
    """Of static shapes. Its diagonal is at the top left. An input `keys` is gathered of K and V."""
    ports = [ops.parameter(x.shape, x.element_type, name=name) for name, x in inputs.items()]
    operands = dict(zip(inputs, ports, strict=True))
    if (keys := operands.pop("keys", None)) is not None:
        for name in "kv":
            operands[name] = ops.gather(operands[name], keys, ops.constant(2), batch_dims=1)
    return ov.Model([_attention(problem, list(operands.values()), is_causal)], ports)


def _repeat_heads(problem: Problem, keys: ov.Node, dim: int) -> ov.Node:
    group = problem.heads // problem.kv_heads
    if group == 1:
        return keys
    ones = ops.constant(np.ones((1, 1, group, 1, 1), np.float32))
    repeated = ops.multiply(ops.unsqueeze(keys, ops.constant(2)), ones)
    return ops.reshape(repeated, ops.constant([0, problem.heads, _ANY, dim]), special_zero=True)


def stateful(problem: Problem, mask_type: ov.Type | None, is_causal: bool) -> ov.Model:
    """The pattern that the CPU plugin fuses into one node, which neither gathers nor repeats.

    A call appends k and v to the cache. After a reset, the cache first takes past_k and past_v.
    The diagonal is at the bottom right.
    """
    ports = {"beam_idx": ops.parameter([_ANY], ov.Type.i32, name="beam_idx")}

    def port(name: str, heads: int, dim: int, dtype: ov.Type = TYPES[problem.dtype]) -> ov.Node:
        ports[name] = ops.parameter([_ANY, heads, _ANY, dim], dtype, name=name)
        return _cast(ports[name], ov.Type.f32)

    operands, assignments = [port("q", problem.heads, problem.head_dim)], []
    for name, dim in (("k", problem.head_dim), ("v", problem.head_dim_v)):
        info = VariableInfo()
        info.variable_id, info.data_type = name, ov.Type.f32
        info.data_shape = ov.PartialShape([_ANY, problem.kv_heads, _ANY, dim])
        cache = Variable(info)
        past = ops.read_value(port(f"past_{name}", problem.kv_heads, dim), cache)
        past = ops.gather(past, ports["beam_idx"], ops.constant(0))
        present = ops.concat([past, port(name, problem.kv_heads, dim)], axis=2)
        assignments.append(ops.assign(present, cache))
        operands.append(_repeat_heads(problem, present, dim))
    if mask_type is not None:
        operands.append(port("mask", _ANY, _ANY, mask_type))
    return ov.Model([_attention(problem, operands, is_causal)], assignments, list(ports.values()))
