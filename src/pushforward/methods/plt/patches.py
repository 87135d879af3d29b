"""A law as patches: boxes in standard coordinates, each with a measure, in which regions are sought."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import chdtri

from pushforward.arrays import Floats
from pushforward.laws.base import Law
from pushforward.laws.parts import CubeDensity, Part, UnitNormals

# Normals further apart than this, in standard deviations, get separate boxes.
_CLUSTER = 16.0
_LEAST_TAIL = 1e-100


@dataclass(frozen=True, eq=False)
class Patch:
    """The box from `low` to `high` holds all of `part` but the share `lost`.

    For normals, so do the balls of `radius` around `centres`. Other measures have no centres.
    """

    part: Part
    low: Floats
    high: Floats
    centres: Floats
    radius: float
    lost: float

    @property
    def rank(self) -> int:
        return len(self.low)

    def widened(self, factor: float) -> "Patch":
        """The patch of normals that loses less by `factor`."""
        return _patch(self.part, max(self.lost * factor, _LEAST_TAIL))


def patches_of(law: Law, tail: float) -> list[Patch]:
    """Patches that miss at most the probability `tail`."""
    tail = max(tail, _LEAST_TAIL)
    return [_patch(cluster, tail) for part in law.parts(tail) for cluster in _clusters(part)]


def exact_tail(tol: float) -> float:
    """The probability to leave out. It is far below `tol`, because moments feel the tails more."""
    return min(max(tol * 1e-8, 1e-18), tol / 100)


def _clusters(part: Part) -> Iterator[Part]:
    measure = part.measure
    if not isinstance(measure, UnitNormals) or len(measure.weights) == 1:
        yield part
        return
    boxes = ((measure.centres - measure.centres.min(0)) // _CLUSTER).astype(np.int64)
    if not boxes.any():
        yield part
        return
    labels = np.unique(boxes, axis=0, return_inverse=True)[1].ravel()
    for label in range(labels.max() + 1):
        centres, weights = measure.centres[labels == label], measure.weights[labels == label]
        middle, share = centres.mean(0), float(weights.sum())
        embedding = replace(part.embedding, offset=part.embedding(middle[None])[0])
        yield Part(part.weight * share, embedding, UnitNormals(centres - middle, weights / share))


def _patch(part: Part, tail: float) -> Patch:
    rank, measure = part.embedding.rank, part.measure
    if not isinstance(measure, UnitNormals) or rank == 0:
        lost = measure.outside if isinstance(measure, CubeDensity) else 0.0
        return Patch(part, -np.ones(rank), np.ones(rank), np.empty((0, rank)), 0.0, lost)
    # A rare event's probability lacks all that is cut off, so its bound needs some room for round-off.
    radius = float(chdtri(rank, 0.99 * tail)) ** 0.5
    centres = np.array(measure.centres, dtype=float, order="C")
    return Patch(part, centres.min(0) - radius, centres.max(0) + radius, centres, radius, tail)
