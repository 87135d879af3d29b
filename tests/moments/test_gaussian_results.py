import numpy as np
import pytest
from scipy import special, stats

from pushforward.errors import NoDensityError
from pushforward.graph.network import Outputs
from pushforward.results.gaussian import GaussianDistribution
from pushforward.results.info import Info

COV = np.array([[1.0, 0.6, 0], [0.6, 2, -0.5], [0, -0.5, 0.5]])
MEANS = np.array([[0, 0.5, -0.2], [2, -1, 1]])


def mixture(weights, means, covs, **outputs):
    arrays = (np.array(a, dtype=float) for a in (weights, means, covs))
    return GaussianDistribution(*arrays, Outputs(len(means[0]), **outputs), Info("ptpe", "approximate"))


def test_one_gaussian_has_scipys_answers_and_no_errors():
    y, w = mixture([1], MEANS[:1], [COV]), np.array([1, -2, 0.5])
    scalar, expected = y.project(w), stats.norm(w @ MEANS[0], np.sqrt(w @ COV @ w))
    t, q = np.array([-np.inf, -60, -1, 3, 60, np.inf]), np.array([0, 1e-300, 0.3, 1 - 1e-12, 1])
    for query, at in [("cdf", t), ("sf", t), ("pdf", t), ("ppf", q)]:
        np.testing.assert_allclose(getattr(scalar, query)(at), getattr(expected, query)(at), rtol=1e-10)
        assert np.isnan(getattr(scalar.error, query)(at)).all()
    assert np.isnan([*y.error.mean(), *y.error.cov().ravel(), *y.error.class_probabilities()]).all()


def test_a_mixture_agrees_with_its_components():
    y, rng = mixture([0.3, 0.7], MEANS, [COV, COV / 4]), np.random.default_rng(0)
    first, second = stats.multivariate_normal(MEANS[0], COV), stats.multivariate_normal(MEANS[1], COV / 4)
    draws = np.r_[first.rvs(60_000, rng), second.rvs(140_000, rng)]
    np.testing.assert_allclose(y.pdf(draws[:5]), 0.3 * first.pdf(draws[:5]) + 0.7 * second.pdf(draws[:5]))
    np.testing.assert_allclose(y.cov(), 0.475 * COV + 0.21 * np.outer(*[MEANS[0] - MEANS[1]] * 2))
    np.testing.assert_allclose(y.class_probabilities(), special.softmax(draws, 1).mean(0), atol=3e-3)
    np.testing.assert_allclose(y.decision_probabilities(), np.bincount(draws.argmax(1)) / 2e5, atol=3e-3)
    edges = [[-np.inf, 0, 1, 3], [-2, 0, 2], [-1, 0.5, np.inf]]
    np.testing.assert_allclose(y.histogram(edges), np.histogramdd(draws, edges)[0] / 2e5, atol=3e-3)
    assert stats.ks_2samp(y.sample(5000)[:, 1], draws[:, 1]).pvalue > 0.01
    assert stats.ks_2samp(y[1].sample(5000), draws[:, 1]).pvalue > 0.01


def test_quantiles_of_a_mixture_invert_both_tails():
    y, q = mixture([0.3, 0.7], MEANS, [COV, COV / 4])[0], np.array([1e-14, 0.01, 0.5])
    np.testing.assert_allclose(y.cdf(y.ppf(q)), q, rtol=1e-10)
    np.testing.assert_allclose(y.sf(y.ppf(1 - q)), 1 - (1 - q), rtol=1e-10)


def test_point_masses_within_a_mixture():
    y = mixture([0.25, 0.25, 0.3, 0.2], [[0], [0], [0.1], [1]], [[[0]], [[0]], [[1]], [[0]]])
    np.testing.assert_allclose(y[0].point_masses(), [[0, 1], [0.5, 0.2]])
    assert y[0].cdf(0) - y[0].cdf(-1e-300) == pytest.approx(0.5)
    assert list(y[0].ppf([0.2, 0.6, 0.85])) == [0, 0, 1]
    assert y[0].pdf(0) == pytest.approx(0.3 * stats.norm.pdf(0.1))
    np.testing.assert_allclose(
        y.histogram([[-1, 0, 1]]), 0.3 * np.diff(stats.norm(0.1).cdf([-1, 0, 1])) + [0, 0.7]
    )


def test_only_points():
    y = mixture([0.5, 0.5], [[0.1, 0.1], [0.7, 2]], np.zeros((2, 2, 2)))
    assert list(y[0].ppf([0, 0.5, 0.51, 1])) == [0.1, 0.1, 0.7, 0.7]
    assert list(y.decision_probabilities()) == [0.5, 0.5]
    assert y.histogram([[0.1, 0.7], [0.1, 1, 2]]).tolist() == [[0.5, 0.5]]
    with pytest.raises(NoDensityError, match="cdf"):
        y[0].pdf(0)


def test_a_singular_covariance():
    factor = np.array([[0.3, 0.1], [0.3, 0.1], [-0.6, -0.2]])
    y = mixture([1], [[0, 0, 0]], [factor @ factor.T])
    assert y.project([1, 1, 1]).std() == 0
    assert abs(y.sample(100).sum(1)).max() < 1e-14
    np.testing.assert_allclose(y.decision_probabilities(), [0.5, 0, 0.5], atol=1e-3)
    with pytest.raises(NoDensityError, match="only 1 direction"):
        y.pdf([0, 0, 0])


def test_binary_classifiers():
    logit = mixture([1], [[0.4]], [[[4]]])
    assert logit.class_probabilities()[1] == pytest.approx(stats.norm(0.4, 2).expect(special.expit), abs=1e-4)
    assert logit.decision_probabilities()[1] == pytest.approx(stats.norm.cdf(0.2))
    assert list(mixture([1], [[1.2]], [[[1]]], probabilities=True).class_probabilities()) == [0, 1]
