"""The activations that ONNX and torch share, as ops or as short compositions of them."""

from collections.abc import Callable
from functools import partial

from pushforward.frontends.tracing.arithmetic import activate, clip, leaky, multiply, scaled
from pushforward.frontends.tracing.tracer import Traced
from pushforward.graph import ops

SELU_ALPHA, SELU_GAIN = 1.6732632423543772, 1.0507009873554805


def smooth(kind: ops.SmoothKind, x: Traced, parameter: float = 1.0) -> Traced:
    return activate(ops.Smooth(kind, float(parameter)), x)


def gelu(x: Traced, approximate: str = "none") -> Traced:
    return smooth("gelu_tanh" if approximate == "tanh" else "gelu", x)


def elu(x: Traced, alpha: float = 1.0, scale: float = 1.0, input_scale: float = 1.0) -> Traced:
    """`scale * x` above zero, and `scale * alpha * expm1(input_scale * x)` below."""
    return scaled(smooth("elu", scaled(x, input_scale), alpha * input_scale), scale / input_scale)


def celu(x: Traced, alpha: float = 1.0) -> Traced:
    return elu(x, alpha, input_scale=1 / alpha)


def hard_sigmoid(x: Traced, slope: float = 1 / 6, offset: float = 0.5) -> Traced:
    return clip(scaled(x, slope, offset), 0.0, 1.0)


# The functions without options, under their names in lower case.
PLAIN: dict[str, Callable[[Traced], Traced]] = {
    "relu": partial(activate, ops.Rectifier()),
    "abs": lambda x: leaky(x, -1.0),
    "neg": lambda x: scaled(x, -1.0),
    "tanh": partial(smooth, "tanh"),
    "sigmoid": partial(smooth, "sigmoid"),
    "exp": partial(smooth, "exp"),
    "hardswish": lambda x: multiply(x, hard_sigmoid(x)),
    "mish": lambda x: multiply(x, smooth("tanh", smooth("softplus", x))),
}
