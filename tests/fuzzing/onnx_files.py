"""Damaged ONNX files."""

import contextlib

from hypothesis import strategies as st
from onnx import ModelProto, numpy_helper

from pushforward.errors import PushforwardError
from pushforward.frontends.load import load
from pushforward.frontends.onnx.rules import RULES
from tests.frontends.graphs import model, perceptron
from tests.frontends.test_onnx_ops import FORMS, WEIGHTS

NUMBERS = st.integers(-3, 9) | st.sampled_from([10**3, 10**6, 2**31, 2**62, -(2**62)])
OPS = st.sampled_from([*RULES, "Shape", "Constant", "ConstantOfShape", "Range", "Sin", "If", "ZipMap"])
PARTS = st.sampled_from(
    ["op", "wiring", "attribute", "input", "setting", "weight", "external", "opset", "type"]
)
PLACES = st.sampled_from(["weights", "", ".", "absent", "../weights", "model.onnx", "a\0b", "x" * 300])


def with_used_weights(body, opset):
    words = body.replace(",", " ").replace("(", " ").replace(")", " ").split()
    return model("float[N, 2, 6, 5] x", body, opset, **{k: v for k, v in WEIGHTS.items() if k in words})


SEEDS = [m.SerializeToString() for m in (perceptron(), *(with_used_weights(b, o) for o, b in FORMS))]


def mutate(draw, source):
    graph = source.graph
    node = draw(st.sampled_from(graph.node))
    names = ["", "x", "y", *(t.name for t in graph.initializer), *(n.output[0] for n in graph.node)]
    match draw(PARTS):
        case "op":
            node.op_type = draw(OPS)
        case "wiring":
            node.input[:] = draw(st.lists(st.sampled_from(names), max_size=4))
        case "attribute" if node.attribute:
            attribute = draw(st.sampled_from(node.attribute))
            if attribute.ints:
                attribute.ints[draw(st.integers(0, len(attribute.ints) - 1))] = draw(NUMBERS)
            else:
                attribute.i = draw(NUMBERS)
        case "input":
            draw(st.sampled_from(graph.input[0].type.tensor_type.shape.dim)).dim_value = draw(NUMBERS)
        case "setting" if graph.initializer:
            tensor = draw(st.sampled_from(graph.initializer))
            with contextlib.suppress(ValueError):
                values = numpy_helper.to_array(tensor).copy()
                values.flat[draw(st.integers(0, values.size - 1))] = draw(NUMBERS)
                tensor.CopyFrom(numpy_helper.from_array(values, tensor.name))
        case "weight" if graph.initializer:
            draw(st.sampled_from(graph.initializer)).dims[:] = draw(st.lists(NUMBERS, min_size=1, max_size=4))
        case "external" if graph.initializer:
            tensor = draw(st.sampled_from(graph.initializer))
            tensor.data_location = tensor.EXTERNAL
            tensor.external_data.add(key="location", value=draw(PLACES))
            for key in draw(st.sets(st.sampled_from(["offset", "length"]))):
                tensor.external_data.add(key=key, value=str(draw(NUMBERS)))
        case "opset":
            source.opset_import[0].version = draw(st.integers(0, 30))
        case "type":
            graph.input[0].type.tensor_type.elem_type = draw(st.integers(0, 30))


@st.composite
def files(draw):
    content = draw(st.sampled_from(SEEDS))
    if draw(st.integers(0, 3)) == 0:
        start = draw(st.integers(0, len(content)))
        patch = draw(st.binary(max_size=3))
        return content[:start] + patch + content[start + len(patch) : draw(st.none() | st.just(start))]
    source = ModelProto.FromString(content)
    for _ in range(draw(st.integers(1, 3))):
        mutate(draw, source)
    return source.SerializeToString()


def loads_or_is_refused(folder, content):
    (folder / "weights").write_bytes(bytes(48))
    (folder / "model.onnx").write_bytes(content)
    try:
        net = load(folder / "model.onnx")
    except PushforwardError:
        return False
    assert net([[0.0] * net.input_size]).shape == (1, net.outputs.size)
    return True
