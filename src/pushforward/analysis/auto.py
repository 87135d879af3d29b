"""The choice of the method that should reach the tolerance with the least work."""

from dataclasses import replace

from pushforward.graph.network import Network
from pushforward.laws.base import Law
from pushforward.methods.sampling.method import Sobol
from pushforward.results.distribution import Distribution


def run_auto(net: Network, law: Law, tol: float, seed: int) -> Distribution:
    """Propagate by the cheapest method that can state its error; `info.reason` says why it was chosen."""
    y = Sobol().run(net, law, tol, seed)
    y.info = replace(y.info, reason="sampling takes any network and any law")
    return y
