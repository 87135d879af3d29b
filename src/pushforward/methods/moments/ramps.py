"""Smooth activations as sums of blurred ramps, whose Gaussian expectations are closed forms.

The ramp blurred by t is g_t(x) = E relu(x + sqrt(t) z). Averaging it, or any derivative of it, over a
Gaussian of variance v only turns t into t + v. GELU is g_1 - g_1'' exactly. The logistic distribution is a
scale mixture of normals, which gives softplus, sigmoid, tanh and SiLU.
"""

import math
from functools import cache
from typing import NamedTuple

import numpy as np
from scipy import special

from pushforward.arrays import Floats

# Blurs that put the first four Taylor coefficients within 1e-6 (single precision) and 1e-9 (double).
_SINGLE_TERMS, _DOUBLE_TERMS = 9, 16


class RampSum(NamedTuple):
    """The function `constant` + sum over m and j of `weights[m][j]` times the m-th derivative of ramp j.

    `bounds` is the activation's range, which round-off must not leave.
    """

    blurs: Floats
    weights: dict[int, Floats]
    constant: float = 0.0
    bounds: tuple[float, float] = (-math.inf, math.inf)


@cache
def ramp_sum(kind: str, double: bool) -> RampSum:
    """The activation of that kind, with enough terms for single or `double` precision."""
    if kind == "gelu":
        return RampSum(np.ones(1), {0: np.ones(1), 2: -np.ones(1)})
    if kind == "gelu_tanh":
        return _gelu_tanh(16 if double else 11)
    blurs, weights = _logistic_mixture(_DOUBLE_TERMS if double else _SINGLE_TERMS)
    return {
        "softplus": RampSum(blurs, {0: weights}, bounds=(0, math.inf)),
        "sigmoid": RampSum(blurs, {1: weights}, bounds=(0, 1)),
        "tanh": RampSum(blurs / 4, {1: 2 * weights}, -1.0, (-1, 1)),
        "silu": RampSum(blurs, {0: weights, 2: -weights * blurs}),
    }[kind]


def _logistic_mixture(terms: int) -> tuple[Floats, Floats]:
    """Variances and weights of centred normals whose mixture is the standard logistic distribution.

    The exact mixing law of the standard deviation s is twice Kolmogorov's. This is its Gauss rule in the
    variable 1 / sqrt(s), found as the eigenvalues of that variable among polynomials.
    """
    edges = np.geomspace(0.3, 14, 401)
    std = np.sqrt(edges[1:] * edges[:-1])
    k = np.arange(1, 60)[:, None]
    mass = (-((-1) ** k) * (k * std) ** 2 * np.exp(-((k * std) ** 2) / 2)).sum(0).clip(0)
    variable = std**-0.5
    polynomials = np.polynomial.chebyshev.chebvander(variable * 1.25 - 1.3, terms - 1)
    basis = np.linalg.qr(np.sqrt(mass)[:, None] * polynomials).Q
    nodes, vectors = np.linalg.eigh(basis.T @ (variable[:, None] * basis))
    return nodes**-4, vectors[0] ** 2


def _gelu_tanh(terms: int) -> RampSum:
    """A ramp plus the Hermite functions that fit the rest of GELU's tanh form."""
    x, std = np.linspace(0, 12, 601), 0.85
    z, even = x / std, 2 * np.arange(terms)
    density = np.exp(-z * z / 2) / math.sqrt(2 * math.pi)
    ramp_excess = std * density - x * special.ndtr(-z)
    rest = -x * special.expit(-math.sqrt(8 / math.pi) * (x + 0.044715 * x**3)) - ramp_excess
    norms = np.sqrt(special.factorial(even))
    functions = special.eval_hermitenorm(even, z[:, None]) * density[:, None] / norms
    weights = np.linalg.lstsq(functions, rest)[0] * std ** (even + 1) / norms
    derivatives = {int(n) + 2: weight[None] for n, weight in zip(even, weights, strict=True)}
    return RampSum(np.array([std**2]), {0: np.ones(1), **derivatives})
