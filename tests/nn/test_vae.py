"""The VAE's objectives and scores against quadrature over its latent Gaussian."""

import numpy as np
import pytest
import torch
from torch.distributions import Bernoulli, Normal, kl_divergence

from pushforward.errors import ArgumentError, TrainingError
from pushforward.nn import VAE

X = (torch.rand(5, 12, generator=torch.Generator().manual_seed(0)) < 0.4).float()


def new_vae(**options):
    with torch.random.fork_rng():
        torch.manual_seed(0)
        model = VAE(12, 2, 16, **options)
    model.decoder_output.weight.data *= 4
    model.encoder[-1].bias.data[2:] = -2
    return model


def quadrature(model):
    """Logits [points, rows, features] on a grid over each row's latents, its weights, and the rows' KL."""
    nodes, weights = (torch.tensor(a).float() for a in np.polynomial.hermite_e.hermegauss(20))
    z, weights = model.encode(X), torch.outer(weights, weights).ravel() / weights.sum() ** 2
    logits = model.decode(z.mean + z.var.sqrt() * torch.cartesian_prod(nodes, nodes)[:, None])
    return logits, weights[:, None, None], kl_divergence(Normal(z.mean, z.var.sqrt()), Normal(0, 1)).sum(-1)


def true_elbo(model):
    logits, weights, kl = quadrature(model)
    return (weights * Bernoulli(logits=logits).log_prob(X)).sum((0, 2)) - kl


def test_only_the_full_covariance_gives_the_logits_variance():
    logits, weights, _ = quadrature(model := new_vae())
    mean = (weights * logits).sum(0)
    variance = (weights * (logits - mean) ** 2).sum(0)
    full, diagonal = (m.propagate(m.encode(X)) for m in (model, new_vae(covariance="diagonal")))
    torch.testing.assert_close(full.mean, mean, atol=1e-4, rtol=0)
    assert (full.var - variance).norm() < 0.05 * variance.norm() < 0.2 * (diagonal.var - variance).norm()


def test_expected_objective_and_sampled_elbo_match_the_true_elbo():
    model = new_vae()
    expected = true_elbo(model)
    assert -model.loss(X).item() == pytest.approx(expected.mean().item(), abs=0.01)
    sampled = model.elbo(X, 1000, torch.Generator().manual_seed(0))
    torch.testing.assert_close(sampled, expected, atol=0.08, rtol=0)


def test_the_papers_objective_is_the_likelihood_at_the_mean_and_overstates_the_elbo():
    logits, weights, kl = quadrature(model := new_vae(objective="at_mean"))
    at_mean = Bernoulli((weights * logits.sigmoid()).sum(0)).log_prob(X).sum(-1) - kl
    assert -model.loss(X).item() == pytest.approx(at_mean.mean().item(), abs=0.01)
    assert -model.loss(X) > true_elbo(model).mean() + 0.03


@pytest.mark.parametrize("objective", ["expected", "at_mean", "sampled"])
def test_training_raises_the_elbo_and_lowers_the_reconstruction_error(objective):
    model, generator = new_vae(objective=objective), torch.Generator().manual_seed(0)
    elbo, error = true_elbo(model).mean(), model.reconstruction_error(X).mean()
    optimiser = torch.optim.Adam(model.parameters(), 0.03)
    for _ in range(40):
        optimiser.zero_grad()
        model.loss(X, generator).backward()
        optimiser.step()
    assert true_elbo(model).mean() > elbo + 3
    assert model.reconstruction_error(X).mean() < error / 2


def test_refusals():
    model, blank = new_vae(), X.clone()
    blank[3, 4] = torch.nan
    with pytest.raises(ArgumentError, match="nan at row 3, column 4"):
        model.loss(blank)
    with pytest.raises(ArgumentError, match=r"255 at row .* Scale it to \[0, 1\]"):
        model.elbo(255 * X)
    with pytest.raises(ArgumentError, match="objective must be one of"):
        VAE(12, 2, objective="elbo")
    model.encoder[-1].bias.data[:] = 1e3
    with pytest.raises(TrainingError, match="diverged"):
        model.loss(X)
