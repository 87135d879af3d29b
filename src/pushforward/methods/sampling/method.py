"""Sampling, for any network and any law."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from pushforward.arrays import Floats
from pushforward.errors import ModelError
from pushforward.graph.network import Network
from pushforward.laws.base import Law
from pushforward.methods.base import Method
from pushforward.methods.sampling.points import Points
from pushforward.methods.sampling.schedule import REPLICATES, Size, grow
from pushforward.results.distribution import Distribution
from pushforward.results.info import Info
from pushforward.results.sampled import SampledDistribution

_STORED_VALUES = 2**25


@dataclass(frozen=True)
class Sobol(Method):
    """Scrambled Sobol points, with errors from independent replicates."""

    name: ClassVar[str] = "sobol"
    max_evaluations: int = 2**24

    def run(self, net: Network, law: Law, tol: float, seed: int) -> Distribution:
        points = Points(law.variates, seed, sobol=self.name == "sobol")
        values = np.empty((net.outputs.size, 0, 0))

        def fill(replicates: range, start: int, stop: int) -> None:
            for r in replicates:
                for first in range(start, stop, net.chunk_rows):
                    last = min(first + net.chunk_rows, stop)
                    x = law.from_uniform(points.uniform(range(r, r + 1), first, last)[0])
                    y = net(x)
                    if not np.isfinite(y).all():
                        raise ModelError(
                            "The model gives NaN or infinity. Check its weights and the input's units."
                        )
                    values[:, r, first:last] = y.T

        def extend(size: Size) -> float:
            nonlocal values
            old, values = values, np.empty((net.outputs.size, *size))
            values[:, : old.shape[1], : old.shape[2]] = old
            fill(range(old.shape[1]), old.shape[2], size.points)
            fill(range(old.shape[1], size.replicates), 0, size.points)
            return _largest_error(values, net)

        limit = min(self.max_evaluations, _STORED_VALUES // net.outputs.size)
        size, error = grow(extend, Size(REPLICATES, 32), tol, limit)
        shortfall = f"{size.total:,} evaluations left an error of {error:.2g}. Loosen tol." * (error > tol)
        info = Info(self.name, "statistical", error <= tol, "", {"evaluations": size.total}, shortfall)
        return SampledDistribution(values, law.variates, net.outputs, info)


@dataclass(frozen=True)
class MonteCarlo(Sobol):
    """Independent pseudo-random points."""

    name: ClassVar[str] = "monte_carlo"


def _largest_error(values: Floats, net: Network) -> float:
    y = SampledDistribution(values, 0, net.outputs, Info("", "statistical"))
    scale = 1 if net.outputs.probabilities else np.maximum(y.std(), 1e-12 * abs(y.mean()) + 1e-300)
    errors = [y.error.mean() / scale, y.error.std() / scale]
    errors += [
        y[k].error.cdf(np.quantile(values[k, :, :32], np.linspace(0.03, 0.97, 16))) for k in range(len(y))
    ]
    return float(np.concatenate([*errors, y.error.decision_probabilities()]).max())
