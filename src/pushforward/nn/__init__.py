"""Trainable models that carry moments in place of samples: torch modules, estimators and a VAE."""

from pushforward.nn.activation import Activation
from pushforward.nn.classifier import DVIClassifier
from pushforward.nn.estimator import VarianceParts
from pushforward.nn.likelihoods import Categorical, HeteroscedasticGaussian, HomoscedasticGaussian
from pushforward.nn.linear import BayesianLinear
from pushforward.nn.moments import Moments
from pushforward.nn.priors import EmpiricalBayesPrior, FixedPrior, kl_divergence
from pushforward.nn.regressor import DVIRegressor
from pushforward.nn.vae import VAE

__all__ = [
    "VAE",
    "Activation",
    "BayesianLinear",
    "Categorical",
    "DVIClassifier",
    "DVIRegressor",
    "EmpiricalBayesPrior",
    "FixedPrior",
    "HeteroscedasticGaussian",
    "HomoscedasticGaussian",
    "Moments",
    "VarianceParts",
    "kl_divergence",
]
