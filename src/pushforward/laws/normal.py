"""The normal law."""

from typing import Any

import numpy as np

from pushforward.arrays import Floats, Ints, labelled
from pushforward.errors import LawError
from pushforward.laws.base import Law
from pushforward.laws.checks import finite, naming, paired, require
from pushforward.laws.covariance import factorise, square_matrix
from pushforward.laws.parts import Embedding, Part, UnitNormals


class Normal(Law):
    """Normal inputs, independent (`std`) or correlated (`cov`). A zero spread means "known exactly".

    Args:
        mean: One input row, flat or in the network's shape.
        std: Standard deviations: a number, or an array that broadcasts to `mean`. No matrix is ever built,
            so this form suits images.
        cov: The covariance [size, size] of the flattened input. It may be singular.
    """

    def __init__(self, mean: Any, std: Any = None, *, cov: Any = None) -> None:
        if (std is None) == (cov is None):
            raise LawError("Give either std or cov: Normal(mean, std=...) or Normal(mean, cov=...).")
        centre = finite(mean, "mean")
        if cov is None:
            self.shape, mean, std, (names, self.bare) = paired(centre, labelled(std, "std", LawError))
            require((std >= 0) & (std < np.inf), std, "std must be finite and 0 or more", names)
            self.uncertain = std.nonzero()[0]
            factor = std[self.uncertain]
        else:
            self.shape, mean = centre.values.shape or (1,), centre.values.ravel()
            matrix = labelled(cov, "cov", LawError).square(centre.labels, "mean")
            names, self.bare = naming(centre, centre.labels, matrix.axes[-1] if matrix.axes else None)
            checked = square_matrix(matrix.values, mean.size, "cov", names)
            self.uncertain, factor = factorise(checked, "cov", names)
        self.names = names
        self._embedding = Embedding(mean, self.uncertain, factor)
        self.size, self.variates = mean.size, self._embedding.rank

    def from_normal(self, z: Floats) -> Floats:
        return self._embedding(z)

    def rotatable(self) -> Ints:
        return np.arange(self.variates)

    def mean(self) -> Floats:
        return self._embedding.offset.copy()

    def cov(self) -> Floats:
        return self._embedding.cov()

    def std(self) -> Floats:
        return self._embedding.std()

    def parts(self, tail: float = 1e-12) -> tuple[Part, ...]:
        return (Part(1.0, self._embedding, UnitNormals.standard(self.variates)),)
