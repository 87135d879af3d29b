import tracemalloc

import numpy as np
import pytest
from scipy import stats

import pushforward as pf


@pytest.mark.parametrize("std", [1.0, 0.3, 1e-9, 7e8])
def test_perfectly_correlated_inputs_cancel_exactly(std):
    x = pf.Normal([0, 0], cov=np.full((2, 2), std**2)).sample(100)
    assert (x[:, 0] == x[:, 1]).all()


@pytest.mark.parametrize("seed", range(20))
def test_rank_does_not_depend_on_units(seed):
    rng = np.random.default_rng(seed)
    size = rng.integers(2, 12)
    rank = rng.integers(1, size + 1)
    root = rng.normal(size=(size, rank)) * 10.0 ** rng.integers(-9, 9, (size, 1))
    law, std = pf.Normal(np.zeros(size), cov=root @ root.T), np.linalg.norm(root, axis=1)
    assert law.variates == rank
    np.testing.assert_allclose((law.cov() - root @ root.T) / np.outer(std, std), 0, atol=1e-11)


def test_float32_round_off_passes_silently(recwarn):
    root = np.random.default_rng(0).normal(size=(8, 3)).astype(np.float32)
    law = pf.Normal(np.zeros(8), cov=root @ root.T)
    assert law.variates == 3
    np.testing.assert_allclose(law.cov(), root @ root.T, atol=1e-5)
    assert not recwarn


def test_an_image_makes_no_matrix():
    tracemalloc.start()
    law = pf.Normal(np.zeros((3, 224, 224)), std=np.reshape([1, 2, 0], (3, 1, 1)))
    law.parts(), law.std(), law.sample(2)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert law.variates == 2 * 224**2
    assert peak < 2**25


def test_a_shared_covariance_is_one_part_with_merged_centres():
    (part,) = pf.GaussianMixture([[0, 0], [2, 1], [2, 1], [9, 9]], np.eye(2), [1, 1, 2, 0]).parts()
    np.testing.assert_allclose(part.embedding(part.measure.centres), [[0, 0], [2, 1]], atol=1e-15)
    np.testing.assert_allclose(part.measure.weights, [0.25, 0.75])


def test_a_very_rare_last_component_keeps_its_weight():
    law = pf.Mixture([pf.Normal(0, 0), pf.Normal(1, 0)], [1, 1e-20])
    z = stats.norm.isf([[1.01e-20], [0.99e-20]])
    np.testing.assert_array_equal(law.from_normal(z), [[0], [1]])


@pytest.mark.parametrize("bandwidth", ["scott", "silverman", 0.4])
def test_kde_has_scipys_kernel(bandwidth):
    samples = np.random.default_rng(0).normal(size=(30, 3)) @ [[1, 0, 0], [1, 2, 0], [0, 1, 50]]
    (part,) = pf.KDE(samples, bandwidth).parts()
    np.testing.assert_allclose(part.embedding.cov(), stats.gaussian_kde(samples.T, bandwidth).covariance)


def test_kde_of_degenerate_samples():
    assert pf.KDE([[0.1, 0.7]] * 7).variates == 0
    on_a_line = np.outer(np.random.default_rng(0).normal(size=50), [0.1, 3e6, -7]) + np.arange(3)
    assert [part.embedding.rank for part in pf.KDE(on_a_line).parts()] == [1]


def test_the_callers_arrays_are_neither_changed_nor_shared():
    x, mean = np.array([np.nan, 2.0]), np.array([5.0])
    law = pf.Partial(x, np.isnan(x), pf.Normal(mean, 1))
    mean[0] = 0
    assert np.isnan(x[0])
    np.testing.assert_array_equal(law.mean(), [5, 2])
