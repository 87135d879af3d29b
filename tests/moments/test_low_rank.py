"""The covariance as a stream of probes, against the full one and against closed forms."""

import numpy as np
import pytest
import torch
from torch import nn

import pushforward as pf
from pushforward.errors import ArgumentError, WorkLimitError
from pushforward.graph import ops
from pushforward.methods import PTPE, Hermite
from pushforward.methods.moments import input_probes, low_rank
from tests.moments import graphs
from tests.networks import RELU, GraphBuilder, chain, dense


def gap(found, expected):
    """Of means and of covariances, in units of the outputs' total spread."""
    total = np.trace(expected.cov())
    return np.hypot(
        np.linalg.norm(found.mean() - expected.mean()) / total**0.5,
        np.linalg.norm(found.cov() - expected.cov()) / (2 * total),
    )


def attending(rng):
    b = GraphBuilder((3, 2))
    x = b.add(ops.Function("sin"), b.add(graphs.layer(rng, 2, 3), 0))
    weights = b.add(ops.Softmax(), b.add(ops.MatMul(), x, b.add(graphs.layer(rng, 2, 3), 0)))
    return b.finish(b.add(ops.Add(), b.add(ops.MatMul(), weights, x), b.add(RELU, x)))


@pytest.mark.parametrize("graph", [*graphs.GRAPHS, attending])
@pytest.mark.parametrize(("method", "pulled"), [(PTPE, True), (PTPE, False), (Hermite, True)])
def test_it_comes_within_its_tolerance_of_the_full_covariance(graph, method, pulled, monkeypatch):
    monkeypatch.setattr(low_rank, "_MOST_ROWS", 32 * pulled)
    rng = np.random.default_rng(0)
    net = graph(rng)
    law = pf.Normal(rng.normal(size=net.input_size), std=0.6)
    y = pf.propagate(net, law, method(covariance="low_rank", max_rank=2**16))
    assert y.info.converged
    assert gap(y, pf.propagate(net, law, method())) < 0.025


def test_order_three_keeps_its_own_gain_round_a_skip():
    b = GraphBuilder((1,))
    net, law = b.finish(b.add(ops.Add(), 0, b.add(graphs.TANH, 0))), pf.Normal([0], std=2)
    y, full = (
        pf.propagate(net, law, PTPE(3, form, rank_tol=0.003, max_rank=2**16)) for form in ("low_rank", "full")
    )
    assert gap(y, full) < 0.01 < 0.05 < gap(pf.propagate(net, law, "hermite"), full)


@pytest.mark.parametrize("form", ["variances", "matrix", "law"])
def test_enough_probes_are_exact_for_one_layer_of_order_one(form):
    rng = np.random.default_rng(0)
    net = chain(5, graphs.layer(rng, 5, 40), RELU)
    factor = np.diag([1, 0, 2, 0.5, 1]) if form == "variances" else rng.normal(size=(5, 3))
    mean, cov = torch.tensor(rng.normal(size=(2, 5))), torch.tensor(factor @ factor.T)
    if form == "law":
        law = pf.Normal(mean[0].numpy(), cov=cov.numpy())
        assert gap(*(pf.propagate(net, law, PTPE(1, kind)) for kind in ("low_rank", "full"))) < 1e-9
        return
    spread = cov.diagonal().expand(2, 5) if form == "variances" else cov.expand(2, 5, 5)
    with torch.inference_mode():
        found = pf.propagate_moments(net, mean, spread, PTPE(1, "low_rank"))
    torch.testing.assert_close(found, pf.propagate_moments(net, mean, spread, PTPE(1)), atol=1e-7, rtol=1e-7)


@pytest.mark.parametrize("shape", [(), (7,), (3, 5), (6, 2), (3, 4, 9), (2, 1, 3, 2)], ids=str)
def test_every_input_has_a_column_of_its_own(shape):
    numbers = input_probes._column_numbers(shape, np.random.default_rng(0))
    assert len(set(numbers)) == len(numbers) == np.prod(shape)


def test_an_image_needs_far_fewer_probes_than_with_shuffled_columns(monkeypatch):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Conv2d(3, 2, 3), nn.ReLU(), nn.AvgPool2d(5), nn.Flatten()).double()
    net, law = pf.load(model, input_shape=(3, 17, 17)), pf.Normal(np.zeros((3, 17, 17)), std=1)
    full, method = pf.propagate(net, law, PTPE(1)), PTPE(1, "low_rank", max_rank=512, rank_tol=1)
    ordered = gap(pf.propagate(net, law, method), full)
    monkeypatch.setattr(input_probes, "_column_numbers", lambda shape, rng: rng.permutation(np.prod(shape)))
    assert ordered < gap(pf.propagate(net, law, method), full) / 2


@pytest.mark.parametrize("shape", [(1024,), (1, 32, 32)], ids=str)
def test_inputs_a_power_of_two_apart_are_not_taken_for_one(shape):
    pairs = np.eye(1024)[1:7] - np.eye(1024)[[513, 514, 515, 260, 21, 534]]
    b = GraphBuilder(shape)
    net = b.finish(b.add(RELU, b.add(dense(pairs), b.add(ops.Reshape((1024,)), 0))))
    y = pf.propagate(net, pf.Normal(np.zeros(shape), std=1), PTPE(1, "low_rank"))
    np.testing.assert_allclose(y.mean(), np.pi**-0.5, rtol=0.02)


def test_gradients_are_near_those_of_the_full_covariance():
    torch.manual_seed(0)
    model = nn.Sequential(
        nn.Conv2d(1, 3, 2), nn.GELU(), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(12, 2)
    ).double()
    mean = torch.randn(2, 1, 5, 5, dtype=torch.float64, requires_grad=True)
    variances = torch.full_like(mean, 0.3, requires_grad=True)
    found = []
    for form in ("low_rank", "full"):
        value, cov = pf.propagate_moments(model, mean, variances, PTPE(3, form))
        found.append(torch.autograd.grad(value.sum() + cov.sum(), [mean, variances, *model.parameters()]))
    for ours, theirs in zip(*found, strict=True):
        assert (ours - theirs).norm() < 0.05 * theirs.norm()
    with torch.inference_mode():
        again = pf.propagate_moments(model, mean[1:].clone(), variances[1:].clone(), PTPE(3, "low_rank"))
        torch.testing.assert_close(again, (value[1:], cov[1:]), atol=3e-3, rtol=0)


def test_it_is_offered_and_runs_where_the_full_covariance_is_refused():
    net = chain(3000, RELU, ops.Reduce((-1,)))
    law = pf.Normal(np.zeros(3000), std=1)
    with pytest.raises(WorkLimitError, match="ptpe_low_rank"):
        pf.propagate(net, law, PTPE(max_gib=0.1))
    y = pf.propagate(net, law, Hermite(2, "low_rank", rank_tol=0.02, max_gib=0.1))
    np.testing.assert_allclose(y.mean(), 3000 / (2 * np.pi) ** 0.5)
    np.testing.assert_allclose(y.var(), 3000 * (0.5 - 0.5 / np.pi), rtol=0.03)
    with pytest.raises(WorkLimitError, match="low-rank covariance needs"):
        pf.propagate(net, law, PTPE(covariance="low_rank", max_gib=0.001))


def test_a_rank_that_is_too_low_is_reported():
    net, method = graphs.residual(np.random.default_rng(0)), PTPE(2, "low_rank", rank_tol=1e-4, max_rank=200)
    with pytest.warns(pf.ConvergenceWarning, match="did not converge: at rank 128.*max_rank"):
        y = pf.propagate(net, pf.Normal(np.zeros(72), std=1), method)
    assert (y.info.converged, y.info.work["rank"]) == (False, 128)
    with pytest.warns(pf.ConvergenceWarning, match="at rank 128"):
        pf.propagate_moments(net, torch.zeros(1, 72), torch.ones(1, 72), method)


@pytest.mark.parametrize(
    "option", [{"rank_tol": 0}, {"max_rank": 64}, {"max_rank": None}, {"max_rank": 1e4}], ids=str
)
def test_bad_options_are_refused(option):
    with pytest.raises(ArgumentError, match=next(iter(option))):
        PTPE(**option)
