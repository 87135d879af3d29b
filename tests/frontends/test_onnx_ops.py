"""Each op, in its attribute and input forms, against ONNX Runtime."""

import numpy as np
import pytest
import torch

from pushforward.frontends.load import load
from tests.frontends.graphs import assert_as_in_runtime, model
from tests.frontends.modules import ZOO, kinds

WEIGHTS = {"k": (4, 1, 3, 2), "kt": (2, 3, 2, 2), "b": (4,), "m": (5, 3), "left": (3, 6), "v": (5,)}
WEIGHTS |= {"channel": (2,), "spread": [0.5, 2.0], "plane": (2, 1, 1), "wide": (3, 1, 1, 5)}
WEIGHTS |= {"block": (1, 1, 6, 5), "mask": np.eye(6, 5, dtype=bool), "zoom": [1.0, 1.0, 2.0, 1.5]}
WEIGHTS |= {"low": -0.5, "high": 1.0, "two": 2.0, "axes": [2, -1], "first": [0], "picks": [[4, 0], [-1, 4]]}
WEIGHTS |= {"starts": [4, 1], "ends": [0, 99], "steps": [-2, 2], "pads": [0, 0, 1, 2, 0, 1, 0, -1]}
WEIGHTS |= {"sizes": [2, 3], "repeats": [1, 2, 1, 2], "target": [0, -1, 3], "larger": [3, 1, 1, 1, 1]}

FORMS = [
    (17, "y = Conv<group=2, strides=[2, 1], dilations=[1, 2], pads=[0, 1, 2, 0]>(x, k, b)"),
    (17, 'y = Conv<group=2, strides=[2, 2], auto_pad="SAME_UPPER">(x, k)'),
    (17, 'y = Conv<group=2, strides=[2, 2], auto_pad="SAME_LOWER">(x, k)'),
    (17, "y = ConvTranspose<strides=[2, 3], pads=[1, 0, 2, 1], output_padding=[1, 0]>(x, kt)"),
    (17, "y = MaxPool<kernel_shape=[3, 2], strides=[2, 2], pads=[0, 1, 2, 0]>(x)"),
    (17, "y = MaxPool<kernel_shape=[2, 2], strides=[2, 2], dilations=[2, 1], ceil_mode=1>(x)"),
    (8, 'y = MaxPool<kernel_shape=[3, 3], strides=[2, 2], auto_pad="SAME_UPPER">(x)'),
    (17, "y = AveragePool<kernel_shape=[3, 2], strides=[2, 2], pads=[0, 1, 2, 0]>(x)"),
    (17, "y = AveragePool<kernel_shape=[3, 2], pads=[0, 1, 2, 0], count_include_pad=1>(x)"),
    (19, "y = AveragePool<kernel_shape=[3, 3], strides=[2, 2], pads=[1, 1, 1, 1], ceil_mode=1>(x)"),
    (17, "y = GlobalAveragePool(x)"),
    (17, "y = GlobalMaxPool(x)"),
    (9, "y = BatchNormalization<epsilon=0.1>(x, channel, spread, channel, spread)"),
    (17, "y = InstanceNormalization(x, channel, spread)"),
    (17, "y = LayerNormalization<axis=2>(x, v, v)"),
    (11, "y = Softmax<axis=2>(x)"),
    (11, "y = LogSoftmax(x)"),
    (13, "y = Softmax<axis=1>(x)"),
    (13, "y = Softmax<axis=0>(x)"),
    (11, "y = ReduceSum<axes=[1, 3], keepdims=0>(x)"),
    (13, "y = ReduceSum(x, axes)"),
    (13, "y = ReduceSum<noop_with_empty_axes=1>(x)"),
    (13, "y = ReduceMean(x)"),
    (18, "y = ReduceMax<keepdims=0>(x, axes)"),
    (13, "y = ReduceMin<axes=[1]>(x)"),
    (9, "y = Clip<min=-0.5>(x)"),
    (13, "y = Clip(x, , high)"),
    (13, "y = Clip(x, high, low)"),
    (13, "h = Neg(x) y = Max(low, plane, h, x)"),
    (13, "y = Min(x, high)"),
    (13, "h = Abs(x) y = Mean(v, x, h)"),
    (13, "y = PRelu(x, plane)"),
    (13, "a = Selu(x) c = HardSigmoid(a) y = Celu<alpha=2.0>(c)"),
    (13, "h = Sub(wide, x) y = Div(h, plane)"),
    (13, "h = Pow(x, two) y = Mul(h, x)"),
    (13, "y = Where(mask, x, v)"),
    (13, "y = MatMul(x, m)"),
    (13, "y = MatMul(left, x)"),
    (13, "y = MatMul(x, v)"),
    (13, "h = Flatten<axis=3>(x) y = Gemm<alpha=0.5, beta=2.0, transA=1, transB=1>(m, h, two)"),
    (9, "y = Slice<starts=[1, -3], ends=[4, 99], axes=[2, 3]>(x)"),
    (13, "y = Slice(x, starts, ends, axes, steps)"),
    (13, "y = Gather<axis=3>(x, picks)"),
    (9, "y = Pad<pads=[0, 0, 1, 2, 0, 1, 0, 0], value=1.5>(x)"),
    (13, "y = Pad(x, pads, low)"),
    (9, 'y = Pad<mode="reflect", pads=[0, 0, 1, 2, 0, 0, 2, 0]>(x)'),
    (11, "p, q = Split<axis=3, split=[2, 3]>(x) y = Concat<axis=3>(q, p)"),
    (13, "p, q = Split<axis=-1>(x, sizes) r = Tanh(p) y = Concat<axis=-1>(q, r)"),
    (13, "y = Concat<axis=1>(block, x)"),
    (13, "y = Tile(x, repeats)"),
    (13, "y = Expand(x, larger)"),
    (13, "y = Transpose(x)"),
    (13, 'y = Resize<mode="nearest">(x, , zoom)'),
    (11, "h = Squeeze<axes=[0]>(x) g = Unsqueeze<axes=[1]>(h) y = Softmax<axis=1>(g)"),
    (13, "h = Squeeze(x, first) g = Reshape(h, target) y = Softmax(g)"),
    (15, "s = Shape<start=2>(x) c = ConstantOfShape<value=float[1] {2}>(s) y = Mul(x, c)"),
    (15, "h, kept = Dropout(x) c = CastLike(sizes, h) g = Mul(c, channel) r = ReduceSum(g) y = Add(h, r)"),
]


@pytest.mark.parametrize(("opset", "body"), FORMS)
def test_an_op_evaluates_as_in_the_runtime(opset, body):
    source = model("float[N, 2, 6, 5] x", body, opset, **WEIGHTS)
    net = load(source)
    assert net.lacking(lambda op: True) == []
    assert_as_in_runtime(net, source)


CONSTANTS = {"half": 0.5, "one": 1.0, "two": 2.0, "three": 3.0, "root2": 2**0.5, "twenty": 20.0, "zero": 0.0}
CONSTANTS |= {"cubic": 0.044715, "gain": (2 / np.pi) ** 0.5, "epsilon": 1e-3}
ERF = "d = Div(h, root2) e = Erf(d) s = Add(e, one)"


@pytest.mark.parametrize(
    ("kind", "body"),
    [
        ("silu", "s = Sigmoid(h) a = Mul(s, h)"),
        ("gelu", ERF + " p = Mul(h, s) a = Mul(p, half)"),
        ("gelu", ERF + " p = Mul(half, h) a = Mul(p, s)"),
        ("gelu", ERF + " p = Mul(s, half) a = Mul(h, p)"),
        (
            "gelu_tanh",
            "c = Pow(h, three) d = Mul(c, cubic) e = Add(h, d) f = Mul(e, gain) t = Tanh(f) s = Add(t, one) "
            "p = Mul(h, half) a = Mul(p, s)",
        ),
        ("softplus", "s = Softplus(h) c = Greater(h, twenty) a = Where(c, h, s)"),
        (
            "softplus",
            "d = Mul(h, two) s = Softplus(d) q = Div(s, two) c = Greater(d, twenty) a = Where(c, h, q)",
        ),
        ("Rectifier", "c = Less(h, zero) q = Mul(h, half) a = Where(c, q, h)"),
        (
            "LayerNorm",
            "m = ReduceMean<axes=[-1]>(h) c = Sub(h, m) q = Pow(c, two) s = ReduceMean<axes=[-1]>(q) "
            "e = Add(s, epsilon) r = Sqrt(e) a = Div(c, r)",
        ),
    ],
)
def test_a_function_spelt_in_parts_is_made_whole(kind, body):
    source = model(
        "float[N, 3] x", f"h = MatMul(x, w) {body} y = MatMul(a, v)", w=(3, 4), v=(4, 2), **CONSTANTS
    )
    net = load(source)
    assert kinds(net) == ["Dense", kind, "Dense"]
    assert_as_in_runtime(net, source)


@pytest.mark.parametrize(
    "body",
    [
        "d = Mul(x, gain) s = Sigmoid(d) y = Mul(s, x)",
        "s = Softplus(x) c = Greater(x, three) y = Where(c, x, s)",
        "s = Sigmoid(x) c = Min(x, twenty) y = Mul(s, c)",
    ],
)
def test_a_function_that_only_resembles_an_activation_is_not_taken_for_it(body):
    source = model("float[N, 3] x", body, **CONSTANTS)
    assert_as_in_runtime(load(source), source, scale=20)
    assert_as_in_runtime(load(source), source)


def test_the_transposes_around_a_channels_last_layer_cancel():
    layer = "t{0} = Transpose<perm=[0, 3, 1, 2]>({1}) c{0} = Conv(t{0}, k) "
    layer += "u{0} = Transpose<perm=[0, 2, 3, 1]>(c{0}) s{0} = Add(u{0}, b) r{0} = Relu(s{0}) "
    body = layer.format(1, "x") + layer.format(2, "r1") + "f = Flatten(r2) y = MatMul(f, w)"
    source = model("float[N, 6, 5, 2] x", body, k=(2, 2, 2, 2), b=(2,), w=(24, 3))
    net = load(source)
    assert kinds(net) == ["Gather", "Conv", "Rectifier", "Conv", "Rectifier", "Gather", "Dense"]
    assert_as_in_runtime(net, source)


def test_a_sigmoid_after_a_transpose_is_still_the_head():
    source = model("float[N, 2, 3] x", "t = Transpose<perm=[0, 2, 1]>(x) y = Sigmoid(t)")
    assert load(source).outputs.probabilities
    np.testing.assert_array_equal(load(source, output="logits")([range(6)]), [[0, 3, 1, 4, 2, 5]])


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("resnet", {"opset_version": 11, "dynamic_axes": {"x": {0: "rows"}}, "dynamo": False}),
        ("resnet", {"do_constant_folding": False, "dynamo": False}),
        ("activations", {"opset_version": 14, "dynamo": False}),
        ("images", {"dynamo": False}),
        ("activations", {"dynamo": True}),
    ],
)
def test_what_torch_exports_for_a_batch_of_three(name, options, tmp_path):
    make, shape = ZOO[name]
    module, x = make(), torch.randn(3, *shape, generator=torch.Generator().manual_seed(0))
    torch.onnx.export(module, (x,), tmp_path / "model.onnx", input_names=["x"], verbose=False, **options)
    net = load(tmp_path / "model.onnx")
    assert net.lacking(lambda op: True) == []
    assert net.input_shape == shape
    np.testing.assert_allclose(net(2 * x), module(2 * x).detach(), atol=2e-5, rtol=2e-5)
