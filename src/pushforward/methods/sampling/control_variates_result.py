"""A sampled distribution whose means and covariances are corrected by standard normal controls."""

from functools import cached_property

import numpy as np

from pushforward.arrays import Floats
from pushforward.graph.network import Outputs
from pushforward.results.info import Estimate, Info
from pushforward.results.marginal import Marginal
from pushforward.results.sampled import MAX_COVARIANCE_OUTPUTS, SampledDistribution
from pushforward.results.sampled_errors import average, root, running_average
from pushforward.results.sampled_marginal import SampledMarginal


class Regression:
    """Outputs [outputs, replicates, points] regressed on independent standard normals [k, replicates, points].

    The part that the controls explain has known moments, so only the rest is left to chance.
    """

    def __init__(self, values: Floats, controls: Floats) -> None:
        self._controls = controls
        origin = values[:, :1, :1]
        self._deviations = values - origin
        count = values[0].size
        design = np.vstack([np.ones(count), controls.reshape(-1, count)])
        fit = np.linalg.solve(design @ design.T, design @ self._deviations.reshape(-1, count).T).T
        self._deviations -= fit[:, :1, None]
        self._centre, self._slopes = origin.ravel() + fit[:, 0], fit[:, 1:]

    def mean(self) -> Estimate:
        left = self._deviations.mean(axis=2) - self._slopes @ self._controls.mean(axis=2)
        return Estimate(self._centre, average(left.T).error)

    def std(self) -> Estimate:
        explained = np.tensordot(self._slopes, self._controls, 1)
        left = np.einsum("orp,orp->ro", self._deviations - explained, self._deviations + explained)
        variance, error = average(left / explained.shape[2] + (self._slopes**2).sum(axis=1))
        return root(Estimate(np.maximum(variance, 0), error))

    def cov(self) -> Estimate:
        explained = np.tensordot(self._slopes, self._controls, 1)
        pairs = zip(self._deviations.swapaxes(0, 1), explained.swapaxes(0, 1), strict=True)
        left, error = running_average((y @ y.T - part @ part.T) / y.shape[1] for y, part in pairs)
        return Estimate(left + self._slopes @ self._slopes.T, error)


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

    def estimate_cov(self) -> Estimate:
        return self._regression.cov() if len(self) <= MAX_COVARIANCE_OUTPUTS else super().estimate_cov()

    def marginal(self, weights: Floats, name: str) -> Marginal:
        return _ControlledMarginal(self.projected(weights), self._controls, self.info, name)

    def projected(self, weights: Floats) -> Floats:
        # Not a matrix product, whose rounding varies with position and would split point masses.
        terms = (weights[k] * self._values[k] for k in weights.nonzero()[0])
        return sum(terms, np.zeros(self._values.shape[1:]))


class _ControlledMarginal(SampledMarginal):
    def __init__(self, values: Floats, controls: Floats, info: Info, name: str) -> None:
        super().__init__(values, info, name)
        self._regression = Regression(values[None], controls)

    def estimate_mean(self) -> Estimate:
        return Estimate(*(part[0] for part in self._regression.mean()))

    def estimate_std(self) -> Estimate:
        return Estimate(*(part[0] for part in self._regression.std()))
