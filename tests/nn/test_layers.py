"""The modules against sampled weights, quadrature and torch.distributions."""

import numpy as np
import pytest
import torch
from torch.distributions import MultivariateNormal, Normal
from torch.nn import functional

from pushforward import nn
from pushforward.errors import ArgumentError
from pushforward.nn.perceptron import perceptron, split_covariance

FUNCTIONS = {
    "relu": functional.relu,
    "leaky_relu": functional.leaky_relu,
    "gelu": functional.gelu,
    "silu": functional.silu,
    "softplus": functional.softplus,
    "tanh": torch.tanh,
    "sigmoid": torch.sigmoid,
}


@pytest.fixture(autouse=True)
def seeded_doubles():
    torch.set_default_dtype(torch.float64)
    with torch.random.fork_rng():
        torch.manual_seed(0)
        yield
    torch.set_default_dtype(torch.float32)


def widened(module, low=-4.0, high=-2.0):
    for name, parameter in module.named_parameters():
        if name.endswith("log_var"):
            torch.nn.init.uniform_(parameter, low, high)
    return module


def random_moments(form, rows, d, scale=0.5):
    mean, root = torch.randn(rows, d), scale * torch.randn(rows, d, d) / d**0.5
    spread = {"exact": {}, "var": {"var": root.square().sum(-1)}, "cov": {"cov": root @ root.mT}}
    return nn.Moments(mean, **spread[form])


def draw(x, n):
    """Draws [n, rows, d]."""
    if x.cov is None:
        return x.mean + x.variance().sqrt() * torch.randn(n, *x.mean.shape)
    return MultivariateNormal(x.mean, x.cov).sample((n,))


def with_drawn_weights(layer, x):
    """A fresh weight matrix for each of x's leading entries."""
    weight = Normal(layer.weight_mean, (layer.weight_log_var / 2).exp()).sample((len(x),))
    return x @ weight + Normal(layer.bias_mean, (layer.bias_log_var / 2).exp()).sample((len(x),))


def cross_covariance(a, b):
    return torch.einsum("nri,nrj->rij", a - a.mean(0), b - b.mean(0)) / len(a)


@pytest.mark.parametrize("rows", [1, 3])
@pytest.mark.parametrize("form", ["exact", "var", "cov"])
def test_linear_moments_match_sampled_weights(form, rows):
    layer, x = widened(nn.BayesianLinear(3, 2)), random_moments(form, rows, 3, scale=1)
    y, samples = layer(x), with_drawn_weights(layer, draw(x, 100_000))
    torch.testing.assert_close(y.mean, samples.mean(0), atol=0.015, rtol=0)
    torch.testing.assert_close(y.covariance(), cross_covariance(samples, samples), atol=0.01, rtol=0.02)
    layer.covariance = "diagonal"
    assert layer(x).cov is None
    torch.testing.assert_close(layer(x).var, y.variance())


def test_exact_inputs_never_form_a_covariance_matrix():
    hidden = nn.Activation()(nn.BayesianLinear(3, 5, covariance="full")(torch.randn(2, 3)))
    assert hidden.cov is None
    assert hidden.var.shape == (2, 5)


@pytest.mark.parametrize("kind", FUNCTIONS)
def test_activation_matches_quadrature(kind):
    x = nn.Moments(torch.tensor([[-0.7, 0.2, 1.5]]), var=torch.tensor([[0.3, 0.1, 0.5]]))
    z = torch.linspace(-8, 8, 8001)[:, None, None]
    weights, values = (-z * z / 2).softmax(0), FUNCTIONS[kind](x.mean + x.var.sqrt() * z)
    mean = (weights * values).sum(0)
    y = nn.Activation(kind)(x)
    torch.testing.assert_close(y.mean, mean, atol=1e-6, rtol=0)
    # The variance is that of a truncated series.
    torch.testing.assert_close(y.var, (weights * (values - mean) ** 2).sum(0), atol=0.005, rtol=0.03)
    full = nn.Activation(kind)(nn.Moments(x.mean, cov=x.covariance()))
    torch.testing.assert_close(full.cov, y.covariance())


@pytest.mark.parametrize("kind", FUNCTIONS)
def test_activation_of_exact_values_is_the_function(kind):
    x = torch.randn(4, 3)
    y = nn.Activation(kind)(x)
    torch.testing.assert_close(y.mean, FUNCTIONS[kind](x), atol=1e-7, rtol=0)
    assert not y.variance().any()


@pytest.mark.parametrize("kind", FUNCTIONS)
def test_extreme_units_have_finite_moments_and_gradients(kind):
    mean = torch.tensor([[-40, 1e6, 0, 80]], dtype=torch.float32, requires_grad=True)
    var = torch.tensor([[1, 1e-12, 0, 1e6]], dtype=torch.float32, requires_grad=True)
    y = nn.Activation(kind)(nn.Moments(mean, var=var))
    gradients = torch.autograd.grad((y.mean + y.var).sum(), [mean, var])
    assert torch.stack([y.mean, y.var, *gradients]).isfinite().all()
    assert (y.var >= 0).all()


@pytest.mark.parametrize("covariance", ["full", "diagonal"])
def test_gradients_match_finite_differences(covariance):
    network = widened(perceptron([2, 3, 3, 2], "gelu", covariance))
    names, x, y = dict(network.named_parameters()), torch.randn(4, 2), torch.randn(4, 1)

    def fit(*parameters):
        outputs = torch.func.functional_call(network, dict(zip(names, parameters, strict=True)), x)
        return nn.HeteroscedasticGaussian().expected_log_likelihood(outputs, y)

    assert torch.autograd.gradcheck(fit, tuple(names.values()), fast_mode=True)


@pytest.mark.parametrize("covariance", ["full", "diagonal"])
def test_a_batch_of_networks_equals_each_alone(covariance):
    batch = widened(perceptron([2, 4, 4, 2], "relu", covariance, batch_shape=(3,)))
    alone, x = perceptron([2, 4, 4, 2], "relu", covariance), torch.randn(3, 5, 2)
    alone.load_state_dict({name: value[1] for name, value in batch.state_dict().items()})
    torch.testing.assert_close(batch(x).cov[1], alone(x[1]).cov)
    prior = nn.EmpiricalBayesPrior()
    torch.testing.assert_close(nn.kl_divergence(batch, prior)[1], nn.kl_divergence(alone, prior))


@pytest.mark.parametrize("hidden", [[], [8], [8, 8]])
def test_split_matches_two_networks_that_share_an_input(hidden):
    network = widened(perceptron([2, *hidden, 2], "gelu", "full"), -8, -6)
    # Small spreads, because the second layer's few units are Gaussian only in that limit.
    x = random_moments("cov", 2, 2, scale=0.1)
    first = second = draw(x, 20_000)
    for layer in network:
        if isinstance(layer, nn.BayesianLinear):
            first, second = with_drawn_weights(layer, first), with_drawn_weights(layer, second)
        else:
            first, second = functional.gelu(first), functional.gelu(second)
    own, shared = split_covariance(network, x)
    gap = first - second
    torch.testing.assert_close(shared, cross_covariance(first, second), atol=2e-4, rtol=0.05)
    torch.testing.assert_close(own.covariance(), cross_covariance(gap, gap) / 2, atol=2e-4, rtol=0.05)
    torch.testing.assert_close(own.covariance() + shared, network(x).covariance())


def test_diagonal_layers_keep_the_correlations_that_the_input_causes():
    full, diagonal = (perceptron([1, 20, 20, 1], "relu", form) for form in ("full", "diagonal"))
    diagonal.load_state_dict(widened(full, -20, -19).state_dict())
    x = nn.Moments(torch.randn(3, 1), var=torch.full((3, 1), 0.2))
    torch.testing.assert_close(split_covariance(diagonal, x)[1], full(x).cov, atol=1e-5, rtol=0)


def kl_by_torch(layer, weight_variance, bias_variance):
    parts = [(layer.weight_mean, layer.weight_log_var), (layer.bias_mean, layer.bias_log_var)]
    return sum(
        torch.distributions.kl_divergence(Normal(mean, (log_var / 2).exp()), Normal(0, variance**0.5)).sum()
        for (mean, log_var), variance in zip(parts, (weight_variance, bias_variance), strict=True)
    )


def test_kl_with_a_fixed_prior():
    layer = widened(nn.BayesianLinear(4, 3))
    torch.testing.assert_close(nn.kl_divergence(layer, nn.FixedPrior(2)), kl_by_torch(layer, 0.5, 0.5))


def test_empirical_bayes_takes_the_most_probable_prior_variance():
    layer, grid = widened(nn.BayesianLinear(4, 3)), torch.logspace(-2, 1, 300_001)
    hyperprior = torch.distributions.InverseGamma(2.0, 1.5).log_prob(grid)

    def best(mean, log_var):
        second_moment = (mean.square() + log_var.exp()).sum()
        return grid[(hyperprior - 0.5 * (mean.numel() * grid.log() + second_moment / grid)).argmax()]

    variances = best(layer.weight_mean, layer.weight_log_var), best(layer.bias_mean, layer.bias_log_var)
    found = nn.kl_divergence(layer, nn.EmpiricalBayesPrior(2, 1.5))
    torch.testing.assert_close(found, kl_by_torch(layer, *variances), atol=1e-4, rtol=0)


def test_heteroscedastic_likelihood_matches_sampling():
    outputs, y = random_moments("cov", 3, 4, scale=0.6), torch.randn(3, 2)
    mean, log_noise = draw(outputs, 100_000).chunk(2, -1)
    likelihood, noisy = nn.HeteroscedasticGaussian(), Normal(mean, (log_noise / 2).exp())
    expected = noisy.log_prob(y).sum(-1).mean(0)
    torch.testing.assert_close(likelihood.expected_log_likelihood(outputs, y), expected, atol=0, rtol=0.01)
    targets = noisy.sample()
    density = Normal(targets.mean(0), targets.std(0)).log_prob(y).sum(-1)
    torch.testing.assert_close(likelihood.log_density(outputs, y), density, atol=0, rtol=0.01)


def test_an_overconfident_row_has_a_finite_loss_that_pushes_its_noise_up():
    mean = torch.tensor([[0, -500]], dtype=torch.float32, requires_grad=True)
    fit = nn.HeteroscedasticGaussian().expected_log_likelihood(nn.Moments(mean), torch.ones(1, 1).float())
    fit.backward()
    assert -torch.inf < fit < -1e8
    assert 0 < mean.grad[0, 1] < torch.inf


def test_homoscedastic_likelihood_matches_sampling():
    outputs, y, likelihood = random_moments("var", 3, 2), torch.randn(3, 2), nn.HomoscedasticGaussian(2)
    noise = torch.tensor([0.5, 2])
    likelihood.raw_noise.data[0] = noise.log() / 10
    expected = Normal(draw(outputs, 100_000), noise.sqrt()).log_prob(y).sum(-1).mean(0)
    torch.testing.assert_close(likelihood.expected_log_likelihood(outputs, y), expected, atol=0, rtol=0.01)
    density = Normal(outputs.mean, (outputs.var + noise).sqrt()).log_prob(y).sum(-1)
    torch.testing.assert_close(likelihood.log_density(outputs, y), density)


@pytest.mark.parametrize(("classes", "error"), [(2, 0.002), (4, 0.02)], ids=["exact", "approximate"])
def test_categorical_likelihood_matches_sampling(classes, error):
    logits, y = random_moments("cov", 3, classes), torch.tensor([0, classes - 1, 1])
    log_p, likelihood = draw(logits, 100_000).log_softmax(-1), nn.Categorical()
    torch.testing.assert_close(likelihood.probabilities(logits), log_p.exp().mean(0), atol=error, rtol=0)
    expected = log_p.mean(0)[range(3), y]
    torch.testing.assert_close(likelihood.expected_log_likelihood(logits, y), expected, atol=0.02, rtol=0)


def test_probabilities_sum_to_one_for_extreme_logits():
    logits = nn.Moments(
        torch.tensor([[80.0, -80, 0]] * 2).float(), var=torch.tensor([[1e6] * 3, [0] * 3]).float()
    )
    np.testing.assert_allclose(nn.Categorical().probabilities(logits).sum(-1), 1, rtol=1e-6)
    assert nn.Categorical().log_density(logits, torch.tensor([1, 1])).isfinite().all()


def outputs(width):
    return nn.Moments(torch.zeros(3, width))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: nn.Activation("swish"), "no activation 'swish'.*silu"),
        (lambda: nn.Activation(order=4), "order must be a whole number, from 1 to 3"),
        (lambda: nn.Activation()(torch.zeros(1, 2).half()), "float16.*autocast"),
        (lambda: nn.BayesianLinear(0, 2), "in_features must be"),
        (lambda: nn.BayesianLinear(2, 2, covariance="diag"), '"full" or "diagonal"'),
        (lambda: nn.BayesianLinear(2, 2)(torch.zeros(4, 3)), r"rows, 2\]; got shape \(4, 3\)"),
        (lambda: nn.Moments(torch.zeros(2, 3), torch.zeros(2, 3, 3)), "var must have the mean's shape"),
        (lambda: nn.Moments(torch.zeros(2, 3), cov=torch.zeros(3, 3)), "cov must have shape"),
        (lambda: nn.FixedPrior(0), "gain must be .* above 0"),
        (lambda: nn.kl_divergence(nn.BayesianLinear(2, 2), "fixed"), "must be a FixedPrior"),
        (lambda: nn.kl_divergence(torch.nn.Linear(2, 2), nn.FixedPrior()), "holds no BayesianLinear"),
        (lambda: nn.HeteroscedasticGaussian().log_density(outputs(3), torch.zeros(3, 1)), "two outputs"),
        (lambda: nn.HomoscedasticGaussian().log_density(outputs(1), torch.zeros(3)), r"shape \(3, 1\)"),
        (lambda: nn.Categorical().log_density(outputs(2), torch.zeros(3)), "int64 class indices"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(ArgumentError, match=message):
        call()


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_cuda_matches_cpu():
    network, x = perceptron([3, 8, 8, 2], "tanh", "full"), torch.randn(5, 3)
    expected = network(x).cov
    torch.testing.assert_close(network.cuda()(x.cuda()).cov.cpu(), expected)
