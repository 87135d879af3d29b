"""Any file either loads or is refused with our own error, within a cap on time and memory."""

import contextlib
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from onnx import ModelProto, numpy_helper

from pushforward.errors import PushforwardError
from pushforward.frontends.load import load
from pushforward.frontends.onnx.rules import RULES
from tests.frontends.graphs import model, perceptron
from tests.frontends.test_onnx_ops import FORMS, WEIGHTS

EXAMPLES = int(os.environ.get("PUSHFORWARD_FUZZ_EXAMPLES", "250"))
SECONDS = 120 + EXAMPLES // 10
EXTRA_BYTES = 3 * 2**30

NUMBERS = st.integers(-3, 9) | st.sampled_from([10**3, 10**6, 2**31, 2**62, -(2**62)])
OPS = st.sampled_from([*RULES, "Shape", "Constant", "ConstantOfShape", "Range", "Sin", "If", "ZipMap"])


def with_used_weights(body, opset):
    words = body.replace(",", " ").replace("(", " ").replace(")", " ").split()
    return model("float[N, 2, 6, 5] x", body, opset, **{k: v for k, v in WEIGHTS.items() if k in words})


SEEDS = [m.SerializeToString() for m in (perceptron(), *(with_used_weights(b, o) for o, b in FORMS))]


def mutate(draw, source):
    graph = source.graph
    node = draw(st.sampled_from(graph.node))
    names = ["", "x", "y", *(t.name for t in graph.initializer), *(n.output[0] for n in graph.node)]
    match draw(st.sampled_from(["op", "wiring", "attribute", "input", "setting", "weight", "opset", "type"])):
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


@settings(max_examples=EXAMPLES, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
@given(content=files())
def loads_or_is_refused(path, content):
    path.write_bytes(content)
    try:
        net = load(path)
    except PushforwardError:
        return
    assert net([[0.0] * net.input_size]).shape == (1, net.outputs.size)


@pytest.mark.skipif(sys.platform != "linux", reason="caps memory with an address-space limit")
def test_damaged_models_load_or_are_refused():
    # A process of its own takes the caps, and shows a crash in native code as a failure.
    command = [sys.executable, "-X", "faulthandler", "-m", "tests.frontends.test_onnx_fuzzing"]
    root = Path(__file__).parents[2]
    done = subprocess.run(command, cwd=root, capture_output=True, text=True, timeout=SECONDS)
    assert done.returncode == 0, done.stderr[-5000:]


if __name__ == "__main__":
    import resource

    import torch

    torch.set_num_threads(1)
    in_use = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (in_use + EXTRA_BYTES,) * 2)
    with tempfile.TemporaryDirectory() as folder:
        loads_or_is_refused(Path(folder) / "model.onnx")
