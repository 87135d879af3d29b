import numpy as np
import pytest
from scipy import stats

import pushforward as pf
from pushforward.graph import ops
from pushforward.methods.sampling.control_variates import pays
from tests.networks import RELU, chain, dense

D = 300
LAW = pf.Normal(np.zeros(D), std=1)
AXES = stats.ortho_group.rvs(D, random_state=0)[:3]


def run(net, law=LAW, tol=0.03, seed=0):
    return pf.propagate(net, law, method="control_variates", tol=tol, seed=seed)


def test_a_linear_network_has_exact_moments():
    weights = np.array([[1, 0, 0], [1, 2, 0], [0, 1, 5]]) @ AXES
    y = run(chain(D, dense(weights, [1, 2, 3])))
    np.testing.assert_allclose(y.mean(), [1, 2, 3], atol=1e-5)
    np.testing.assert_allclose(y.cov(), weights @ weights.T, atol=1e-4)
    assert y.project([1, -1, 0]).std() == pytest.approx(2, abs=1e-5)
    assert y[2].mean() == pytest.approx(3, abs=1e-5)
    assert y.info.work["evaluations"] < 2000


def test_errors_hold_after_adaptive_stopping():
    net, shifts = chain(D, dense(AXES, [0, 0.5, 1]), RELU), np.array([0, 0.5, 1])
    cdf, pdf = stats.norm.cdf(shifts), stats.norm.pdf(shifts)
    mean = shifts * cdf + pdf
    variance = (shifts**2 + 1) * cdf + shifts * pdf - mean**2
    held = {"mean": [], "std": [], "cov": [], "cdf": []}
    for seed in range(25):
        y = run(net, tol=0.05, seed=seed)
        assert (y.error.mean() <= 0.05 * y.std()).all()
        held["mean"].append(abs(y.mean() - mean) <= y.error.mean())
        held["std"].append(abs(y.std() - variance**0.5) <= y.error.std())
        held["cov"].append(abs(y.cov() - np.diag(variance)) <= y.error.cov())
        held["cdf"].append(
            [abs(y[k].cdf(1) - stats.norm.cdf(1 - shifts[k])) <= y[k].error.cdf(1) for k in range(3)]
        )
    assert all(np.mean(flags) >= 0.87 for flags in held.values()), held


def test_pairs_are_kept_for_an_odd_network_and_dropped_for_an_even_one():
    # The odd network's Jacobian is no guide to it, so only the pairs can help its mean.
    steps = chain(D, dense(1e4 * AXES[0]), ops.Smooth("tanh"))
    odd, even = run(steps).info.work, run(chain(D, dense(AXES[0]), ops.Rectifier(leak=-1.0))).info.work
    assert odd["pairs"] == odd["evaluations"] // 2
    assert even["pairs"] < even["evaluations"] // 4


def test_a_spread_below_single_precision_is_resolved():
    y = run(chain(D, dense(AXES[0])), pf.Normal(np.full(D, 100.0), std=1e-7))
    assert y.std()[0] == pytest.approx(1e-7, rel=1e-3)


def test_the_work_limit_is_reported():
    with pytest.warns(pf.ConvergenceWarning, match="1,024 evaluations"):
        y = pf.propagate(chain(D, dense(AXES), RELU), LAW, pf.methods.ControlVariates(max_evaluations=1024))
    assert not y.info.converged


def test_it_pays_only_for_many_inputs():
    net = chain(D, dense(AXES), RELU)
    assert pays(net, LAW, 0.03)
    assert not pays(net, pf.Partial(np.zeros(D), [0, 1], pf.Normal([0, 0], 1)), 0.03)
