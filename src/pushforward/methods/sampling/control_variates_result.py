"""A sampled distribution whose means and covariances are corrected by standard normal controls."""

import math
from collections.abc import Iterator
from functools import cached_property

import numpy as np

from pushforward.arrays import Floats
from pushforward.graph.network import Outputs
from pushforward.results.info import Estimate, Info
from pushforward.results.marginal import Marginal
from pushforward.results.sampled import SampledDistribution
from pushforward.results.sampled_errors import average, in_units, root, running_average, units
from pushforward.results.sampled_marginal import SampledMarginal


class Regression:
    """Outputs [outputs, replicates, points] regressed on independent standard normals [k, replicates, points].

    The part that the controls explain has known moments, so only the rest is left to chance.
    """

    def __init__(self, values: Floats, controls: Floats) -> None:
        self._units, origin, count = units(values), values[:, :1, :1], values[0].size
        deviations = (values - origin) / self._units[:, None, None]
        design = np.vstack([np.ones(count), controls.reshape(-1, count)])
        fit = np.linalg.solve(design @ design.T, design @ deviations.reshape(-1, count).T).T
        self._centre, self._slopes = origin.ravel() + fit[:, 0] * self._units, fit[:, 1:]
        self._explained = np.tensordot(self._slopes, controls, 1)
        self._rest = deviations - fit[:, :1, None] - self._explained

    def mean(self) -> Estimate:
        return Estimate(self._centre, average(self._rest.mean(axis=2).T).error * self._units)

    def std(self) -> Estimate:
        left = np.einsum("orp,orp->ro", self._rest, self._rest + 2 * self._explained) / self._rest.shape[2]
        return Estimate(*(part * self._units for part in root(average(left + (self._slopes**2).sum(axis=1)))))

    def cov(self) -> Estimate:
        return in_units(running_average(self._covs()), self._units)

    def wasserstein_error(self) -> float:
        """The expected Wasserstein distance between normals with the found and the true moments, over their spread."""
        largest = self._units.max()
        sizes = self._units / largest
        covs = np.array(list(self._covs())) * np.outer(sizes, sizes)
        variances, axes = np.linalg.eigh(covs.mean(axis=0))
        if variances[-1] <= 0:
            return 0.0
        variances = np.maximum(variances, 1e-12 * variances[-1])
        of_cov = average(axes.T @ covs @ axes).error ** 2 / (2 * np.add.outer(variances, variances))
        square = ((self.mean().error / largest) ** 2).sum() + of_cov.sum()
        return math.sqrt(square / variances.sum()) / 1.96

    def _covs(self) -> Iterator[Floats]:
        """Each replicate's estimate of the covariance, in the outputs' units."""
        known = self._slopes @ self._slopes.T
        for rest, explained in zip(self._rest.swapaxes(0, 1), self._explained.swapaxes(0, 1), strict=True):
            half = rest @ (rest / 2 + explained).T / rest.shape[1]
            yield known + half + half.T


class ControlledDistribution(SampledDistribution):
    """Moments come from a `Regression` on `controls`; every other query is answered by the sample itself."""

    def __init__(self, values: Floats, controls: Floats, variates: int, outputs: Outputs, info: Info) -> None:
        super().__init__(values, variates, outputs, info)
        self._controls = controls

    @cached_property
    def _regression(self) -> Regression:
        return Regression(self._values, self._controls)

    @cached_property
    def _moments(self) -> tuple[Estimate, Estimate]:
        return self._regression.mean(), self._regression.std()

    def marginal(self, weights: Floats, name: str) -> Marginal:
        return _ControlledMarginal(self._projected(weights), self._controls, self.info, name)

    def _cov(self) -> Estimate:
        return self._regression.cov()


class _ControlledMarginal(SampledMarginal):
    def __init__(self, values: Floats, controls: Floats, info: Info, name: str) -> None:
        super().__init__(values, info, name)
        self._controls = controls

    @cached_property
    def _moments(self) -> tuple[Estimate, Estimate]:
        regression = Regression(self._values[None], self._controls)
        return regression.mean(), regression.std()
