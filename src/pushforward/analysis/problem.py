"""The checks that every question makes of its model, law and options."""

from numbers import Integral, Real
from typing import Any

from pushforward.analysis.inputs import input_law, matched_law
from pushforward.errors import ArgumentError
from pushforward.frontends.load import load_for
from pushforward.graph.folding import frozen
from pushforward.graph.network import Network
from pushforward.laws.base import Law


def checked_problem(source: Any, inputs: Any) -> tuple[Network, Law]:
    """The network of `source` at its present weights, and the law of its input."""
    law = input_law(inputs)
    net = load_for(source, law.shape)
    law = matched_law(law, net)
    return frozen(net), law


def check_tolerance(tolerance: float, name: str = "tol") -> None:
    if not (isinstance(tolerance, Real) and 0 < tolerance < 1):
        raise ArgumentError(f"{name} must be a number above 0 and below 1; got {tolerance!r}.")


def check_seed(seed: int) -> None:
    if not (isinstance(seed, Integral) and seed >= 0):
        raise ArgumentError(f"seed must be a whole number, 0 or more; got {seed!r}.")
