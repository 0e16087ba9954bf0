"""The ONNX graphs of a case: either operator, an exported call, and a merged mask."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import TensorProto, helper

from sdpa_bench.bridge.abi import KvScale
from sdpa_bench.bridge.dlpack import View
from sdpa_bench.bridge.errors import Refusal, refusals
from sdpa_bench.bridge.problem import Problem

TYPES = {
    "fp32": TensorProto.FLOAT,
    "fp16": TensorProto.FLOAT16,
    "bf16": TensorProto.BFLOAT16,
    "bool": TensorProto.BOOL,
    "int32": TensorProto.INT32,
}
_IR_VERSION = 11
_K_SCALE_PLACE = 12  # among the inputs of GroupQueryAttention
_MICROSOFT = "com.microsoft"
_OPERANDS = ("q", "k", "v", "mask", "past_key", "past_value", "nonpad_kv_seqlen")


class Buffer(NamedTuple):
    """Compact memory, in the order of IOBinding's arguments."""

    element_type: int
    shape: tuple[int, ...]
    data: int

    @staticmethod
    def of(view: View, joins_heads: bool = False) -> "Buffer":
        shape = (*view.shape[:2], view.shape[2] * view.shape[3]) if joins_heads else view.shape
        return Buffer(TYPES[view.dtype], shape, view.data)


class Form(NamedTuple):
    """How the operator is told which keys are hidden."""

    merges_mask: bool = False  # into one mask that says it all
    is_causal: bool = False
    nonpad_kv_seqlen: list[int] | None = None
    window_size: tuple[int, int] = (-1, -1)
    gathers: bool = False  # K and V at the input `keys`, which the mask is then about


def model(
    nodes: list[onnx.NodeProto],
    inputs: Mapping[str, Buffer],
    outputs: Mapping[str, Buffer],
    opset: int = 23,
) -> onnx.ModelProto:
    """Of `outputs`, only the names and types count."""
    graph = helper.make_graph(
        nodes,
        "attention",
        [helper.make_tensor_value_info(n, b.element_type, b.shape) for n, b in inputs.items()],
        [helper.make_tensor_value_info(n, b.element_type, None) for n, b in outputs.items()],
    )
    opsets = [helper.make_opsetid("", opset)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=_IR_VERSION)


def _constant(name: str, value: np.ndarray) -> onnx.NodeProto:
    return helper.make_node("Constant", [], [name], value=onnx.numpy_helper.from_array(value))


def identity(x: Buffer) -> onnx.ModelProto:
    return model([helper.make_node("Identity", ["x"], ["out"])], {"x": x}, {"out": x})


def merged_mask(problem: Problem, inputs: dict[str, Buffer]) -> onnx.ModelProto:
    """One additive mask of `visible`, `bias` and any `mask`, with the last two axes in full."""
    dtype, node = TYPES[problem.dtype], helper.make_node
    nodes = [
        _constant("hidden", np.array(-np.inf, np.float32)),
        node("Where", ["visible", "bias", "hidden"], ["structure"]),
    ]
    if "mask" not in inputs:
        nodes.append(node("Identity", ["structure"], ["merged"]))
    elif inputs["mask"].element_type == TensorProto.BOOL:
        nodes.append(node("Where", ["mask", "structure", "hidden"], ["merged"]))
    else:
        nodes.append(node("Cast", ["mask"], ["wide"], to=TensorProto.FLOAT))
        nodes.append(node("Add", ["wide", "structure"], ["merged"]))
    nodes.append(node("Cast", ["merged"], ["out"], to=dtype))
    return model(nodes, inputs, {"out": Buffer(dtype, (), 0)})


def operator(problem: Problem, inputs: dict[str, Buffer], form: Form) -> onnx.ModelProto:
    attributes = {"is_causal": int(form.is_causal), "scale": problem.scale}
    attributes["softcap"] = problem.softcap
    if len(inputs["q"].shape) == 3:
        attributes |= {"q_num_heads": problem.heads, "kv_num_heads": problem.kv_heads}
    sides = zip(("left_window_size", "right_window_size"), form.window_size, strict=True)
    window = {name: size for name, size in sides if size >= 0}
    attributes |= window
    nodes, names = [], [name for name in inputs if name != "keys"]
    if form.gathers:
        names[1:3] = ["chosen_k", "chosen_v"]
        nodes = [helper.make_node("GatherND", [x, "keys"], [f"chosen_{x}"]) for x in "kv"]
    if form.nonpad_kv_seqlen:
        nodes.append(_constant(_OPERANDS[-1], np.array(form.nonpad_kv_seqlen, np.int64)))
        names = [name if name in (*inputs, _OPERANDS[-1]) else "" for name in _OPERANDS]
    nodes.append(helper.make_node("Attention", names, ["out"], **attributes))
    opset = 25 if window else 24 if form.nonpad_kv_seqlen else 23
    return model(nodes, inputs, {"out": inputs["q"]}, opset)


def group_query(problem: Problem, inputs: dict[str, Buffer], is_causal: bool) -> onnx.ModelProto:
    """`inputs` has q, k, v, past_key and past_value, and if quantised k_scale and v_scale."""
    attributes: dict[str, Any] = {"num_heads": problem.heads, "kv_num_heads": problem.kv_heads}
    optional = {"softcap": problem.softcap, "local_window_size": problem.window}
    attributes |= {name: value for name, value in optional.items() if value}
    if not is_causal:
        attributes["causal"] = 0
    lengths = {
        "seqlens_k": np.array([kv - 1 for _, kv in problem.all_lengths], np.int32),
        "total_sequence_length": np.array(problem.seq_kv, np.int32),
    }
    names = ["q", "k", "v", "past_key", "past_value", *lengths]
    if problem.quantised:
        names += [""] * (_K_SCALE_PLACE - len(names)) + ["k_scale", "v_scale"]
        kind = "PER_TENSOR" if problem.kv_scale == KvScale.TENSOR else "PER_CHANNEL"
        attributes |= {"k_quant_type": kind, "v_quant_type": kind}
        attributes["kv_cache_bit_width"] = 4 if problem.kv_dtype == "int4" else 8
    like = {"out": "q", "present_key": "past_key", "present_value": "past_value"}
    node = helper.make_node(
        "GroupQueryAttention", names, [*like], domain=_MICROSOFT, scale=problem.scale, **attributes
    )
    nodes = [*(_constant(*item) for item in lengths.items()), node]
    whole = model(nodes, inputs, {output: inputs[name] for output, name in like.items()})
    whole.opset_import.append(helper.make_opsetid(_MICROSOFT, 1))
    return whole


def exported(problem: Problem, inputs: dict[str, Buffer], form: Form) -> onnx.ModelProto:
    import torch

    dtypes = (torch.float32, torch.float16, torch.bfloat16, torch.bool, torch.int32)
    dtype_of = dict(zip(TYPES.values(), dtypes, strict=True))
    joins_heads = len(inputs["q"].shape) == 3

    class Attention(torch.nn.Module):
        def forward(self, *tensors: torch.Tensor) -> torch.Tensor:
            qkv = tensors[:3]
            if joins_heads:
                heads = (problem.heads, problem.kv_heads, problem.kv_heads)
                qkv = tuple(
                    x.unflatten(2, (h, -1)).transpose(1, 2) for x, h in zip(qkv, heads, strict=True)
                )
            out = torch.nn.functional.scaled_dot_product_attention(
                *qkv,
                *tensors[3:],
                is_causal=form.is_causal,
                scale=problem.scale,
                enable_gqa=problem.heads != problem.kv_heads,
            )
            return out.transpose(1, 2).flatten(2) if joins_heads else out

    samples = tuple(torch.empty(b.shape, dtype=dtype_of[b.element_type]) for b in inputs.values())
    with refusals(Refusal(torch.onnx.OnnxExporterError, "No ONNX function found|not supported")):
        return torch.onnx.export(
            Attention().eval(), samples, input_names=list(inputs), output_names=["out"], dynamo=True
        ).model_proto
