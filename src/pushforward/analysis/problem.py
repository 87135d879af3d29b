"""The checks that every question makes of its model, law and options."""

import math
from numbers import Integral, Real
from typing import Any

from pushforward.arrays import Shape
from pushforward.errors import ArgumentError
from pushforward.frontends.load import load_for
from pushforward.graph.folding import frozen
from pushforward.graph.network import Network
from pushforward.laws.base import Law


def checked_network(source: Any, law: Law) -> Network:
    """The network of `source` at its present weights, once it is known that `law` describes its input."""
    if not isinstance(law, Law):
        raise ArgumentError(
            f"The inputs must be described by a law such as pushforward.Normal(mean, std=...); got "
            f"{type(law).__name__}. Wrap SciPy distributions in pushforward.Joint([...])."
        )
    net = load_for(source, law.shape)
    if not fits_input(net, law.shape):
        raise ArgumentError(
            f"The law describes {law.size} inputs in shape {law.shape}, but the network takes "
            f"{net.input_size} in shape {net.input_shape}. Describe one row, flat or in the network's shape; "
            "if only some inputs are uncertain, use pushforward.Partial."
        )
    return frozen(net)


def fits_input(net: Network, shape: Shape) -> bool:
    """Whether one row of this shape is flat or, but for axes of length one, in the network's own shape."""
    if shape == net.input_shape:
        return True
    given, taken = ([n for n in sizes if n != 1] for sizes in (shape, net.input_shape))
    return math.prod(shape) == net.input_size and (min(len(given), len(taken)) <= 1 or given == taken)


def check_tolerance(tolerance: float, name: str = "tol") -> None:
    if not (isinstance(tolerance, Real) and 0 < tolerance < 1):
        raise ArgumentError(f"{name} must be a number above 0 and below 1; got {tolerance!r}.")


def check_seed(seed: int) -> None:
    if not (isinstance(seed, Integral) and seed >= 0):
        raise ArgumentError(f"seed must be a whole number, 0 or more; got {seed!r}.")
