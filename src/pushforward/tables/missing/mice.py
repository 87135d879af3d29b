"""Blanks as a kernel density estimate of multiple imputations, as in Krapf et al. (AAAI 2024).

The imputations are by chained equations with predictive mean matching (van Buuren and Groothuis-Oudshoorn,
2011): a blank takes the value of a training row whose regression prediction is near its own.
"""

from typing import Any, NamedTuple

import numpy as np

from pushforward.arrays import Floats, Ints
from pushforward.laws.gaussian_mixture import KDE
from pushforward.laws.parts import UnitNormals
from pushforward.methods.sampling.component import Component
from pushforward.tables.missing.coding import RIDGE, Coding, Moments, Outcome

IMPUTATIONS = 50

_DONORS = 5
_SWEEPS = 10


class _Equation(NamedTuple):
    """The regression of one feature's `codes` on all others, and the `donors` [n, codes] of its values.

    Donors are in the rising order of their `predictions` for the first code. `overall` holds the codes'
    moments, and `residual` the covariance that the regression leaves.
    """

    codes: Ints
    slopes: Floats
    overall: Moments
    intercept: Floats
    residual: Floats
    predictions: Floats
    donors: Floats


class ChainedEquations:
    """Every row is imputed from the same random numbers, so that its law depends on no other row."""

    def __init__(self, train: Floats, coding: Coding, seed: int) -> None:
        self._coding, self._seed = coding, seed
        rows, rng = coding.encode(train), np.random.default_rng(seed)
        blank = np.isnan(train)
        features = np.unique(coding.feature_of)
        rows[np.isnan(rows)] = 0
        for _ in range(_SWEEPS):
            for j in features[blank[:, features].any(axis=0)]:
                equation = _regress(rows[~blank[:, j]], coding.codes_of(j))
                rows[np.ix_(blank[:, j], equation.codes)] = self._impute(j, equation, rows[blank[:, j]], rng)
        self._equations = {j: _regress(rows[~blank[:, j]], coding.codes_of(j)) for j in features}
        self._rows = rng.permutation(rows)

    def outcomes(self, row: Floats, discrete: Ints, continuous: Ints) -> list[Outcome]:
        draws, codes = self._imputations(row), self._coding.codes_of(continuous)
        centre, scale = self._coding.units(codes)
        numbers, choices = centre + scale * draws[:, codes], np.empty((IMPUTATIONS, len(discrete)))
        for k, j in enumerate(discrete):
            choices[:, k] = self._coding.levels[j][draws[:, self._equations[j].codes].argmax(axis=1)]
        combinations, which = np.unique(choices, axis=0, return_inverse=True)
        return [
            Outcome(np.mean(which == c), values, KDE(numbers[which == c]) if len(continuous) else None)
            for c, values in enumerate(combinations)
        ]

    def components(self, row: Floats, discrete: Ints, continuous: Ints, noise: Component) -> list[Component]:
        """The same outcomes, each of their kernels added to the `noise` of the row with its blanks at 0."""
        components = []
        for weight, values, law in self.outcomes(row, discrete, continuous):
            shift, factor = np.zeros(len(row)), np.zeros((len(continuous), len(row)))
            shift[discrete] = values
            if law is None:
                components.append(noise.plus_normal(weight, shift, factor))
                continue
            for part in law.parts():
                assert isinstance(part.measure, UnitNormals)
                factor[: part.embedding.rank, continuous] = part.embedding.basis().T
                for centre, share in zip(
                    part.embedding(part.measure.centres), part.measure.weights, strict=True
                ):
                    shift[continuous] = centre
                    components.append(noise.plus_normal(weight * part.weight * share, shift, factor))
        return components

    def _imputations(self, row: Floats) -> Floats:
        """The codes [imputations, codes] at the ends of independent chains."""
        rng, codes = np.random.default_rng(self._seed), self._coding.encode(row[None])
        unknown = {j: self._equations[j] for j in np.unique(self._coding.feature_of[np.isnan(codes[0])])}
        # Chains hardly move among nearly dependent blanks, so they start from the most similar rows.
        nearest = np.nansum((self._rows - codes) ** 2, axis=1).argsort(kind="stable")[:IMPUTATIONS]
        draws = np.where(np.isnan(codes), self._rows[np.resize(nearest, IMPUTATIONS)], codes)
        for _ in range(_SWEEPS):
            for j, equation in unknown.items():
                draws[:, equation.codes] = self._impute(j, equation, draws, rng)
        return draws

    def _impute(self, feature: int, equation: _Equation, rows: Floats, rng: np.random.Generator) -> Floats:
        expected = rows @ equation.slopes + equation.intercept
        if feature in self._coding.levels:
            given = Moments(expected, equation.residual)
            below = self._coding.level_probabilities(feature, equation.overall, given).cumsum(axis=1)[:, :-1]
            return self._coding.level_codes(feature)[(below < rng.random((len(rows), 1))).sum(axis=1)]
        return equation.donors[_match(equation.predictions, expected[:, 0], rng)]


def _regress(rows: Floats, codes: Ints) -> _Equation:
    """Ridge regression as if by one more row; `slopes` is zero at the feature's own codes."""
    mean, others = rows.mean(axis=0), rows.copy()
    others -= mean
    others[:, codes] = 0
    own = rows[:, codes] - mean[codes]
    slopes: Any = np.linalg.solve(others.T @ others + np.eye(len(mean)), others.T @ own)
    fitted = others @ slopes
    cov, residual = (v.T @ v / len(rows) + RIDGE * np.eye(len(codes)) for v in (own, own - fitted))
    order, intercept = np.argsort(fitted[:, 0]), mean[codes] - mean @ slopes
    predictions, donors = fitted[order, 0] + mean[codes[0]], rows[:, codes][order]
    return _Equation(codes, slopes, Moments(mean[codes], cov), intercept, residual, predictions, donors)


def _match(predictions: Floats, wanted: Floats, rng: np.random.Generator) -> Ints:
    """For each wanted value, one of the donors nearest to it, or of all those that tie with such a one."""
    width = min(2 * _DONORS, len(predictions))
    start = (np.searchsorted(predictions, wanted) - _DONORS).clip(0, len(predictions) - width)
    window = predictions[start[:, None] + np.arange(width)]
    by_distance = abs(window - wanted[:, None]).argsort(axis=1)
    picked = predictions[
        start + by_distance[np.arange(len(wanted)), rng.integers(min(_DONORS, width), size=len(wanted))]
    ]
    return rng.integers(
        np.searchsorted(predictions, picked), np.searchsorted(predictions, picked, side="right")
    )
