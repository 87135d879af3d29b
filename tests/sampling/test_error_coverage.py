"""Stated 95% errors must hold after the sample has been stopped by those same errors."""

import numpy as np
import pytest
from scipy import integrate, special, stats

import pushforward as pf
from pushforward.graph import ops
from tests.networks import chain, dense

# The logits are (|x1| + x2 / 2 + x3 / 2, 1), under a rotation that hides this from the coordinates.
MIXING = np.linalg.qr(np.random.default_rng(0).normal(size=(5, 5)))[0]
NET = chain(
    5,
    dense(MIXING[:3], [0, 20, 20]),
    ops.Rectifier(leak=-1.0),
    dense([[1, 0.5, 0.5], [0, 0, 0]], [-20, 1]),
)
# A half-normal plus a normal is skew-normal.
TRUTH = stats.skewnorm(2**0.5, scale=1.5**0.5)
LEVELS = np.array([0.025, 0.25, 0.5, 0.75, 0.975])
QUANTILES = TRUTH.ppf(LEVELS)
SOFTMAX = integrate.quad(lambda x: special.expit(x - 1) * TRUTH.pdf(x), -10, 15)[0]


@pytest.mark.parametrize(("method", "runs"), [("sobol", 300), ("monte_carlo", 200), ("lines", 60)])
def test_errors_hold_about_95_times_in_100(method, runs):
    held, tol = [], 0.02
    for seed in range(runs):
        y = pf.propagate(NET, pf.Normal(np.zeros(5), std=1.0), method, tol, seed)
        first, error = y[0], y[0].error
        assert max(error.mean(), error.std()) <= tol * first.std()
        held.append(
            [
                abs(first.mean() - TRUTH.mean()) <= error.mean(),
                abs(first.std() - TRUTH.std()) <= error.std(),
                np.mean(abs(first.cdf(QUANTILES) - LEVELS) <= error.cdf(QUANTILES)),
                np.mean(abs(first.ppf(LEVELS) - QUANTILES) <= error.ppf(LEVELS)),
                abs(y.class_probabilities()[0] - SOFTMAX) <= y.error.class_probabilities()[0],
                abs(y.decision_probabilities()[0] - TRUTH.sf(1)) <= y.error.decision_probabilities()[0],
            ]
        )
    # Three standard errors below 95%.
    assert np.mean(held, axis=0).min() >= 0.95 - 3 * (0.95 * 0.05 / runs) ** 0.5, np.mean(held, axis=0)
