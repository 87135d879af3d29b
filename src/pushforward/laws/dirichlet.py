"""The Dirichlet law: shares of a whole."""

from typing import Any

import numpy as np
from scipy.special import betaincinv, ndtr

from pushforward.arrays import Floats, Ints
from pushforward.errors import UnsupportedError
from pushforward.laws.base import Law
from pushforward.laws.checks import finite, require
from pushforward.laws.parts import Part


class Dirichlet(Law):
    """Shares that sum to 1, with means in proportion to `alpha`. Each variate breaks one off what is left."""

    def __init__(self, alpha: Any) -> None:
        self.alpha = finite(alpha, "alpha").values.ravel()
        require(self.alpha > 0, self.alpha, "alpha must be above 0")
        self.shape, self.size, self.variates = self.alpha.shape, self.alpha.size, self.alpha.size - 1
        self.uncertain = np.arange(self.size if self.variates else 0)

    def from_normal(self, z: Floats) -> Floats:
        x, left = np.empty((len(z), self.size)), np.ones(len(z))
        for k, later in enumerate(np.cumsum(self.alpha[::-1])[-2::-1]):
            share, rest = beta_split(self.alpha[k], later, z[:, k])
            x[:, k], left = left * share, left * rest
        x[:, -1] = left
        return x

    def rotatable(self) -> Ints:
        return np.arange(self.variates)

    def mean(self) -> Floats:
        return self.alpha / self.alpha.sum()

    def cov(self) -> Floats:
        mean = self.mean()
        return (np.diag(mean) - np.outer(mean, mean)) / (self.alpha.sum() + 1)

    def parts(self, tail: float = 1e-12) -> tuple[Part, ...]:
        raise UnsupportedError("This method cannot integrate a Dirichlet law. Use method 'auto' or 'sobol'.")


def beta_split(a: float, b: float, z: Floats) -> tuple[Floats, Floats]:
    """The quantiles of Beta(a, b) at the levels Phi(z), and 1 minus them. Each is accurate where tiny."""
    upper = z > 0
    near = betaincinv(np.where(upper, b, a), np.where(upper, a, b), ndtr(-abs(z)))
    return np.where(upper, 1 - near, near), np.where(upper, near, 1 - near)
