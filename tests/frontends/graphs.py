"""Small ONNX models written as text, and their evaluation by ONNX Runtime."""

import numpy as np
import onnx
import onnxruntime
from onnx import numpy_helper

RNG = np.random.default_rng(0)


def model(inputs, body, opset=17, outputs="float[] y", **weights):
    """A model in ONNX's text format. A weight is an array, or a tuple: the shape of a random one."""
    imports = f'"": {opset}, "ai.onnx.ml": 1, "com.microsoft": 1'
    built = onnx.parser.parse_model(
        f"<ir_version: 8, opset_import: [{imports}]> graph ({inputs}) => ({outputs}) {{ {body} }}"
    )
    for name, value in weights.items():
        value = np.array(RNG.normal(size=value) if isinstance(value, tuple) else value)
        value = value.astype(np.float32) if value.dtype.kind == "f" else value
        built.graph.initializer.append(numpy_helper.from_array(value, name))
    return built


def perceptron(inputs="float[N, 3] x"):
    body = "a = MatMul(x, w) b = Add(a, c) h = Relu(b) y = Gemm<transB=1>(h, v, d)"
    return model(inputs, body, w=(3, 4), c=(4,), v=(2, 4), d=(2,))


def session(source):
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    is_model = isinstance(source, onnx.ModelProto)
    return onnxruntime.InferenceSession(source.SerializeToString() if is_model else source, options)


def assert_as_in_runtime(net, source, scale=2.0):
    """Rows go through the runtime one at a time, with a batch of one where the batch is free."""
    runtime = session(source)
    (port,) = runtime.get_inputs()
    shape = [length if isinstance(length, int) else 1 for length in port.shape]
    x = np.float32(scale * np.random.default_rng(1).normal(size=(4, *shape)))
    expected = np.array([runtime.run(None, {port.name: row})[0].ravel() for row in x])
    np.testing.assert_allclose(net(x), expected, rtol=2e-5, atol=2e-6 * np.abs(expected).max())
