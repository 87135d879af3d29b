"""The curves from the scores of a table's columns to their values, in the forms that each row needs."""

from collections.abc import Mapping

import numpy as np

from pushforward.arrays import Floats, Ints
from pushforward.methods.sampling.component import Component, Curves
from pushforward.tables.missing.imputation import Imputation
from pushforward.tables.missing.margins import Margin

# A normal is taken to end this many standard deviations out, where 1e-12 of it is left.
_REACH = 7


class ColumnCurves:
    def __init__(self, margins: Mapping[int, Margin], features: int) -> None:
        curves = {j: margin.curve for j, margin in margins.items()}
        self._lines = np.zeros((4, features))
        for j, curve in curves.items():
            self._lines[:, j] = curve.line_at(0.0)
        self._features = features
        self._rows = np.zeros(features, np.intp)
        self._rows[list(curves)] = range(len(curves))
        self._sampled = Curves.of(list(curves.values()))

    def straightened(
        self, found: Imputation, continuous: Ints, warped: Ints
    ) -> tuple[Imputation, np.ndarray]:
        """The imputation in the table's units wherever its normals meet no bend, and a mask of the others."""
        starts, stops, offsets, slopes = self._lines[:, continuous]
        reach = _REACH * np.sqrt(found.covs.diagonal(axis1=1, axis2=2))[found.cov_of]
        bent = ((found.means - reach < starts) | (found.means + reach > stops)).any(axis=0)
        bent[warped] = True
        return found if bent.all() else found.scaled(
            np.where(bent, 0, offsets), np.where(bent, 1, slopes)
        ), bent

    def components(
        self, found: Imputation, discrete: Ints, continuous: Ints, noise: Component
    ) -> list[Component]:
        """Each normal, added to the `noise` of the row with its blanks at 0."""
        found, bent = self.straightened(found, continuous, continuous[:0])
        roots, curved, straight = np.linalg.cholesky(found.covs), continuous[bent], continuous[~bent]
        curves = self._sampled.only(self._rows[curved])
        frames: Floats = np.zeros((len(roots), 1 + len(curved) + len(continuous), self._features))
        frames[:, 0, curved], frames[:, 1 + np.arange(len(curved)), curved] = curves.units.T
        frames[:, 1 + len(curved) :, straight] = roots[:, ~bent].mT
        frames = frames[found.cov_of]
        frames[:, 0, discrete], frames[:, 0, straight] = found.values, found.means[:, ~bent]
        scores, centres = roots[:, bent], found.means[:, bent]
        return [
            noise.plus(weight, frame, scores[k], centre, curves)
            for weight, frame, k, centre in zip(
                found.weights.tolist(), frames, found.cov_of, centres, strict=True
            )
        ]
