"""The multivariate t law."""

from typing import Any

import numpy as np
from scipy.special import gammainccinv, gammaincinv, ndtr

from pushforward.arrays import Floats, Ints
from pushforward.errors import LawError, UnsupportedError
from pushforward.laws.base import Law
from pushforward.laws.checks import finite
from pushforward.laws.covariance import factorise, square_matrix
from pushforward.laws.parts import Embedding, Part


class StudentT(Law):
    """A normal with the covariance `shape` around `loc`, widened by one random factor that all inputs share.

    The first variate draws that factor, with `df` degrees of freedom.
    """

    def __init__(self, loc: Any, shape: Any, df: float) -> None:
        if not 0 < df < np.inf:
            raise LawError(f"df must be finite and above 0; got {df}.")
        centre = finite(loc, "loc").values.ravel()
        self.shape, self.size, self.df = centre.shape, centre.size, float(df)
        self.uncertain, factor = factorise(square_matrix(shape, self.size, "shape"), "shape")
        self.embedding = Embedding(centre, self.uncertain, factor)
        self.variates = self.embedding.rank + bool(self.embedding.rank)

    def from_normal(self, z: Floats) -> Floats:
        return self.embedding(z[:, 1:] * np.sqrt(self.df / chi_squared(self.df, -z[:, :1])))

    def rotatable(self) -> Ints:
        return np.arange(1, self.variates)

    def mean(self) -> Floats:
        self._require_moment(1, "mean")
        return self.embedding.offset.copy()

    def cov(self) -> Floats:
        self._require_moment(2, "variance")
        return self.embedding.cov() * (self.df / (self.df - 2) if self.variates else 1)

    def parts(self, tail: float = 1e-12) -> tuple[Part, ...]:
        raise UnsupportedError("This method cannot integrate a multivariate t. Use method 'auto' or 'sobol'.")

    def _require_moment(self, order: int, name: str) -> None:
        if self.df <= order and self.variates:
            raise UnsupportedError(
                f"A t law with {self.df:g} degrees of freedom has no finite {name}. Use method 'sobol', "
                "which only draws from it."
            )


def chi_squared(df: Floats | float, z: Floats) -> Floats:
    """The quantiles at the levels Phi(z), accurate in both tails and never 0."""
    halves, upper, tail = np.broadcast_arrays(np.divide(df, 2), z > 0, ndtr(-abs(z)))
    gamma = np.empty(tail.shape)
    gamma[upper] = gammainccinv(halves[upper], tail[upper])
    gamma[~upper] = gammaincinv(halves[~upper], tail[~upper])
    return (2 * gamma).clip(1e-300)
