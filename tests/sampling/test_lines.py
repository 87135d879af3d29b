import numpy as np
import pytest
from scipy import stats

import pushforward as pf
from pushforward.errors import WorkLimitError
from pushforward.graph import ops
from tests.networks import RELU, chain, dense, random_mlp

LINE = pf.Normal([0], std=1.0)


def test_one_uncertain_input_is_integrated_exactly():
    y = pf.propagate(chain(1, ops.Rectifier(leak=-1.0)), LINE, "lines", 1e-10)[0]
    t, q, truth = np.array([0.1, 1, 4.8916]), np.array([1e-6, 0.4, 0.999]), stats.halfnorm()
    np.testing.assert_allclose(y.sf(t), truth.sf(t), atol=1e-14)
    np.testing.assert_allclose(y.pdf(t), truth.pdf(t), atol=1e-14)
    np.testing.assert_allclose(y.ppf(q), truth.ppf(q), atol=1e-9)
    np.testing.assert_allclose([y.mean(), y.std()], [truth.mean(), truth.std()], atol=1e-12)


def test_point_masses_at_both_ends_of_a_clip():
    y = pf.propagate(chain(1, ops.Rectifier(-0.3, 1.0)), LINE, "lines")[0]
    np.testing.assert_allclose(y.point_masses(), [[-0.3, 1], [stats.norm.cdf(-0.3), stats.norm.sf(1)]])
    np.testing.assert_allclose(y.ppf([0, 0.38, 0.6, 0.85, 1]), [-0.3, -0.3, stats.norm.ppf(0.6), 1, 1])
    assert (y.sf(1), y.sf(-1000)) == (0, 1)


def test_a_histogram_follows_numpys_edges_for_point_masses():
    y = pf.propagate(chain(1, dense([[1], [-1]]), ops.Rectifier(0.0, 1.0)), LINE, "lines")
    near, far = stats.norm.cdf(0.5) - 0.5, stats.norm.sf(0.5)
    np.testing.assert_allclose(y.histogram([[0, 0.5, 1]] * 2), [[2 * near, far], [far, 0]], atol=1e-14)


def test_ties_go_to_the_first_class():
    y = pf.propagate(chain(1, dense([[1], [1], [-1]], [-1, -1, -1]), RELU), LINE, "lines")
    np.testing.assert_allclose(
        y.decision_probabilities(), [stats.norm.cdf(1), 0, stats.norm.sf(1)], atol=1e-14
    )


def test_a_class_that_wins_only_inside_a_piece_is_found():
    y = pf.propagate(chain(1, dense([[1], [0], [-1]], [0, 0.5, 0])), LINE, "lines")
    side = stats.norm.sf(0.5)
    np.testing.assert_allclose(y.decision_probabilities(), [side, 1 - 2 * side, side], atol=1e-14)


def test_a_smooth_network_of_one_input_is_resolved_to_a_small_tolerance():
    y = pf.propagate(chain(1, ops.Smooth("exp")), LINE, "lines", 1e-4)[0]
    truth, t = stats.lognorm(1), np.array([0.3, 1, 5])
    assert (abs(y.cdf(t) - truth.cdf(t)) <= y.error.cdf(t)).all()
    assert abs(y.mean() - truth.mean()) <= y.error.mean() <= 1e-4 * y.std()
    assert abs(y.std() - truth.std()) <= y.error.std() <= 1e-4 * y.std()


def test_a_spike_between_the_first_knots_is_not_lost():
    spike = chain(1, dense([[400], [400]], [-121, -129]), ops.Smooth("tanh"), dense([0.5, -0.5]))
    y = pf.propagate(spike, LINE, "lines", 2e-2)[0]
    x = np.linspace(0.2, 0.4, 20_001)
    expected = np.trapezoid((spike(x[:, None])[:, 0] > 0.5) * stats.norm.pdf(x), x)
    assert abs(y.sf(0.5) - expected) <= y.error.sf(0.5) < expected


def test_a_thousand_uncertain_inputs():
    weights = np.random.default_rng(0).normal(size=1000)
    y = pf.propagate(chain(1000, dense(weights), RELU), pf.Normal(np.zeros(1000), std=1.0), "lines", 0.02)[0]
    t = np.array([0, 20, 70])
    np.testing.assert_allclose(y.cdf(t), stats.norm.cdf(t, scale=np.linalg.norm(weights)), atol=3e-3)


def test_lines_agree_with_brute_force_on_a_random_network():
    net, law = random_mlp([6, 12, 12, 3], seed=4), pf.Normal(np.zeros(6), std=0.7)
    y, draws = pf.propagate(net, law, "lines", 3e-3), net(law.sample(200_000))
    edges = [np.quantile(column, [0.05, 0.3, 0.6, 0.9]) for column in draws.T]
    np.testing.assert_allclose(y.histogram(edges), np.histogramdd(draws, edges)[0] / len(draws), atol=4e-3)
    np.testing.assert_allclose(y.cov(), np.cov(draws.T), atol=0.02 * draws.var(axis=0).max())
    np.testing.assert_allclose(
        y.decision_probabilities(), np.bincount(draws.argmax(1), minlength=3) / len(draws), atol=6e-3
    )


def test_a_rare_component_far_from_the_rest_is_counted():
    law = pf.GaussianMixture([[0] * 6, [1e3] * 6], np.eye(6), [1, 1e-7])
    y = pf.propagate(chain(6, dense(np.ones(6))), law, "lines", 1e-2)
    np.testing.assert_allclose(y.std(), (6 + 1e-7 * 6e3**2) ** 0.5, rtol=1e-2)


def test_too_many_outputs_are_refused_by_name():
    with pytest.raises(WorkLimitError, match=r"'lines' takes at most 64 outputs.*'sobol'"):
        pf.propagate(random_mlp([1, 65]), LINE, "lines")
