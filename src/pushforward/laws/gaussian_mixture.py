"""Gaussian mixtures, and kernel density estimates."""

import copy
from collections.abc import Callable, Iterator
from numbers import Real
from typing import Any, Self

import numpy as np

from pushforward.arrays import Floats, Ints, labelled
from pushforward.errors import LawError
from pushforward.laws.base import Law
from pushforward.laws.checks import columns_of, finite_rows, naming, probabilities
from pushforward.laws.choice import Choice, ranking_variates, weighted_mean
from pushforward.laws.covariance import factorise, square_matrix
from pushforward.laws.parts import Embedding, Part, UnitNormals

# The distance from a singular covariance's range, in standard deviations, that its rank cannot resolve.
_IN_RANGE = 1e-6
# Components further apart than this, in standard deviations, would lose digits to a shared origin.
_FURTHEST = 1e4


class GaussianMixture(Law):
    """A mixture of normals. The first variate picks the component, unless there is only one.

    Args:
        means: One row for each component.
        covs: One matrix [size, size] that all share, or one for each component. They may be singular.
        weights: One for each component, scaled to sum to 1; equal if left out.
    """

    def __init__(self, means: Any, covs: Any, weights: Any = None) -> None:
        centres = finite_rows(means, "means")
        means = centres.values
        matrices = labelled(covs, "covs", LawError).square(columns_of(centres), "means")
        self.shape, self.size = means.shape[1:], means[0].size
        own = matrices.axes[-1] if matrices.values.shape[-2:] == (self.size, self.size) else None
        self.names, self.bare = naming(centres, columns_of(centres), own)
        weights = probabilities(weights, len(means), centres.axes[0])
        kernels, kernel_of = _distinct_kernels(matrices.values, len(means), self.size)
        # Equal components are merged: imputations often repeat.
        keyed = np.column_stack([kernel_of, means.reshape(len(means), -1)])[weights > 0]
        distinct, copy_of = np.unique(keyed, axis=0, return_inverse=True)
        used, self._kernel_of = np.unique(distinct[:, 0].astype(np.intp), return_inverse=True)
        self._kernels, self._means = [kernels[k] for k in used], distinct[:, 1:]
        self._weights = np.bincount(copy_of.ravel(), weights[weights > 0]).astype(np.float64)
        self._choice = Choice(self._weights)
        self.uncertain = np.flatnonzero(self._within() + np.ptp(self._means, axis=0))
        self.variates = int(len(self._means) > 1) + max(kernel.rank for kernel in self._kernels)

    def from_normal(self, z: Floats) -> Floats:
        if len(self._means) == 1:
            return self._means + self._kernels[0](z)
        return self._draw(self._choice.from_normal(z[:, 0]), z[:, 1:])

    def ranked(self, margin: Callable[[Floats], Floats]) -> Self:
        count, twin = len(self._means), copy.copy(self)
        if count > 1:
            variates = ranking_variates(count, self.variates - 1)
            draws = (self._draw(np.arange(count), np.tile(z, (count, 1))) for z in variates)
            twin._choice = Choice.ranked(self._weights, np.column_stack([margin(x) for x in draws]))
        return twin

    def cuts(self) -> dict[int, Floats]:
        return {0: self._choice.cuts} if len(self._means) > 1 else {}

    def rotatable(self) -> Ints:
        return np.arange(int(len(self._means) > 1), self.variates)

    def mean(self) -> Floats:
        return weighted_mean(self._means, self._weights)

    def cov(self) -> Floats:
        apart, shares = self._means - self.mean(), np.bincount(self._kernel_of, self._weights)
        within = sum(share * kernel.cov() for share, kernel in zip(shares, self._kernels, strict=True))
        return within + (self._weights * apart.T) @ apart

    def std(self) -> Floats:
        return np.sqrt(self._within() + self._weights @ (self._means - self.mean()) ** 2)

    def parts(self, tail: float = 1e-12) -> tuple[Part, ...]:
        return tuple(
            part
            for k, kernel in enumerate(self._kernels)
            for part in _flats(kernel, self._means[self._kernel_of == k], self._weights[self._kernel_of == k])
        )

    def _draw(self, chosen: Ints, z: Floats) -> Floats:
        """Inputs [n, size] from the `chosen` components [n], at the variates that follow the choice."""
        x, kernel_of = self._means[chosen], self._kernel_of[chosen]
        for k, kernel in enumerate(self._kernels):
            rows = kernel_of == k if len(self._kernels) > 1 else slice(None)
            x[rows] += kernel(z[rows, : kernel.rank])
        return x

    def _within(self) -> Floats:
        """The mean variance [size] within a component."""
        variances = np.array([kernel.std() for kernel in self._kernels]) ** 2
        return np.bincount(self._kernel_of, self._weights) @ variances


class KDE(GaussianMixture):
    """A Gaussian kernel density estimate, as `scipy.stats.gaussian_kde` makes it but with a row a sample.

    Samples that are all equal, or lie on a line or plane, give a law of that lower dimension.

    Args:
        samples: [n, ...]; a flat list is n samples of one input.
        bandwidth: "scott", "silverman", or the ratio of the kernel's standard deviations to the samples'.
    """

    def __init__(self, samples: Any, bandwidth: str | float = "scott") -> None:
        rows = finite_rows(samples, "samples")
        samples, n = rows.values, len(rows.values)
        # Subtracting a sample first leaves a constant column exactly 0.
        shifted = (samples - samples[0]).reshape(n, -1)
        centred = shifted - shifted.mean(axis=0)
        cov = centred.T @ centred / max(n - 1, 1)
        rank = factorise(cov, "The samples' covariance")[1].shape[-1]
        super().__init__(samples, _bandwidth(bandwidth, n, rank) ** 2 * cov)
        self.names = naming(rows, columns_of(rows), None)[0]


def _bandwidth(rule: str | float, n: int, dimensions: int) -> float:
    if isinstance(rule, Real) and 0 <= float(rule) < np.inf:
        return float(rule)
    if not isinstance(rule, str) or rule not in ("scott", "silverman"):
        raise LawError(f'bandwidth must be "scott", "silverman" or a number, 0 or more; got {rule!r:.80}.')
    return (n if rule == "scott" else n * (dimensions + 2) / 4) ** (-1 / (dimensions + 4))


def _distinct_kernels(covs: Floats, count: int, size: int) -> tuple[list[Embedding], Ints]:
    """Zero-mean normals for the distinct matrices in `covs`, and which of them each component has."""
    if covs.shape == (size, size) or covs.size == size == 1:
        shared = square_matrix(covs.reshape(size, size), size, "covs")
        return [Embedding(np.zeros(size), *factorise(shared, "covs"))], np.zeros(count, np.intp)
    if covs.shape != (count, size, size) and not (size == 1 and covs.size == count):
        raise LawError(
            f"covs must have shape {(size, size)} or {(count, size, size)} for {count} components of {size} "
            f"inputs; got {covs.shape}. means has one row for each component."
        )
    covs = covs.reshape(count, size, size)
    _, firsts, kernel_of = np.unique(covs, axis=0, return_index=True, return_inverse=True)
    factors = [factorise(square_matrix(covs[k], size, f"covs[{k}]"), f"covs[{k}]") for k in firsts]
    return [Embedding(np.zeros(size), *factor) for factor in factors], kernel_of.ravel()


def _flats(kernel: Embedding, means: Floats, weights: Floats) -> Iterator[Part]:
    """Components of one covariance, as one part for each nearby group in a translate of its range."""
    std = kernel.std()
    while len(means):
        apart = means - means[0]
        centres = _coordinates(kernel, apart)
        slack = _IN_RANGE * std + 1e-14 * (std > 0) * (abs(means) + abs(means[0]))
        inside = (abs(kernel(centres) - apart) <= slack).all(axis=1) & (abs(centres) <= _FURTHEST).all(axis=1)
        weight = weights[inside].sum()
        shares = weights[inside] / weight
        embedding = Embedding(weighted_mean(means[inside], shares), kernel.indices, kernel.factor)
        measure = UnitNormals(centres[inside] - weighted_mean(centres[inside], shares), shares)
        yield Part(float(weight), embedding, measure)
        means, weights = means[~inside], weights[~inside]


def _coordinates(kernel: Embedding, x: Floats) -> Floats:
    """The z [n, rank] whose images are nearest to `x`, each column counted in its standard deviations."""
    if kernel.factor.ndim == 1:
        return x[:, kernel.indices] / kernel.factor
    std = kernel.std()[kernel.indices]
    return (x[:, kernel.indices] / std) @ np.linalg.pinv(kernel.factor / std[:, None]).T
