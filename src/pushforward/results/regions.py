"""Linear regions with their affine maps: what a piecewise result is made of."""

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from pushforward.arrays import Floats
from pushforward.geometry.cells import scratch
from pushforward.geometry.levels import mass_below
from pushforward.geometry.mesh import Mesh, integrate_cells, value_ranges
from pushforward.results.info import Estimate

_EPSILON = float(np.finfo(float).eps)


class Domain:
    """The cells of one part of a law, their measure, and how wrong that may be.

    Attributes:
        mesh: Its measure includes the part's weight.
        lost: A bound on the probability that lies in no cell.
        doubt: [cells]: the absolute error of the density, integrated over each cell; None if it is exact.
    """

    def __init__(self, mesh: Mesh, lost: float, doubt: Floats | None = None) -> None:
        self.mesh, self.lost, self.doubt = mesh, lost, doubt

    @cached_property
    def masses(self) -> Floats:
        """[cells]."""
        return self._integrate(1).ravel()

    @cached_property
    def moments(self) -> Floats:
        """The integrals of (1, z)(1, z)^T, [cells, 1 + d, 1 + d]."""
        return self._integrate(1 + self.mesh.dimension)

    @cached_property
    def mass_error(self) -> float:
        """The most by which the measure can misjudge any event."""
        error = self.lost if self.doubt is None else self.lost + float(self.doubt.sum())
        # Sums over edges cancel, so their round-off does not shrink with the mass, as it does on a line.
        by_edges = len(self.mesh.weights) and self.mesh.dimension > 1
        return error + (_EPSILON * (2 + self.mesh.cells**0.5 / 4) if by_edges else 0.0)

    def _integrate(self, width: int) -> Floats:
        out = np.empty((self.mesh.cells, width, width))
        integrate_cells(self.mesh, scratch(self.mesh.dimension), out)
        return out


class Regions:
    """A domain on whose cells the outputs are affine.

    Attributes:
        maps: [cells, outputs, 1 + d].
        slack: [cells, outputs]: how far the network may be from `maps`; None if it is piecewise linear.
        extent: Gives the middle and half-width [2, outputs] of the outputs that the lost probability reaches.
    """

    def __init__(
        self, domain: Domain, maps: Floats, slack: Floats | None, extent: Callable[[], Floats]
    ) -> None:
        self.domain, self.maps, self.slack, self.extent = domain, maps, slack, extent

    @cached_property
    def ranges(self) -> Floats:
        """The least and greatest value of each map on its cell, [2, cells, outputs]."""
        return value_ranges(self.domain.mesh, self.maps)

    def project(self, weights: Floats) -> "Regions":
        """The regions of the single output `weights @ y`."""
        if len(weights) == 1 and weights[0] == 1:
            return self
        sizes = abs(weights)
        maps = (weights @ self.maps)[:, None, :]
        settle_flat_maps(maps, sizes[None] @ abs(self.maps).max(0))
        slack = None if self.slack is None else (self.slack @ sizes)[:, None]
        return Regions(self.domain, maps, slack, partial(_project_extent, self.extent, weights))

    def shifted(self, direction: int) -> "Regions":
        """The regions moved up (1) or down (-1) by their slack, so that they bound the network."""
        if self.slack is None:
            return self
        maps = self.maps.copy()
        maps[:, :, 0] += direction * self.slack
        return Regions(self.domain, maps, None, self.extent)

    def negated(self) -> "Regions":
        return Regions(
            self.domain, -self.maps, self.slack, partial(_project_extent, self.extent, -np.ones(1))
        )

    def mass_below(self, levels: Floats, strictly: bool) -> Floats:
        """The mass where the single output is at most each of the rising `levels`, or `strictly` below."""
        mesh, masses = self.domain.mesh, self.domain.masses
        return mass_below(mesh, self.maps, self.ranges, masses, levels, strictly, scratch(mesh.dimension))


def _project_extent(extent: Callable[[], Floats], weights: Floats) -> Floats:
    middle, half_width = extent()
    used = weights != 0
    return np.array([[weights[used] @ middle[used]], [abs(weights[used]) @ half_width[used]]])


def settle_flat_maps(maps: Floats, sizes: Floats) -> None:
    """Clear the round-off from maps that are constant, given the typical `sizes` [outputs, 1 + d] of the terms.

    A flat region is a point mass, and the CDF jumps there. Without this, x - relu(x - 1) might put it just
    beside 1. Where cancellation leaves a value in doubt, the roundest number within that doubt is taken.
    """
    flat = abs(maps[:, :, 1:]).sum(2) <= 32 * _EPSILON * sizes[:, 1:].sum(1)
    if maps.shape[2] == 1 or not flat.any():
        return
    values = maps[flat, 0]
    doubt = np.broadcast_to(4 * _EPSILON * sizes[:, 0], flat.shape)[flat]
    settled = values
    with np.errstate(over="ignore", invalid="ignore"):
        for candidate in (values.astype(np.float32), values.round(9)):
            settled = np.where(abs(candidate - values) <= doubt, candidate, settled)
    maps[flat] = 0
    maps[flat, 0] = settled


class Moments(NamedTuple):
    mean: Floats
    cov: Floats

    @property
    def std(self) -> Floats:
        return np.sqrt(np.diag(self.cov).clip(0))


def output_moments(parts: Sequence[Regions]) -> Moments:
    """The mean and covariance of the maps."""
    total = sum(part.domain.moments[:, 0, 0].sum() for part in parts)
    # Measuring from a typical value first keeps a tiny spread on a large mean.
    typical = parts[0].maps[parts[0].domain.moments[:, 0, 0].argmax(), :, 0]
    step = (
        sum(np.einsum("cot,ct->o", _centred(part, typical), part.domain.moments[:, 0]) for part in parts)
        / total
    )
    cov = np.zeros((len(typical), len(typical)))
    for part in parts:
        maps = _centred(part, typical)
        maps[:, :, 0] -= step
        cov += np.tensordot(maps @ part.domain.moments, maps, axes=([0, 2], [0, 2]))
    return Moments(typical + step, (cov + cov.T) / (2 * total))


def _centred(part: Regions, centre: Floats) -> Floats:
    maps = part.maps.copy()
    maps[:, :, 0] -= centre
    return maps


def moment_estimates(parts: Sequence[Regions]) -> tuple[Estimate, Estimate, Estimate]:
    """The mean, standard deviation and covariance, with bounds from the slack and the measure's errors."""
    moments = output_moments(parts)
    std = moments.std
    mean_error, squared_slack, variance_error = np.zeros((3, len(std)))
    for part in parts:
        if part.slack is not None:
            masses = abs(part.domain.masses)
            mean_error += masses @ part.slack
            squared_slack += masses @ part.slack**2
        for masses, distances in _doubtful_masses(part, moments.mean):
            mean_error += masses @ distances
            variance_error += masses @ np.maximum(distances, std) ** 2
    slack = np.sqrt(squared_slack)
    lowest, highest = np.sqrt((std**2 - variance_error).clip(0)), np.sqrt(std**2 + variance_error)
    with np.errstate(invalid="ignore"):
        from_measure = np.nan_to_num(np.sqrt(np.outer(variance_error, variance_error)), posinf=np.inf)
    cov_error = np.outer(std + slack, slack) + np.outer(slack, std) + from_measure
    return (
        Estimate(moments.mean, mean_error),
        Estimate(std, slack + np.maximum(std - lowest, highest - std)),
        Estimate(moments.cov, cov_error),
    )


def _doubtful_masses(part: Regions, mean: Floats) -> list[tuple[Floats, Floats]]:
    """Masses [n] that may be misplaced, each with the furthest that its outputs [n, outputs] are from the mean."""
    found = []
    if part.domain.doubt is not None:
        found.append((part.domain.doubt, abs(part.ranges - mean).max(0)))
    if part.domain.lost > 0:
        middle, half_width = part.extent()
        found.append((np.array([part.domain.lost]), (abs(middle - mean) + half_width)[None]))
    return found
