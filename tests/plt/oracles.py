"""References that share no geometry with PLT."""

import numpy as np
from scipy import special, stats


def sobol_draws(evaluate, law, log2=17):
    return evaluate(law.from_uniform(stats.qmc.Sobol(law.variates, rng=5).random_base2(log2)))


def empirical_cdf(values, t):
    return np.searchsorted(np.sort(values), t, side="right") / len(values)


def relu_moments(mean, std):
    """The mean and variance of relu(N(mean, std^2))."""
    above, density = special.ndtr(mean / std), stats.norm.pdf(mean / std)
    first = mean * above + std * density
    return first, (mean**2 + std**2) * above + mean * std * density - first**2
