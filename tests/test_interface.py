"""The public names, and the checks that every call makes of its arguments."""

import numpy as np
import pytest

import pushforward as pf
from pushforward.graph import ops
from tests.networks import chain, dense

NET = chain(2, dense([[1, 2], [0, -1]], [0.5, 0]), output_names=("force", "drag"))
LAW = pf.Normal([1.0, 1.0], std=0.1)


@pytest.mark.parametrize("package", [pf, pf.methods], ids=["pushforward", "methods"])
def test_every_exported_name_exists(package):
    assert all(getattr(package, name) is not None for name in package.__all__)
    with pytest.raises(AttributeError):
        _ = package.no_such_name


def test_methods_are_frozen_and_know_their_names():
    for name in pf.methods.NAMES:
        method = pf.methods.resolve(name)
        assert method.name == name
        assert hash(method) == hash(pf.methods.resolve(name))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"law": pf.Normal([0.0, 0, 0], std=1)}, r"describes 3 inputs.*takes 2.*Partial"),
        ({"law": np.zeros(2)}, "described by a law"),
        ({"method": "sobel"}, "no method 'sobel'.*sobol"),
        ({"tol": 0}, "tol must be"),
        ({"tol": float("nan")}, "tol must be"),
        ({"seed": -1}, "seed must be"),
    ],
)
def test_bad_arguments_are_refused(arguments, message):
    with pytest.raises(pf.PushforwardError, match=message):
        pf.propagate(**{"net": NET, "law": LAW, **arguments})


def test_a_law_with_its_axes_in_another_order_is_refused():
    with pytest.raises(pf.PushforwardError, match=r"shape \(4, 4, 3\).*\(3, 4, 4\)"):
        pf.propagate(chain((3, 4, 4), ops.Rectifier()), pf.Normal(np.zeros((4, 4, 3)), std=1))


@pytest.mark.parametrize(
    ("query", "message"),
    [
        (lambda y: y[2], r"no output 2.*0 to 1.*force"),
        (lambda y: y["lift"], "no output 'lift'"),
        (lambda y: y.project([1]), "2 finite weights"),
        (lambda y: y.histogram([[0, 1]]), "2 arrays of edges"),
        (lambda y: y.histogram([[0, 1], [1, 0]]), "edges of output 1"),
        (lambda y: y.histogram([np.arange(10_000)] * 2), "limit"),
        (lambda y: y.pdf([1, 2, 3]), r"points \[\.\.\., 2\]"),
        (lambda y: y.sample(-1), "whole number"),
        (lambda y: y[0].cdf(np.nan), "NaN"),
        (lambda y: y[0].ppf(1.5), "between 0 and 1"),
        (lambda y: y[0].interval(95), "such as 0.95"),
    ],
)
def test_bad_queries_are_refused(query, message):
    with pytest.raises(pf.PushforwardError, match=message):
        query(pf.propagate(NET, LAW, method="plt"))


def test_queries_keep_the_shape_of_their_argument():
    y = pf.propagate(NET, LAW, method="plt")
    assert y["drag"] is y[-1]
    assert y[0].cdf(3.5) == pytest.approx(0.5)
    assert np.ndim(y[0].cdf(3.5)) == 0
    assert y[0].ppf(np.full((2, 3), 0.5)).shape == y[0].error.sf(np.ones((2, 3))).shape == (2, 3)
    assert y[0].pdf([]).shape == (0,)


def test_inputs_that_are_known_exactly_give_a_point():
    y = pf.propagate(NET, pf.Normal([1.0, 1.0], std=0))
    assert (list(y.mean()), list(y.std()), y[0].interval()) == ([3.5, -1], [0, 0], (3.5, 3.5))
    assert list(y[0].sf([3.4, 3.5])) == [1, 0]
    assert list(y.decision_probabilities()) == [1, 0]
    assert y.error.mean().max() == y[0].error.ppf(0.3) == 0
