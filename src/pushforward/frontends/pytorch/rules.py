"""How each ATen op becomes ops of ours. A rule has the op's own parameters, with their names and defaults."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from pushforward.arrays import Shape
from pushforward.errors import ModelError
from pushforward.frontends.pytorch import sequences
from pushforward.frontends.tracing import activations, arithmetic, indexing, layers, windows
from pushforward.frontends.tracing.arithmetic import Operand, scaled
from pushforward.frontends.tracing.tracer import NoRuleError, Traced, Value, check_size
from pushforward.frontends.tracing.windows import Window
from pushforward.graph.ops import value_of
from pushforward.graph.rules import FUNCTIONS

Lengths = Sequence[int] | int

# Ops that keep the entries in order.
RESHAPES = {
    *("view", "_unsafe_view", "reshape", "flatten", "unflatten", "squeeze", "unsqueeze"),
    *("clone", "alias", "detach", "contiguous"),
}
# Ops that copy entries of their first argument.
MOVES = {
    *("permute", "transpose", "t", "mT", "movedim", "slice", "select", "narrow", "expand", "repeat", "tile"),
    *("flip", "roll", "split", "split_with_sizes", "chunk", "unbind", "index", "index_select", "gather"),
    *("repeat_interleave", "unfold", "im2col", "diagonal", "tril", "triu", "channel_shuffle"),
    *("pixel_shuffle", "pixel_unshuffle", "upsample_nearest1d", "upsample_nearest2d"),
    *("reflection_pad1d", "reflection_pad2d", "replication_pad1d", "replication_pad2d"),
}
# Ops that copy entries of their first two arguments; writes through a view become these.
SCATTERS = {"slice_scatter", "select_scatter", "copy"}
# Ops that read only the shape of their first argument.
LIKES = {
    "fill",
    "zeros_like",
    "ones_like",
    "full_like",
    "empty_like",
    "new_zeros",
    "new_ones",
    "new_full",
    "new_empty",
}

RANDOM = {
    *("rand", "rand_like", "randn", "randn_like", "randint", "randint_like", "randperm", "random"),
    *("normal", "normal_functional", "uniform", "bernoulli", "multinomial", "poisson", "exponential"),
}

# Other names for ops that have a rule.
ALIASES = {
    "subtract": "sub",
    "multiply": "mul",
    "divide": "div",
    "true_divide": "div",
    "negative": "neg",
    "absolute": "abs",
    "clip": "clamp",
    "concat": "cat",
    "concatenate": "cat",
    "linalg_matmul": "matmul",
    "special_expit": "sigmoid",
    "special_softmax": "softmax",
    "_softmax": "softmax",
    "_safe_softmax": "softmax",
    "gt": "greater",
    "ge": "greater_equal",
    "lt": "less",
    "le": "less_equal",
    "eq": "equal",
    "ne": "not_equal",
    **{f"arc{name}": f"a{name}" for name in ("sin", "cos", "tan", "tan2", "sinh", "cosh", "tanh")},
    **{f"special_{name}": name for name in ("erf", "erfc", "ndtr", "log1p")},
    "_log_softmax": "log_softmax",
}

# What these ops are if their result is boolean. On integers they work bit by bit, or add.
ON_BOOLEANS = {
    **{
        form.format(name): f"logical_{name}"
        for name in ("and", "or", "xor")
        for form in ("__{}__", "bitwise_{}")
    },
    "bitwise_not": "logical_not",
    "add": "logical_or",
}

# Beyond this threshold, softplus and the identity differ by less than 3e-9.
_SOFTPLUS_THRESHOLD = 20


def rearrange(move: Callable[..., Sequence[Tensor]], *operands: Value, fill: float = 0.0) -> list[Traced]:
    """As `indexing.rearrange`, for a function of tensors."""

    def on_arrays(*numbers: np.ndarray) -> list[np.ndarray]:
        return [moved.numpy() for moved in move(*map(torch.from_numpy, numbers))]

    return indexing.rearrange(on_arrays, *operands, fill=fill)


def _each(lengths: Lengths, rank: int) -> Shape:
    given = (lengths,) if isinstance(lengths, int) else tuple(lengths)
    return given * rank if len(given) == 1 else given


def _window(size: Lengths, stride: Lengths, padding: Lengths, dilation: Lengths, rank: int) -> Window:
    margins = tuple((margin, margin) for margin in _each(padding, rank))
    return Window(_each(size, rank), _each(stride or size, rank), margins, _each(dilation, rank))


def _convolve(
    x: Traced,
    weight: Value,
    bias: Value | None = None,
    stride: Lengths = 1,
    padding: Lengths | str = 0,
    dilation: Lengths = 1,
    groups: int = 1,
) -> Traced:
    size = tuple(weight.shape[2:])
    window = _window(size, stride, 0 if isinstance(padding, str) else padding, dilation, len(size))
    return windows.convolve(
        x, weight, bias, window.padded_to_same(x) if padding == "same" else window, groups
    )


def _convolve_transposed(
    x: Traced,
    weight: Value,
    bias: Value | None = None,
    stride: Lengths = 1,
    padding: Lengths = 0,
    output_padding: Lengths = 0,
    groups: int = 1,
    dilation: Lengths = 1,
) -> Traced:
    size = tuple(weight.shape[2:])
    window = _window(size, stride, padding, dilation, len(size))
    return windows.convolve_transposed(x, weight, bias, window, groups, _each(output_padding, len(size)))


def _max_pool(
    rank: int,
    x: Traced,
    size: Lengths,
    stride: Lengths = (),
    padding: Lengths = 0,
    dilation: Lengths = 1,
    ceil_mode: bool = False,
) -> Traced:
    return windows.max_pool(x, _window(size, stride, padding, dilation, rank), ceil_mode)


def _average_pool(
    rank: int,
    x: Traced,
    size: Lengths,
    stride: Lengths = (),
    padding: Lengths = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Traced:
    if divisor_override is not None:
        raise NoRuleError("with a divisor")
    return windows.average_pool(x, _window(size, stride, padding, 1, rank), ceil_mode, count_include_pad)


def _even_window(x: Traced, output: Sequence[int]) -> Window | None:
    """The window that tiles x into `output` equal parts, if there is one."""
    lengths = x.shape[-len(output) :]
    if any(length % count for length, count in zip(lengths, output, strict=True)):
        return None
    size = tuple(length // count for length, count in zip(lengths, output, strict=True))
    return Window(size, size, ((0, 0),) * len(size), (1,) * len(size))


def _adaptive_average_pool(x: Traced, output: Sequence[int]) -> Traced:
    if set(output) == {1}:
        return layers.reduce(x, range(-len(output), 0), keep=True, mean=True)
    if window := _even_window(x, output):
        return x if set(window.size) == {1} else windows.average_pool(x, window, False, False)
    for axis, count in enumerate(output, -len(output)):
        x = _along_axis(x, axis, partial(functional.adaptive_avg_pool1d, output_size=count))
    return x


def _along_axis(x: Traced, axis: int, resample: Callable[[Tensor], Tensor]) -> Traced:
    """A linear map of one axis, given as a function of [signals, length]."""
    check_size([x.shape[axis]] * 2, f"The resampling matrix of node {x.tracer.name!r}")
    matrix = resample(torch.eye(x.shape[axis], dtype=torch.float64)).T.numpy()
    y = layers.linear(x.showing(np.moveaxis(x.entries, axis, -1)), matrix)
    return y.showing(np.moveaxis(y.entries, -1, axis))


def _adaptive_max_pool(x: Traced, output: Sequence[int]) -> list[Traced]:
    if (window := _even_window(x, output)) is None:
        raise NoRuleError("with uneven windows")
    return [windows.max_pool(x, window, False)]


def _interpolate(x: Traced, size: Sequence[int] | None, align_corners: bool, factors: Any = None) -> Traced:
    """Linear interpolation in several dimensions is that of each axis in turn."""
    for k in range(len(x.shape) - 2):
        length, factor = (size[k], None) if size else (None, factors[k])
        x = _along_axis(x, 2 + k, partial(_interpolate_signals, length, factor, align_corners))
    return x


def _interpolate_signals(
    size: int | None, factor: float | None, align_corners: bool, signals: Tensor
) -> Tensor:
    return functional.interpolate(signals[None], size, factor, "linear", align_corners)[0]


def _pad(x: Traced, pad: Sequence[int], mode: str = "constant", value: float | None = None) -> Traced:
    return rearrange(lambda numbers: [functional.pad(numbers, list(pad), mode)], x, fill=value or 0)[0]


def _stack(xs: Sequence[Value], dim: int = 0) -> Traced:
    return indexing.rearrange(lambda *numbers: [np.stack(numbers, dim)], *xs)[0]


def _where(condition: Value, a: Operand, b: Operand) -> Traced:
    if isinstance(condition, Traced):
        return indexing.choose(condition, a, b)
    y = indexing.choose(value_of(condition), a, b)
    y.tracer.note_copies(condition)
    return y


def _divide(a: Operand, b: Operand, rounding_mode: str | None = None) -> Traced:
    if rounding_mode is not None:
        raise NoRuleError("with rounding")
    return arithmetic.divide(a, b)


def _function(kind: str, *operands: Operand) -> Traced:
    return arithmetic.function(kind, *operands)


def _variance(
    x: Traced, dim: Any = None, unbiased: bool = True, keepdim: bool = False, correction: Any = None
) -> Traced:
    dim, unbiased = (None, dim) if isinstance(dim, bool) else (dim, unbiased)
    return layers.variance(x, dim, keepdim, unbiased if correction is None else correction)


def _rms_norm(x: Traced, shape: Sequence[int], gain: Any = None, eps: float | None = None) -> Traced:
    # The default is that of the module's own type; a trial shows if that is not float32.
    return layers.rms_norm(x, len(shape), gain, float(np.finfo(np.float32).eps) if eps is None else eps)


def _convert(x: Traced, dtype: torch.dtype | None = None, **_: Any) -> Traced:
    if dtype is None or dtype.is_floating_point:
        return x
    if dtype not in (torch.bool, torch.int32, torch.int64):
        raise NoRuleError(f"to {dtype}")
    return (
        arithmetic.function("not_equal", x, 0.0) if dtype == torch.bool else arithmetic.function("trunc", x)
    )


def _softplus(x: Traced, beta: float = 1.0, threshold: float = 20) -> Traced:
    if threshold < _SOFTPLUS_THRESHOLD or beta <= 0:
        raise NoRuleError("with a low threshold or a negative beta")
    return activations.smooth("softplus", x, beta)


def _softmax(log: bool, x: Traced, dim: int, dtype: Any = None) -> Traced:
    return layers.softmax(x, dim, log)


def _reduce(mean: bool, x: Traced, dim: Any = None, keepdim: bool = False, dtype: Any = None) -> Traced:
    return layers.reduce(x, dim, keepdim, mean)


def _extreme(
    pairwise: Callable[..., Traced],
    over_axes: Callable[..., Traced],
    x: Any,
    dim: Any = None,
    keepdim: bool = False,
) -> Traced | list[Traced]:
    """`max(x)`, `max(x, dim)`, which also gives indices, and `max(x, other)`."""
    if isinstance(dim, int):
        return [over_axes(x, [dim], keepdim)]
    return over_axes(x, None, False) if dim is None else pairwise(x, dim)


def _stored_batch_norm(
    x: Traced,
    gain: Value | None,
    bias: Value | None,
    mean: Value,
    variance: Value,
    momentum: float,
    eps: float,
) -> list[Traced]:
    return [layers.batch_norm(x, gain, bias, mean, variance, eps)]


def _training_batch_norm(x: Traced, *_: Any) -> Traced:
    raise ModelError(
        f"{x.tracer.describe()} normalises by the statistics of each batch, which mixes the rows. "
        "Use a batch norm with running statistics, in evaluation mode."
    )


def _layer_norm(
    x: Traced, shape: Sequence[int], gain: Any = None, bias: Any = None, eps: float = 1e-5, cudnn: bool = True
) -> Traced:
    return layers.layer_norm(x, len(shape), gain, bias, eps)


def _group_norm(
    x: Traced, groups: int, gain: Any = None, bias: Any = None, eps: float = 1e-5, cudnn: bool = True
) -> Traced:
    return layers.group_norm(x, groups, gain, bias, eps)


def _instance_norm(
    x: Traced,
    gain: Any,
    bias: Any,
    mean: Any,
    variance: Any,
    own: bool,
    momentum: float,
    eps: float,
    cudnn: bool,
) -> Traced:
    if own:
        return layers.group_norm(x, x.shape[1], gain, bias, eps)
    return layers.batch_norm(x, gain, bias, mean, variance, eps)


def _gated(x: Traced, dim: int = -1) -> Traced:
    value, gate = (x.showing(half) for half in np.split(x.entries, 2, dim))
    return arithmetic.multiply(value, activations.smooth("sigmoid", gate))


RULES: dict[str, Callable[..., Traced | Sequence[Traced]]] = {
    **activations.PLAIN,
    **sequences.RULES,
    **{name: partial(_function, name) for name in FUNCTIONS},
    "rsqrt": lambda x: arithmetic.function("pow", x, -0.5),
    "baddbmm": lambda c, a, b, beta=1.0, alpha=1.0: layers.gemm(a, b, c if beta else None, alpha, beta),
    "var": _variance,
    "std": lambda *a, **k: arithmetic.function("sqrt", _variance(*a, **k)),
    "rms_norm": _rms_norm,
    "_to_copy": _convert,
    "pad": _pad,
    "constant_pad_nd": lambda x, pad, value=0.0: _pad(x, pad, value=value),
    "cat": lambda xs, dim=0: indexing.concatenate(xs, dim),
    "stack": _stack,
    "hstack": lambda xs: indexing.concatenate(xs, min(len(xs[0].shape) - 1, 1)),
    "where": _where,
    "masked_fill": lambda x, mask, value: _where(mask, value, x),
    "add": arithmetic.add,
    "sub": arithmetic.subtract,
    "rsub": lambda a, b, alpha=1.0: arithmetic.subtract(b, a, alpha),
    "mul": arithmetic.multiply,
    "div": _divide,
    "reciprocal": partial(arithmetic.divide, 1.0),
    "pow": arithmetic.power,
    "square": lambda x: arithmetic.power(x, 2),
    "maximum": arithmetic.maximum,
    "minimum": arithmetic.minimum,
    "clamp": lambda x, min=None, max=None: arithmetic.clip(x, min, max),
    "clamp_min": arithmetic.maximum,
    "clamp_max": arithmetic.minimum,
    "hardtanh": lambda x, low=-1.0, high=1.0: arithmetic.clip(x, low, high),
    "relu6": lambda x: arithmetic.clip(x, 0.0, 6.0),
    "leaky_relu": lambda x, slope=0.01: arithmetic.leaky(x, slope),
    "prelu": lambda x, slopes: arithmetic.leaky(x, layers.per_channel(slopes, x)),
    "elu": activations.elu,
    "celu": activations.celu,
    "selu": lambda x: activations.elu(x, activations.SELU_ALPHA, activations.SELU_GAIN),
    "gelu": activations.gelu,
    "silu": partial(activations.smooth, "silu"),
    "softplus": _softplus,
    "expm1": lambda x: scaled(activations.smooth("exp", x), shift=-1.0),
    "log_sigmoid": lambda x: scaled(_softplus(scaled(x, -1.0)), -1.0),
    "hardsigmoid": activations.hard_sigmoid,
    "glu": _gated,
    "softmax": partial(_softmax, False),
    "log_softmax": partial(_softmax, True),
    "linear": layers.linear,
    **dict.fromkeys(("matmul", "mm", "mv", "dot", "bmm"), layers.matmul),
    "addmm": lambda c, a, b, beta=1.0, alpha=1.0: layers.gemm(a, b, c, alpha, beta),
    **dict.fromkeys(("conv1d", "conv2d"), _convolve),
    **dict.fromkeys(("conv_transpose1d", "conv_transpose2d"), _convolve_transposed),
    **{f"max_pool{rank}d": partial(_max_pool, rank) for rank in (1, 2)},
    **{f"avg_pool{rank}d": partial(_average_pool, rank) for rank in (1, 2)},
    **dict.fromkeys(("adaptive_avg_pool1d", "adaptive_avg_pool2d"), _adaptive_average_pool),
    **dict.fromkeys(("adaptive_max_pool1d", "adaptive_max_pool2d"), _adaptive_max_pool),
    **dict.fromkeys(("upsample_linear1d", "upsample_bilinear2d"), _interpolate),
    "sum": partial(_reduce, False),
    "mean": partial(_reduce, True),
    "amax": lambda x, dim=(), keepdim=False: layers.reduce_max(x, dim, keepdim),
    "amin": lambda x, dim=(), keepdim=False: layers.reduce_min(x, dim, keepdim),
    "max": partial(_extreme, arithmetic.maximum, layers.reduce_max),
    "min": partial(_extreme, arithmetic.minimum, layers.reduce_min),
    "_native_batch_norm_legit_no_training": _stored_batch_norm,
    "_native_batch_norm_legit": _training_batch_norm,
    "_native_batch_norm_legit_functional": _training_batch_norm,
    "layer_norm": _layer_norm,
    "group_norm": _group_norm,
    "instance_norm": _instance_norm,
}
