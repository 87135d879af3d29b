"""The joint distribution of outputs known from independent replicates of a sample."""

from functools import cached_property

import numpy as np
from scipy.spatial import KDTree
from scipy.special import softmax

from pushforward.arrays import Floats
from pushforward.errors import NoDensityError, WorkLimitError
from pushforward.graph.network import Outputs
from pushforward.results.distribution import Distribution, class_scores
from pushforward.results.info import Estimate, Info
from pushforward.results.marginal import Marginal
from pushforward.results.sampled_errors import (
    average,
    in_units,
    proportion,
    running_average,
    units,
    with_unseen,
)
from pushforward.results.sampled_marginal import SampledMarginal, sample_moments, window_density

_MOST_COVARIANCE_OUTPUTS = 4096


class SampledDistribution(Distribution):
    """Equally weighted outputs `values` [outputs, replicates, points]; replicates are independent.

    `variates` is the number of random numbers in a draw: more outputs than that have no joint density.
    """

    def __init__(self, values: Floats, variates: int, outputs: Outputs, info: Info) -> None:
        super().__init__(outputs, info)
        self._values = values
        self._variates = variates
        _, self._replicates, self._points = values.shape

    @cached_property
    def _moments(self) -> tuple[Estimate, Estimate]:
        return sample_moments(self._values)

    def estimate_mean(self) -> Estimate:
        return self._moments[0]

    def estimate_std(self) -> Estimate:
        return self._moments[1]

    def estimate_cov(self) -> Estimate:
        if len(self) > _MOST_COVARIANCE_OUTPUTS:
            raise WorkLimitError(
                f"The covariance of {len(self):,} outputs is too large; the limit is "
                f"{_MOST_COVARIANCE_OUTPUTS:,}. Use std(), or project(weights).std()."
            )
        return self._cov()

    def estimate_softmax(self) -> Estimate:
        means = [softmax(class_scores(rows), axis=1).mean(axis=0) for rows in self._rows()]
        return average(np.array(means))

    def estimate_argmax(self) -> Estimate:
        wins = [np.bincount(rows.argmax(axis=1), minlength=len(self)) for rows in self._rows()]
        return proportion(np.array(wins), self._points)

    def estimate_histogram(self, edges: list[Floats]) -> Estimate:
        masses = running_average(np.histogramdd(rows, edges)[0] / self._points for rows in self._rows())
        return with_unseen(masses, self._replicates * self._points)

    def estimate_pdf(self, points: Floats) -> Estimate:
        whitening = self._whitening()
        trees = [KDTree(rows @ whitening) for rows in self._rows()]

        def within(radius: float) -> Estimate:
            hits = [
                tree.query_ball_point(points @ whitening, radius, p=np.inf, return_length=True)
                for tree in trees
            ]
            volume = (2 * radius) ** len(self) / abs(np.linalg.det(whitening))
            mass, error = proportion(np.array(hits), self._points)
            return Estimate(mass / volume, error / volume)

        return window_density(within, (self._replicates * self._points) ** (-1 / (len(self) + 4)))

    def marginal(self, weights: Floats, name: str) -> Marginal:
        return SampledMarginal(self._projected(weights), self.info, name)

    def draw(self, n: int, rng: np.random.Generator) -> Floats:
        replicates, points = rng.integers(self._replicates, size=n), rng.integers(self._points, size=n)
        return self._values[:, replicates, points].T.copy()

    def _class_probabilities(self) -> Estimate:
        # The mean of an unlikely class comes from the rare points at which it is likely.
        return with_unseen(super()._class_probabilities(), self._replicates * self._points)

    def _cov(self) -> Estimate:
        mean, sizes = self.estimate_mean().value, units(self._values)
        deviations = ((rows - mean) / sizes for rows in self._rows())
        return in_units(running_average(rows.T @ rows / self._points for rows in deviations), sizes)

    def _projected(self, weights: Floats) -> Floats:
        (used,) = weights.nonzero()
        if len(used) == 1 and weights[used[0]] == 1:
            return self._values[used[0]]
        # Not a matrix product, whose rounding varies with position and would split point masses.
        return sum((weights[k] * self._values[k] for k in used), np.zeros(self._values.shape[1:]))

    def _rows(self) -> Floats:
        """A view [replicates, points, outputs]."""
        return self._values.transpose(1, 2, 0)

    def _whitening(self) -> Floats:
        """The matrix that gives the outputs unit covariance, if they have a joint density."""
        remedy = "so they have no joint density. Use y[k].pdf, y.project(weights).pdf or y.histogram."
        if self._variates < len(self):
            raise NoDensityError(
                f"The {len(self)} outputs depend on only {self._variates} random numbers, {remedy}"
            )
        std = self.std()
        if std.min() == 0:
            raise NoDensityError(
                f"Output {std.argmin()} is constant, and the outputs lie in a plane, {remedy}"
            )
        if all(marginal.point_masses()[1].sum() > 1 - 1e-9 for marginal in self):
            raise NoDensityError(f"The outputs take only separate values, {remedy}")
        variances, axes = np.linalg.eigh(self.cov() / np.outer(std, std))
        if variances[0] < 1e-10:
            raise NoDensityError(
                f"A combination of the outputs is constant, as a sum of probabilities is, {remedy}"
            )
        return axes / np.sqrt(variances) / std[:, None]
