"""An ONNX file as a network."""

from pathlib import Path

import onnx
import torch
from onnx import helper, numpy_helper

from pushforward.arrays import Shape
from pushforward.errors import ModelError
from pushforward.graph import ops
from pushforward.graph.builder import GraphBuilder
from pushforward.graph.network import Network


def read_onnx(source: Path | onnx.ModelProto, input_shape: Shape | None) -> Network:
    try:
        graph = (source if isinstance(source, onnx.ModelProto) else onnx.load(source)).graph
    except Exception as cause:
        raise ModelError(f"{source} cannot be read as an ONNX model: {cause}.") from None
    weights = {t.name: torch.tensor(numpy_helper.to_array(t)).double() for t in graph.initializer}
    start = next(value for value in graph.input if value.name not in weights)
    builder = GraphBuilder(input_shape or [d.dim_value for d in start.type.tensor_type.shape.dim[1:]])
    at = {start.name: 0}
    for node in graph.node:
        given = {a.name: helper.get_attribute_value(a) for a in node.attribute}
        sources = [at[name] for name in node.input if name in at]
        known = [weights[name] for name in node.input if name in weights]
        op: ops.Op
        match node.op_type:
            case "Gemm":
                op = ops.Dense(known[0] if given.get("transB") else known[0].T.contiguous(), *known[1:])
            case "MatMul":
                op = ops.Dense(known[0].T.contiguous())
            case "Add":
                op = ops.Scale(None, known[0]) if known else ops.Add()
            case "Sub" if node.input[1] in weights:
                op = ops.Scale(None, -known[0].squeeze(0))
            case "Relu":
                op = ops.Rectifier()
            case "LeakyRelu":
                op = ops.Rectifier(leak=given.get("alpha", 0.01))
            case "Tanh" | "Sigmoid":
                op = ops.Smooth(node.op_type.lower())
            case "Softmax" | "LogSoftmax":
                op = ops.Softmax(log=node.op_type == "LogSoftmax")
            case "Flatten":
                op = ops.Reshape((builder.nodes[sources[0]].size,))
            case "Identity":
                at[node.output[0]] = sources[0]
                continue
            case _:
                raise ModelError(f"Node {node.name!r} has the unsupported op {node.op_type}.")
        at[node.output[0]] = builder.add(op, *sources, name=node.name)
    return builder.finish(at[graph.output[0].name])
