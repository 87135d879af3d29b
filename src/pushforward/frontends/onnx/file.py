"""The parts of an ONNX model, and which of them compute its answer."""

import graphlib
import json
from collections.abc import Sequence
from typing import Any

import numpy as np
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, ValueInfoProto, helper, numpy_helper

from pushforward.errors import ModelError
from pushforward.frontends.runtime import COMPLEX_OUTPUT

FLOAT_TYPES = (TensorProto.FLOAT, TensorProto.DOUBLE, TensorProto.FLOAT16)
_TAKE_LISTS = ("Min", "Max", "Sum", "Mean", "Concat", "Einsum", "SequenceConstruct", "FeatureVectorizer")
_WRAPPERS = ("Identity", "Cast", "Reshape", "Flatten", "Squeeze", "Unsqueeze")


def array(tensor: TensorProto) -> np.ndarray:
    values = numpy_helper.to_array(tensor)
    if values.dtype.kind == "f" and np.isnan(values).any():
        raise ModelError(
            f"The weights {tensor.name!r} hold NaN. Training may have diverged; train the model again."
        )
    return values


def attributes(node: NodeProto) -> dict[str, Any]:
    """The node's attributes, with text decoded."""

    def decode(value: Any) -> Any:
        if isinstance(value, list):
            return [decode(item) for item in value]
        return value.decode() if isinstance(value, bytes) else value

    return {attribute.name: decode(helper.get_attribute_value(attribute)) for attribute in node.attribute}


def subgraphs(node: NodeProto) -> list[GraphProto]:
    return [graph for a in node.attribute for graph in ([a.g] if a.HasField("g") else a.graphs)]


def names_read(node: NodeProto) -> list[str]:
    """The node's inputs, and whatever its branches or loop bodies read."""
    inner = [name for graph in subgraphs(node) for child in graph.node for name in names_read(child)]
    return [name for name in (*node.input, *inner) if name]


def nodes_for(graph: GraphProto, outputs: Sequence[str]) -> list[NodeProto]:
    """The nodes that `outputs` depend on, in an order of evaluation; some exporters do not sort them."""
    maker = {name: position for position, node in enumerate(graph.node) for name in node.output}
    needs: dict[int, list[int]] = {}
    waiting = [maker[name] for name in outputs if name in maker]
    while waiting:
        if (position := waiting.pop()) not in needs:
            needs[position] = [maker[name] for name in names_read(graph.node[position]) if name in maker]
            waiting += needs[position]
    in_order = all(source < position for position, sources in needs.items() for source in sources)
    order = sorted(needs) if in_order else graphlib.TopologicalSorter(needs).static_order()
    return [graph.node[position] for position in order]


def refuse_gaps(graph: GraphProto) -> None:
    """Refuse a node that leaves out one of its list of inputs, on which ONNX Runtime crashes."""
    for node in graph.node:
        if "" in node.input and node.op_type in _TAKE_LISTS:
            raise ModelError(f"The {node.op_type} node {node.name!r} lacks an input. Export the model again.")
        for inner in subgraphs(node):
            refuse_gaps(inner)


def answer(graph: GraphProto) -> tuple[list[str], list[Any] | None]:
    """The tensors that hold the model's answer, and its classes. A classifier's label is left out."""
    names, classes = [], None
    for output in graph.output:
        node = producer(graph, output.name)
        if node is not None and node.op_type == "ZipMap":
            names.append(node.input[0])
            classes = _labels(graph, node)
        elif output.type.tensor_type.elem_type in FLOAT_TYPES or _is_untyped(output):
            names.append(output.name)
        elif output.type.tensor_type.elem_type in (TensorProto.COMPLEX64, TensorProto.COMPLEX128):
            raise ModelError(COMPLEX_OUTPUT)
        elif node is not None:
            classes = classes or _labels(graph, node)
    if not names:
        raise ModelError(
            f"The model's outputs {[output.name for output in graph.output]} are not tensors of real numbers. "
            "Export it with its scores or probabilities, not its labels alone."
        )
    return names, classes


def producer(graph: GraphProto, name: str) -> NodeProto | None:
    """The node that computes a tensor, looking through copies, casts and reshapes."""
    for node in reversed(nodes_for(graph, [name])):
        if name in node.output:
            if node.op_type not in _WRAPPERS:
                return node
            name = node.input[0]
    return None


def metadata_list(model: ModelProto, key: str) -> list[Any] | None:
    text = next((entry.value for entry in model.metadata_props if entry.key == key), None)
    if text is None:
        return None
    try:
        names = json.loads(text)
    except json.JSONDecodeError:
        names = None
    if not (isinstance(names, list) and all(isinstance(name, str | int | float) for name in names)):
        raise ModelError(
            f'The model\'s metadata {key!r} must be a JSON list such as ["a", "b"]; got {text!r:.100}.'
        )
    return names


def _is_untyped(value: ValueInfoProto) -> bool:
    return value.type.WhichOneof("value") in (None, "tensor_type") and not value.type.tensor_type.elem_type


def _labels(graph: GraphProto, node: NodeProto) -> list[Any] | None:
    """The classes that skl2onnx picks a label from."""
    if node.op_type == "ArrayFeatureExtractor":
        return next((array(t).ravel().tolist() for t in graph.initializer if t.name == node.input[0]), None)
    return next((list(v) for key, v in attributes(node).items() if key.startswith("classlabels_")), None)
