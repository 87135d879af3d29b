"""Independent laws of separate inputs."""

import numpy as np
import pytest
from scipy.linalg import block_diag

import pushforward as pf
from pushforward.errors import LawError, UnsupportedError
from pushforward.laws.parts import UniformCube
from pushforward.laws.product import Product

AT = np.array([3, 2])
REST = pf.Normal([1, 2, 9, 9, 5], cov=block_diag([[1, 0.5], [0.5, 2]], np.zeros((3, 3))))
INNER = pf.GaussianMixture([[-1, 0], [1, 4]], np.eye(2))
MEAN, COV = [1, 2, 2, 0, 5], block_diag([[1, 0.5], [0.5, 2]], [[5, 2], [2, 2]], 0)


def test_moments_and_draws():
    law = Product(REST, AT, INNER)
    assert list(law.uncertain) == [0, 1, 2, 3]
    np.testing.assert_allclose(law.mean(), MEAN)
    np.testing.assert_allclose(law.cov(), COV)
    np.testing.assert_allclose(law.std(), np.sqrt(COV.diagonal()))
    for x in (
        law.sample(100_000),
        law.from_uniform(np.random.default_rng(0).random((100_000, law.variates))),
    ):
        np.testing.assert_allclose(x.mean(axis=0), MEAN, atol=0.03)
        np.testing.assert_allclose(np.cov(x.T), COV, atol=0.06)


def test_normal_parts_have_the_moments_of_the_law():
    (part,) = Product(REST, AT, INNER).parts()
    centres, weights = part.embedding(part.measure.centres), part.measure.weights
    np.testing.assert_allclose(weights @ centres, MEAN, atol=1e-12)
    between = np.cov(centres.T, aweights=weights, ddof=0)
    np.testing.assert_allclose(part.embedding.cov() + between, COV, atol=1e-12)


def test_uniform_noise_has_parts_beside_choices_but_not_beside_normals():
    box = pf.Uniform([0, 0, 0, 0, 0], [1, 2, 0, 0, 0])
    choice = pf.Mixture([pf.Normal([0, 1], std=0), pf.Normal([1, 0], std=0)], [1, 3])
    parts = Product(box, AT, choice).parts()
    assert [part.weight for part in parts] == [0.25, 0.75]
    assert all(isinstance(part.measure, UniformCube) for part in parts)
    np.testing.assert_array_equal(parts[0].embedding(np.ones((1, 2))), [[1, 2, 1, 0, 0]])
    with pytest.raises(UnsupportedError, match="not normal"):
        Product(box, AT, INNER).parts()


def test_an_input_has_one_law():
    with pytest.raises(LawError, match="column 1"):
        Product(REST, np.array([1, 2]), INNER)
