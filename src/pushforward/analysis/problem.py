"""The checks that every question makes of its model, law and options."""

from dataclasses import replace
from functools import lru_cache
from numbers import Integral, Real
from typing import Any

import numpy as np

from pushforward.analysis.inputs import input_law, matched_law
from pushforward.analysis.resolution import require_resolved
from pushforward.analysis.rewriting import plain_problem
from pushforward.arrays import Floats
from pushforward.errors import ArgumentError
from pushforward.frontends.load import read
from pushforward.frontends.options import Options
from pushforward.graph import ops
from pushforward.graph.composition import own_causes
from pushforward.graph.folding import frozen
from pushforward.graph.network import Network, derived
from pushforward.laws.base import Law

# How far out the outer probes lie, in standard deviations.
_REACH = 3.5


def checked_problem(source: Any, inputs: Any, event: str | None = None) -> tuple[Network, Law]:
    """The network of `source` at its present weights, checked where it will be used, and the law of its input.

    Both are rewritten so that methods need know nothing of a model's own uncertainty, of clips or of results as laws.
    Given an `event`, the network's one output is whether that holds.
    """
    return checked_as_loaded(*loaded_problem(source, inputs), event)


def checked_as_loaded(net: Network, law: Law, event: str | None = None) -> tuple[Network, Law]:
    """The same of what `loaded_problem` gives."""
    if net.origin:
        net = net.origin.checked(points := probes(law))
        if any(isinstance(node.op, ops.Foreign) for node in net.nodes):
            # A law's own moments may be infinite or slow to find.
            points = points.reshape(len(points), -1)
            require_resolved(net, points[0], np.ptp(points, axis=0) / (2 * _REACH))
    return plain_problem(frozen(net) if event is None else _truth_of(frozen(net), event, law), law)


def loaded_problem(source: Any, inputs: Any) -> tuple[Network, Law]:
    """The network and the law as the user gave them, but for the order of the law's inputs."""
    law, net = input_law(inputs), source
    if not isinstance(net, Network):
        net = read(source, Options(likely_shape=law.shape, rows=probes(law)[:2], labels=law.names))
    return net, matched_law(law, net)


def input_names(net: Network, law: Law) -> tuple[str, ...]:
    """Those of a checked problem's own inputs, and then "model" and "noise" if the network has them."""
    labels = (net.feature_names or law.names or [None] * law.size)[: law.size - len(net.input.causes)]
    return *(name or f"x[{k}]" for k, name in enumerate(labels)), *own_causes(net)


def _truth_of(net: Network, event: str, law: Law) -> Network:
    """If the network has no names for its inputs, the law's will do."""
    labels = net.feature_names or law.names or ()
    names = tuple(name or f"x[{k}]" for k, name in enumerate(labels))

    def derive() -> Network:
        return derived(replace(net, feature_names=names or None), [("event", event)], is_event=True)

    return net.memo(("event", event, names), derive) if isinstance(event, str) else derive()


def probes(law: Law) -> Floats:
    """Six points [6, inputs] at which to check a model: the law's middle, typical draws and its outskirts."""
    return np.ascontiguousarray(law.from_normal(_probe_scores(law.variates).copy()))


@lru_cache(16)
def _probe_scores(variates: int) -> Floats:
    z = np.random.default_rng(0).standard_normal((2, variates))
    return np.vstack([0 * z[0], z[0], _REACH * np.sign(z), -_REACH * np.sign(z)])


def check_tolerance(tolerance: float, name: str = "tol") -> None:
    if not (isinstance(tolerance, Real) and 0 < tolerance < 1):
        raise ArgumentError(f"{name} must be a number above 0 and below 1; got {tolerance!r}.")


def check_seed(seed: int) -> None:
    if not (isinstance(seed, Integral) and seed >= 0):
        raise ArgumentError(f"seed must be a whole number, 0 or more; got {seed!r}.")
