"""Inverting, once, the CDF of a law that has no formula for its quantiles.

SciPy solves for each quantile alone, which takes milliseconds. Its `NumericalInversePolynomial` is fast, but
cuts off the tails that rare events need. The table here keeps its relative accuracy out to 9 normal scores.
"""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np
from scipy.special import ndtri

from pushforward.arrays import Floats

# Maps the starts [n] and ends [n] of panels to their probabilities [n].
Masses: TypeAlias = Callable[[Floats, Floats], Floats]

_MOST_PANELS = 2**15
# A panel is halved while it spans more normal score than this, or its halves differ by more than this share.
_WIDEST, _UNEVEN = 0.02, 0.005
# An error in a panel's mass is negligible below this share of the tail beyond it, or of the furthest tail.
_NEGLIGIBLE, _FURTHEST_TAIL = 1e-9, 1e-19
_TOTAL_ERROR = 1e-6
_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(4)


def integrating(pdf: Callable[[Floats], Floats]) -> Masses:
    def masses(starts: Floats, ends: Floats) -> Floats:
        half = (ends - starts) / 2
        values = pdf(((starts + half)[:, None] + half[:, None] * _NODES).ravel()).reshape(len(starts), -1)
        # Far out, a formula may give infinity times 0. Any mass that this hides is missed in the total.
        return half * (np.nan_to_num(values, posinf=0) @ _WEIGHTS)

    return masses


def differencing(cdf: Callable[[Floats], Floats], sf: Callable[[Floats], Floats]) -> Masses:
    def masses(starts: Floats, ends: Floats) -> Floats:
        edges, at = np.unique([starts, ends], return_inverse=True)
        below = cdf(edges)
        signed = below.copy()
        signed[below > 0.5] = -sf(edges[below > 0.5])
        first, last = at.reshape(2, -1)
        same_side = (below[first] > 0.5) == (below[last] > 0.5)
        return np.nan_to_num(np.where(same_side, signed[last] - signed[first], below[last] - below[first]))

    return masses


def score_table(masses: Masses, low: float, high: float) -> tuple[Floats, Floats] | None:
    """Strictly rising normal scores and the quantiles there; None unless a mass of 1 was found in all.

    It takes some ten thousand panels. Finer starting grids are tried while mass is missing.
    """
    with np.errstate(all="ignore"):
        for per_octave in (1, 16, 128):
            edges, mass = _refined(masses, _starting_edges(low, high, per_octave))
            if mass.min() > -_TOTAL_ERROR and abs(mass.sum() - 1) < _TOTAL_ERROR:
                scores = _scores(mass.clip(0))
                edges, scores = edges[np.isfinite(scores)], scores[np.isfinite(scores)]
                # Across a gap in the support the score stands still. Its far end is moved up a little.
                rises = np.diff(scores) > 1e-12
                starts, ends = np.append(True, rises), np.append(rises, True)
                return (scores + 1e-13 * ~starts)[starts | ends], edges[starts | ends]
    return None


def _starting_edges(low: float, high: float, per_octave: int) -> Floats:
    """Even steps across a bounded support, and else steps that grow with the distance from its end or 0."""
    if np.isfinite(high - low):
        return np.linspace(low, high, 128 * per_octave + 1)
    near = np.arange(-20 * per_octave, 30 * per_octave) / per_octave
    distances = 2.0 ** np.concatenate([near, np.arange(30, 130)])
    origin = low if np.isfinite(low) else high if np.isfinite(high) else 0.0
    return np.unique((origin + np.concatenate([-distances, [0], distances])).clip(low, high))


def _refined(masses: Masses, edges: Floats) -> tuple[Floats, Floats]:
    """Edges between which the density is nearly constant, and the masses there."""
    mass, pending = masses(edges[:-1], edges[1:]), np.arange(len(edges) - 1)
    most = _MOST_PANELS + 2 * len(mass)
    while len(pending) and len(mass) < most:
        starts, ends = edges[pending], edges[pending + 1]
        middles = starts + (ends - starts) / 2
        left, right = masses(np.append(starts, middles), np.append(middles, ends)).reshape(2, -1)
        both, revision = left + right, abs(left + right - mass[pending])
        mass[pending] = both
        tail = np.minimum(mass.cumsum(), mass[::-1].cumsum()[::-1])[pending]
        scores = _scores(mass)
        # Near the end of a support, a quantile bends more sharply the further out its score is.
        wide = (abs(np.diff(scores)) * np.maximum(abs(scores[1:]) / 2, 1))[pending] > _WIDEST
        rough = wide | (abs(left - right) > _UNEVEN * both) | (revision > _NEGLIGIBLE * tail)
        again = rough & (both + revision > _NEGLIGIBLE * tail + _FURTHEST_TAIL)
        again &= ends - starts > 16 * np.spacing(abs(middles))
        mass[pending] = left
        edges, mass = np.insert(edges, pending + 1, middles), np.insert(mass, pending + 1, right)
        moved = (pending + np.arange(len(pending)))[again]
        pending = np.column_stack([moved, moved + 1]).ravel()
    return edges, mass


def _scores(mass: Floats) -> Floats:
    """The normal score at each edge, summed from the nearer end."""
    below, above = np.append(0, mass.cumsum()), np.append(mass[::-1].cumsum()[::-1], 0)
    return np.where(below < above, ndtri(below / below[-1]), -ndtri(above / below[-1]))
