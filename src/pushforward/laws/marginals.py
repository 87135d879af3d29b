"""The law of a single input, as an increasing function of one standard normal variate.

SciPy takes a third of a millisecond to freeze a distribution and a tenth to query it, so the families that
tables build for every row have closed forms here. `Joint` takes these in place of SciPy's.
"""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import ndtr, ndtri

from pushforward.arrays import Floats
from pushforward.errors import LawError
from pushforward.laws.mixture import Choice

MOST_CHOICES = 1024


class Scalar(ABC):
    """One input's law."""

    @abstractmethod
    def from_normal(self, z: Floats) -> Floats:
        """The quantiles at the levels Phi(z), accurate in both tails."""

    def from_uniform(self, u: Floats) -> Floats:
        return self.from_normal(ndtri(u))

    @abstractmethod
    def moments(self) -> tuple[float, float]:
        """The mean and the standard deviation."""


class Continuous(Scalar):
    """One input's law with a density."""

    @abstractmethod
    def support(self) -> tuple[float, float]: ...

    @abstractmethod
    def pdf(self, x: Floats) -> Floats: ...

    @abstractmethod
    def to_normal(self, x: Floats) -> Floats:
        """The inverse of `from_normal`."""


@dataclass(frozen=True)
class Gaussian(Continuous):
    mean: float
    std: float

    def from_normal(self, z: Floats) -> Floats:
        return self.mean + self.std * z

    def moments(self) -> tuple[float, float]:
        return self.mean, self.std

    def support(self) -> tuple[float, float]:
        return -math.inf, math.inf

    def pdf(self, x: Floats) -> Floats:
        return _normal_pdf(self.to_normal(x)) / self.std

    def to_normal(self, x: Floats) -> Floats:
        return (x - self.mean) / self.std


@dataclass(frozen=True)
class Rectangular(Continuous):
    low: float
    high: float

    def from_normal(self, z: Floats) -> Floats:
        return self.from_uniform(ndtr(z))

    def from_uniform(self, u: Floats) -> Floats:
        return self.low + (self.high - self.low) * u

    def moments(self) -> tuple[float, float]:
        return (self.low + self.high) / 2, (self.high - self.low) / math.sqrt(12)

    def support(self) -> tuple[float, float]:
        return self.low, self.high

    def pdf(self, x: Floats) -> Floats:
        return np.full_like(x, 1 / (self.high - self.low))

    def to_normal(self, x: Floats) -> Floats:
        return ndtri((x - self.low) / (self.high - self.low))


@dataclass(frozen=True)
class Triangular(Continuous):
    low: float
    mode: float
    high: float

    def from_normal(self, z: Floats) -> Floats:
        return self._quantiles(ndtr(z), ndtr(-z))

    def from_uniform(self, u: Floats) -> Floats:
        return self._quantiles(u, 1 - u)

    def moments(self) -> tuple[float, float]:
        left, right = self.mode - self.low, self.high - self.mode
        return self.mode + (right - left) / 3, math.sqrt((left**2 + left * right + right**2) / 18)

    def support(self) -> tuple[float, float]:
        return self.low, self.high

    def pdf(self, x: Floats) -> Floats:
        rising, falling = self._ramps(x)
        return 2 * rising * falling / (self.high - self.low)

    def to_normal(self, x: Floats) -> Floats:
        (rising, falling), width = self._ramps(x), self.high - self.low
        below, above = rising * (x - self.low) / width, falling * (self.high - x) / width
        return np.where(x < self.mode, ndtri(below), -ndtri(above))

    def _ramps(self, x: Floats) -> tuple[Floats, Floats]:
        """How far up each side x is, from 0 to 1; 1 for the side that it is not on."""
        rising = np.divide(x - self.low, self.mode - self.low, out=np.ones_like(x), where=x < self.mode)
        falling = np.divide(self.high - x, self.high - self.mode, out=np.ones_like(x), where=x > self.mode)
        return rising, falling

    def _quantiles(self, below: Floats, above: Floats) -> Floats:
        left, right, width = self.mode - self.low, self.high - self.mode, self.high - self.low
        rising, falling = np.sqrt(below * (left * width)), np.sqrt(above * (right * width))
        return np.where(rising < left, self.low + rising, self.high - falling)


@dataclass(frozen=True)
class LogNormal(Continuous):
    """`shift + median * exp(sigma * z)`."""

    median: float
    sigma: float
    shift: float = 0.0

    def from_normal(self, z: Floats) -> Floats:
        return self.shift + self.median * np.exp(self.sigma * z)

    def moments(self) -> tuple[float, float]:
        mean = self.median * np.exp(self.sigma**2 / 2)
        return self.shift + mean, mean * np.sqrt(np.expm1(self.sigma**2))

    def support(self) -> tuple[float, float]:
        return self.shift, math.inf

    def pdf(self, x: Floats) -> Floats:
        scale = self.sigma * (x - self.shift)
        return np.divide(_normal_pdf(self.to_normal(x)), scale, out=np.zeros_like(x), where=scale > 0)

    def to_normal(self, x: Floats) -> Floats:
        with np.errstate(divide="ignore"):
            return np.log((x - self.shift) / self.median) / self.sigma


class Choices(Scalar):
    """Rising `values` with positive `weights` that sum to 1. A `choice` may draw them in another order."""

    def __init__(self, values: Floats, weights: Floats, choice: Choice | None = None) -> None:
        self.values, self.weights, self.choice = values, weights, choice or Choice(weights)

    def from_normal(self, z: Floats) -> Floats:
        return self.values[self.choice.from_normal(z)]

    def moments(self) -> tuple[float, float]:
        mean = self.weights @ self.values
        return float(mean), math.sqrt(self.weights @ (self.values - mean) ** 2)


class Frozen(Scalar):
    """Any frozen SciPy distribution."""

    def __init__(self, frozen: Any) -> None:
        self._frozen = frozen

    def from_normal(self, z: Floats) -> Floats:
        x = self._quantiles(z)
        # Where a family has no formula for `isf`, SciPy works with 1 - q, which ends near 8 sigma.
        lost = ~np.isfinite(x)
        if lost.any():
            x[lost] = self._quantiles(z[lost].clip(-8, 8))
        return x

    def moments(self) -> tuple[float, float]:
        return float(self._frozen.mean()), float(self._frozen.std())

    def _quantiles(self, z: Floats) -> Floats:
        x, upper, tail = np.empty(len(z)), z > 0, ndtr(-abs(z))
        with np.errstate(all="ignore"):
            x[upper], x[~upper] = self._frozen.isf(tail[upper]), self._frozen.ppf(tail[~upper])
        return x


class FrozenContinuous(Frozen, Continuous):
    def support(self) -> tuple[float, float]:
        return self._frozen.support()

    def pdf(self, x: Floats) -> Floats:
        return self._frozen.pdf(x)

    def to_normal(self, x: Floats) -> Floats:
        below, above = self._frozen.cdf(x), self._frozen.sf(x)
        return np.where(below < above, ndtri(below), -ndtri(above))


def read_marginal(given: Any, name: str) -> Scalar | float:
    """A user's marginal as a `Scalar`, or as a number if it is known exactly."""
    if isinstance(given, Scalar):
        return given
    if isinstance(given, int | float | np.integer | np.floating):
        if not math.isfinite(given):
            raise LawError(f"{name} must be finite; got {given}.")
        return float(given)
    if getattr(given, "numargs", None) == 0:
        # Such as `rv_histogram`, which has no parameters to freeze.
        return _read_frozen(given, given, {}, name)
    if not (hasattr(given, "dist") and hasattr(given, "ppf")):
        raise LawError(
            f"{name} must be a number or a frozen SciPy distribution of one variable, such as "
            f"scipy.stats.gamma(2, scale=3); got {given!r:.80}."
        )
    order = [*(given.dist.shapes or "").replace(",", " ").split(), "loc", "scale"]
    return _read_frozen(given, given.dist, dict(zip(order, given.args, strict=False)) | given.kwds, name)


def _read_frozen(frozen: Any, family: Any, parameters: dict[str, Any], name: str) -> Scalar | float:
    if any(np.ndim(value) for value in parameters.values()):
        raise LawError(f"{name} has arrays as parameters. Give one distribution for each input.")
    loc, scale = float(parameters.get("loc", 0)), float(parameters.get("scale", 1))
    if math.isfinite(loc) and 0 <= scale < math.inf:
        if scale == 0:
            return loc
        if (known := _closed_form(family.name, parameters, loc, scale)) is not None:
            return known
        low, high = frozen.support()
        if low <= high:
            return (
                _discrete(frozen, family, low, high) if hasattr(family, "pmf") else FrozenContinuous(frozen)
            )
    raise LawError(f"{name} has impossible parameters for scipy.stats.{family.name}: {parameters}.")


def _closed_form(family: str, parameters: dict[str, Any], loc: float, scale: float) -> Scalar | float | None:
    if family == "norm":
        return Gaussian(loc, scale)
    if family == "uniform":
        return Rectangular(loc, loc + scale)
    if family == "triang" and 0 <= parameters["c"] <= 1:
        return Triangular(loc, loc + parameters["c"] * scale, loc + scale)
    if family == "lognorm" and 0 <= parameters["s"] < math.inf:
        return LogNormal(scale, parameters["s"], loc) if parameters["s"] else loc + scale
    return None


def _discrete(frozen: Any, family: Any, low: float, high: float) -> Scalar | float:
    if hasattr(family, "xk"):
        values, weights = family.xk + (low - family.xk[0]), family.pk
    elif high - low < MOST_CHOICES:
        values = np.arange(low, high + 1)
        weights = frozen.pmf(values)
    else:
        return Frozen(frozen)
    values, weights = values[weights > 0].astype(np.float64), weights[weights > 0]
    return Choices(values, weights / weights.sum()) if len(values) > 1 else float(values[0])


def _normal_pdf(z: Floats) -> Floats:
    return np.exp(-z * z / 2) / math.sqrt(2 * math.pi)
