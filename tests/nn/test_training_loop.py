"""The optimiser's end point, early stopping, and the independence of models in a batch."""

import math

import torch

from pushforward import nn
from pushforward.nn.perceptron import perceptron
from pushforward.nn.training import Rows, Schedule, VariationalModel, shuffled_batches, train


def seeded():
    return torch.Generator().manual_seed(0)


def test_linear_regression_reaches_the_closed_form_posterior():
    x, noise = torch.randn(30, 2, generator=(generator := seeded())), 0.25
    y = x @ torch.tensor([[1.0], [-2.0]]) + 0.5 * torch.randn(30, 1, generator=generator)
    likelihood = nn.HomoscedasticGaussian().requires_grad_(False)
    likelihood.raw_noise.fill_(math.log(noise) / 10)
    model = VariationalModel(perceptron([2, 1], "relu", "full", generator), likelihood, nn.FixedPrior(0.2))
    train(model, Rows(x, y), None, Schedule(400, 30, 0.1), generator)

    design = torch.cat([x, torch.ones(30, 1)], 1)
    precision, layer = design.T @ design / noise + torch.eye(3) / 0.1, model.network[0]
    mean = torch.linalg.solve(precision, design.T @ y / noise)
    torch.testing.assert_close(torch.cat([layer.weight_mean, layer.bias_mean]), mean, atol=1e-3, rtol=0)
    variance = torch.cat([layer.weight_log_var, layer.bias_log_var]).exp().ravel()
    torch.testing.assert_close(variance, 1 / precision.diagonal(), atol=0, rtol=0.01)


def test_each_model_of_a_batch_stops_early_and_ends_as_if_alone():
    def new(batch_shape):
        network = perceptron([1, 4, 2], "relu", "diagonal", seeded(), batch_shape)
        return VariationalModel(network, nn.HeteroscedasticGaussian(), nn.EmpiricalBayesPrior())

    x = torch.randn(2, 40, 1, generator=seeded())
    # The second model's validation rows contradict its training rows, so learning only harms it.
    training, validation = Rows(x, x), Rows(x, x * torch.tensor([1, -1])[:, None, None])
    batch, alone, schedule = new((2,)), new(()), Schedule(100, 16, 0.03, patience=8)
    alone.load_state_dict({name: value[1] for name, value in batch.state_dict().items()})
    together = train(batch, training, validation, schedule, seeded())
    apart = train(alone, Rows(x[1], x[1]), Rows(x[1], -x[1]), schedule, seeded())

    assert apart.steps < together.steps
    for name, value in alone.state_dict().items():
        torch.testing.assert_close(batch.state_dict()[name][1], value, atol=1e-4, rtol=0)
    torch.testing.assert_close(batch.score(validation), together.scores.amax(0))


def test_an_epoch_repeats_no_row():
    batches = shuffled_batches(11, 5, seeded())
    assert len(torch.cat([next(batches), next(batches)]).unique()) == 10
    assert len(next(batches)) == 5
