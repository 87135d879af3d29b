"""The Bayesian multilayer perceptron, and the split of its covariance into input and weight parts."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

from pushforward.arrays import Shape
from pushforward.nn.activation import Activation
from pushforward.nn.linear import BayesianLinear, carried_covariance
from pushforward.nn.moments import Covariance, Moments


def perceptron(
    widths: Sequence[int],
    activation: str,
    covariance: Covariance,
    generator: torch.Generator | None = None,
    batch_shape: Shape = (),
) -> nn.Sequential:
    """Layers of `widths`, from the input's to the output's.

    `covariance` is that of the hidden layers. The few outputs always keep their correlations.
    """
    layers: list[nn.Module] = []
    for depth, (fan_in, fan_out) in enumerate(pairwise(widths), 2):
        form: Covariance = "full" if depth == len(widths) else covariance
        layers.append(
            BayesianLinear(fan_in, fan_out, covariance=form, batch_shape=batch_shape, generator=generator)
        )
        layers.append(Activation(activation))
    return nn.Sequential(*layers[:-1])


def split_covariance(network: nn.Sequential, x: Moments) -> tuple[Moments, Tensor]:
    """The outputs' mean with the covariance due to the weights, and the covariance due to the input x.

    By the law of total variance these are E_x Cov_w(y) and Cov_x(E_w y). The second is also the covariance of
    two networks with one input and independent weights, whose units have the total variance but share only
    the input's part; so one expansion gives both. That part is carried in full even by diagonal layers,
    because one noisy input moves all units together.
    """
    own, shared = Moments(x.mean), x
    for layer in network:
        if isinstance(layer, BayesianLinear):
            extra = shared.variance() @ layer.weight_log_var.exp()
            own = _plus_variance(layer(own), extra)
            cov = carried_covariance(shared, layer.weight_mean)
        else:
            assert isinstance(layer, Activation)
            own, cov = _activate(layer, own, shared)
        shared = Moments(own.mean, cov=cov)
    return own, shared.covariance()


def _plus_variance(x: Moments, extra: Tensor) -> Moments:
    if x.cov is None:
        return Moments(x.mean, var=x.variance() + extra)
    return Moments(x.mean, cov=x.cov + torch.diag_embed(extra))


def _activate(layer: Activation, own: Moments, shared: Moments) -> tuple[Moments, Tensor]:
    expansion = layer.expand(own.mean, own.variance() + shared.variance())
    cov = expansion.covariance(shared.covariance())
    if own.cov is None:
        rest = expansion.variance() - cov.diagonal(dim1=-2, dim2=-1)
        return Moments(expansion.mean, var=rest.clamp_min(0)), cov
    return Moments(expansion.mean, cov=expansion.covariance(own.cov + shared.covariance()) - cov), cov
